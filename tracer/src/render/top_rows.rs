//! Picks the rows that a terminal shows. Files and pipes get all rows.

use std::cmp::Reverse;

use super::table::Table;
use crate::analysis::calls::Tree;
use crate::analysis::delay::Line;
use crate::analysis::metric::Metric;
use crate::text::count;

/// How many rows of one table a terminal shows.
pub(crate) const TERMINAL_ROWS: usize = 25;
/// The smallest quota of terminal rows that each link (`start => end` pair) of `delay` gets.
const ROWS_OF_LINK: usize = 5;

pub(crate) fn rest(omitted: usize) -> String {
    format!("and {}, which --wide shows", count(omitted as u64, "more row"))
}

pub(crate) fn keep_first(table: &mut Table) {
    keep(table, |at| at < TERMINAL_ROWS);
}

/// Keeps only the rows of `tree`'s table with the most total time, and the rows of their callers.
pub(crate) fn keep_longest_calls(table: &mut Table, tree: &mut Tree) {
    let mut totals = Vec::new();
    let mut parents = Vec::new();
    let mut path: Vec<usize> = Vec::new();
    tree.walk(|node, _| {
        path.truncate(node.depth as usize);
        parents.push(path.last().copied());
        path.push(totals.len());
        totals.push(node.tally.times.summary().map(|summary| summary.total));
    });
    let mut ranked: Vec<usize> = (0..totals.len()).collect();
    ranked.sort_by_key(|&at| Reverse(totals[at]));
    let mut is_kept = vec![false; totals.len()];
    for &longest in ranked.iter().take(TERMINAL_ROWS) {
        for at in std::iter::successors(Some(longest), |&at| parents[at]) {
            is_kept[at] = true;
        }
    }
    keep(table, |at| is_kept[at]);
}

fn keep(table: &mut Table, is_kept: impl Fn(usize) -> bool) {
    let omitted = table.retain_rows(is_kept);
    if omitted > 0 {
        table.add_footnote(rest(omitted));
    }
}

/// Moves the rows with the most total time in each link to the front, and returns how many to show.
/// Each link gets its own quota, or a link with many rows would push the others off the screen.
pub(crate) fn bring_forward(lines: &mut Vec<Line>, links: usize) -> usize {
    if lines.len() <= TERMINAL_ROWS {
        return lines.len();
    }
    lines.sort_by_key(|line| (line.link, Reverse(line.figures.get(Metric::Total))));
    let of_link = (TERMINAL_ROWS / links).max(ROWS_OF_LINK);
    let mut seen = vec![0; links];
    let (top, others): (Vec<Line>, Vec<Line>) = lines.drain(..).partition(|line| {
        seen[line.link] += 1;
        seen[line.link] <= of_link
    });
    let shown = top.len();
    lines.extend(top.into_iter().chain(others));
    shown
}
