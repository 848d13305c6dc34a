//! A flame graph of span time, by the call stack at each span's start. Callers are on top.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};

use super::markup::{escape, paragraph};
use crate::analysis::delay::StackTime;
use crate::render::stack;
use crate::text::count;
use crate::units::Nanos;

const ROW_HEIGHT: usize = 18;
/// Frames with a smaller share of the time are left out: they would be under a pixel wide.
const MIN_SHARE: f64 = 0.0005;
/// The most bytes of HTML that the frames may add to the page.
const MAX_BYTES: usize = 1_000_000;

#[derive(Default)]
struct Node {
    total: Nanos,
    callees: BTreeMap<String, usize>,
}

/// Merges the stacks into a tree. Node 0 is the root.
fn tree(times: &[StackTime]) -> Vec<Node> {
    let mut nodes = vec![Node::default()];
    for time in times {
        let mut at = 0;
        nodes[at].total = nodes[at].total.plus(time.total);
        for name in stack::labels(&time.stack).rev().chain([time.steps.join(" => ")]) {
            let unused = nodes.len();
            at = *nodes[at].callees.entry(name).or_insert(unused);
            if at == unused {
                nodes.push(Node::default());
            }
            nodes[at].total = nodes[at].total.plus(time.total);
        }
    }
    nodes
}

pub(super) fn write(out: &mut dyn Write, times: &[StackTime]) -> io::Result<()> {
    let nodes = tree(times);
    let share = |node: &Node| node.total.0 as f64 / nodes[0].total.0.max(1) as f64;
    let mut frames = Vec::new();
    let mut drawn: usize = 0;
    let mut rows: usize = 0;
    // Breadth first, so that a graph which is too large loses its deepest frames.
    let mut queue: VecDeque<(&str, &Node, usize, f64)> = [("all", &nodes[0], 0, 0.0)].into();
    while frames.len() < MAX_BYTES
        && let Some((name, node, depth, mut left)) = queue.pop_front()
    {
        let hue = 10 + crc32fast::hash(name.as_bytes()) % 42;
        let name = escape(name);
        let width = 100.0 * share(node);
        writeln!(
            frames,
            r#"<div style="top:{}px;left:{:.4}%;width:{width:.4}%;background:hsl({hue} 85% 68%)" title="{name}: {} ({width:.1}%)">{name}</div>"#,
            depth * ROW_HEIGHT,
            100.0 * left,
            node.total,
        )?;
        drawn += 1;
        rows = depth + 1;
        for (name, &callee) in &node.callees {
            let callee = &nodes[callee];
            if share(callee) >= MIN_SHARE {
                queue.push_back((name, callee, depth + 1, left));
            }
            left += share(callee);
        }
    }
    writeln!(out, r#"<div class="flame" style="height:{}px">"#, rows * ROW_HEIGHT)?;
    out.write_all(&frames)?;
    writeln!(out, "</div>")?;
    let mut caption =
        "Width is the time of the spans that began there. Click a frame to zoom.".to_owned();
    if nodes.len() > drawn {
        caption +=
            &format!(" Left out: {}.", count((nodes.len() - drawn) as u64, "narrow or deep frame"));
    }
    paragraph(out, "faint", &caption)?;
    writeln!(out, "<script>\n{}</script>", include_str!("zoom.js"))
}
