//! Renders a call tree as tables, as folded stacks or as a timeline.

use std::io::{self, Write};

use serde_json::json;

use super::chrome::{Chrome, Track};
use super::fit::Importance;
use super::folded::Folded;
use super::overhead::{self, HitCosts, Share};
use super::table::{Cell, Column, Table};
use crate::analysis::calls::{End, Sort, Span, Tally, Tree};
use crate::event::Quality;
use crate::pairing::Summary;
use crate::units::Nanos;

/// Past this depth, a row shows its depth as a number instead of being indented further.
const MAX_INDENT: usize = 32;

fn columns() -> impl Iterator<Item = Column> {
    let counts = [Column::new("calls", "calls"), Column::data("unfinished")];
    let times = ["total", "self", "min", "p50", "p95", "p99", "max"].map(Column::time);
    counts.into_iter().chain(times).chain([Column::data("exact")])
}

/// The cells for `columns()`, with no times if no call finished. `total` gives the "total" column.
fn cells(tally: &mut Tally, total: impl FnOnce(&Summary) -> Nanos) -> impl Iterator<Item = Cell> {
    let summary = tally.times.summary();
    let exact = summary.is_none_or(|summary| summary.exact);
    let times = summary.map_or([const { Cell::Empty }; 7], |s| {
        let [p50, p95, p99] =
            [s.p50, s.p95, s.p99].map(if exact { Cell::Time } else { Cell::RoughTime });
        let [total, own, min, max] = [total(&s), tally.own, s.min, s.max].map(Cell::Time);
        [total, own, min, p50, p95, p99, max]
    });
    let counts = [tally.calls, tally.unfinished].map(Cell::Count);
    counts.into_iter().chain(times).chain([Cell::Flag(exact)])
}

/// The cells of a table's rightmost columns: the overheads, then the name, last as it can be long.
#[derive(Default)]
struct LastColumns {
    own_overheads: Vec<Cell>,
    shares: Vec<Share>,
    names: Vec<Cell>,
}

impl LastColumns {
    fn push(&mut self, tally: &mut Tally, name: String) {
        let summary = tally.times.summary();
        let own_overhead = Cell::Time(tally.own_overhead.min(tally.own));
        self.own_overheads.push(if summary.is_some() { own_overhead } else { Cell::Empty });
        self.shares.push(summary.map(|it| (it.p50, Nanos(tally.overhead.0 / it.calls))));
        self.names.push(Cell::Text(name));
    }

    fn append_to(self, table: &mut Table, title: &str, costs: Option<&HitCosts>) {
        if costs.is_some() {
            let column = Column::new("self_overhead_ns", "overhead in self");
            table.append(column.importance(Importance::Major(0)), self.own_overheads);
            overhead::flag_rows(table, "p50", &self.shares);
        }
        table.append(Column::text(title), self.names);
    }
}

fn marked(name: &str, mark: Option<&str>, tally: &Tally) -> String {
    let unfinished = (tally.unfinished > 0).then(|| format!("{} unfinished", tally.unfinished));
    let marks: Vec<&str> = mark.into_iter().chain(unfinished.as_deref()).collect();
    if marks.is_empty() { name.to_owned() } else { format!("{name} ({})", marks.join(", ")) }
}

/// A table with a row per call path, parents first. In text, names go last as they can be long.
pub(crate) fn tree(tree: &mut Tree, costs: Option<&HitCosts>) -> Table {
    let first = ["name", "kind", "depth", "parent", "recursive"].map(Column::data);
    let mut table = Table::new(first.into_iter().chain(columns()));
    let mut last = LastColumns::default();
    // The row numbers of the current call's ancestors, outermost first.
    let mut path: Vec<u64> = Vec::new();
    let mut rows: u64 = 0;
    tree.walk(|node, function| {
        let depth = node.depth as usize;
        path.truncate(depth);
        let (kind, mark) = match function.sort {
            Sort::Call => ("call", (node.recursion > 0).then_some("recursive")),
            Sort::Marker => ("marker", Some("marker")),
            Sort::Gap => ("gap", None),
        };
        let indent = "  ".repeat(depth.min(MAX_INDENT));
        let number = if depth > MAX_INDENT { format!("[{depth}] ") } else { String::new() };
        let shown = format!("{indent}{number}{}", marked(&function.name, mark, &node.tally));
        let first = [
            Cell::Text(function.name.clone()),
            Cell::Text(kind.to_owned()),
            Cell::Count(depth as u64),
            path.last().map_or(Cell::Empty, |&row| Cell::Count(row)),
            Cell::Flag(node.recursion > 0),
        ];
        let measured = cells(&mut node.tally, |summary| summary.total);
        table.push(first.into_iter().chain(measured));
        last.push(&mut node.tally, shown);
        path.push(rows);
        rows += 1;
    });
    last.append_to(&mut table, "call tree", costs);
    table
}

/// A row for each function, sorted by self time minus tracing overhead, largest first.
pub(crate) fn flat(tree: &mut Tree, costs: Option<&HitCosts>) -> Table {
    let mut table = Table::new([Column::data("name")].into_iter().chain(columns()));
    let mut last = LastColumns::default();
    for function in tree.by_own_time() {
        let shown = marked(&function.name, None, &function.tally);
        let name = [Cell::Text(function.name.clone())];
        table.push(name.into_iter().chain(cells(&mut function.tally, |_| function.total)));
        last.push(&mut function.tally, shown);
    }
    overhead::add_footnote(&mut table, costs);
    last.append_to(&mut table, "function", costs);
    table
}

/// Builds folded stacks, in which each call path is weighted by its self time in nanoseconds.
pub(crate) fn folded(tree: &mut Tree) -> Folded {
    /// Deeper calls are merged: each line repeats its whole path, so output grows as depth squared.
    const MAX_DEPTH: usize = 1000;
    let (mut folded, mut path): (Folded, Vec<String>) = Default::default();
    // The self time of `path`. It is added to `folded` when the walk leaves that path.
    let mut weight = Nanos(0);
    tree.walk(|node, function| {
        let depth = (node.depth as usize).min(MAX_DEPTH);
        if depth < MAX_DEPTH || path.len() <= MAX_DEPTH {
            folded.add(&path, std::mem::take(&mut weight).0);
            path.truncate(depth);
            path.push(if depth < MAX_DEPTH { &function.name } else { "[deeper]" }.to_owned());
        }
        weight = weight.plus(node.tally.own);
    });
    folded.add(&path, weight.0);
    folded
}

pub(crate) fn span(chrome: &mut Chrome, out: &mut dyn Write, span: &Span<'_>) -> io::Result<()> {
    let Span { name, pid, tid, start, end } = *span;
    let track = Track { pid, tid };
    match end {
        End::Returned(end) => chrome.span(out, track, name, (start, end), &json!({})),
        End::Unfinished(end) => {
            chrome.span(out, track, name, (start, end), &json!({ "unfinished": true }))
        }
        End::Instant => chrome.instant(out, track, name, start, &json!({})),
    }
}

pub(crate) fn write_json(
    out: &mut dyn Write,
    quality: &Quality,
    costs: Option<&HitCosts>,
    tree: &mut Tree,
    only_flat: bool,
) -> io::Result<()> {
    let mut keys = vec![("functions", flat(tree, costs).json())];
    if !only_flat {
        keys.push(("tree", self::tree(tree, costs).json()));
    }
    keys.extend(overhead::json(costs));
    super::report::write(out, quality, keys)
}
