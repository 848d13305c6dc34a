//! Renders the report of `sdt-trace alloc`.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::rc::Rc;

use foldhash::HashMap;
use indexmap::IndexSet;
use serde_json::{Value as Json, json};

use super::folded::Folded;
use super::stack;
use super::table::{Cell, Column, Table};
use crate::analysis::alloc::{Amount, Report, Usage};
use crate::analysis::stacks::Stack;
use crate::event::{Context, Quality};
use crate::symbols::{Frame, Place, Symbolizer};
use crate::text::{count, safe};

/// The byte count that stacks are ranked by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Rank {
    #[default]
    Held,
    Allocated,
    Freed,
    Peak,
}

impl Rank {
    fn of(self, usage: &Usage) -> (Amount, &'static str) {
        match self {
            Self::Held => (usage.held, "still held"),
            Self::Allocated => (usage.allocated, "allocated"),
            Self::Freed => (usage.freed, "freed"),
            Self::Peak => (usage.peak, "at the peak"),
        }
    }
}

struct Row {
    allocator: String,
    /// The symbolized frames for each address in the stack. Rows share them to save memory.
    frames: Vec<Rc<[Frame]>>,
    cut: bool,
    usage: Usage,
}

impl Row {
    fn stack(&self) -> Stack {
        Stack {
            frames: self.frames.iter().flat_map(|it| it.iter().cloned()).collect(),
            cut: self.cut,
        }
    }

    fn outermost_first(&self) -> impl Iterator<Item = String> {
        let labels: Vec<String> = stack::labels(&self.stack()).collect();
        labels.into_iter().rev().chain([self.allocator.clone()])
    }
}

/// How many stacks to list for peak usage, after the list of stacks that still hold memory.
const PEAK_STACKS: usize = 3;

pub(crate) struct View {
    rank: Rank,
    total: Usage,
    rows: Vec<Row>,
    failed: u64,
    unmatched_frees: u64,
}

const STATES: [&str; 4] = ["allocated", "freed", "held", "unknown"];

fn amounts(usage: &Usage) -> [Amount; 4] {
    [usage.allocated, usage.freed, usage.held, usage.unknown]
}

fn usage_keys() -> impl Iterator<Item = String> {
    STATES.iter().flat_map(|state| [format!("{state}_bytes"), format!("{state}_objects")])
}

fn usage_values(usage: &Usage) -> impl Iterator<Item = u64> {
    amounts(usage).into_iter().flat_map(|amount| [amount.bytes, amount.objects])
}

impl View {
    /// Builds the rows, merging stacks that print the same, such as two calls from one function.
    pub(crate) fn new(cx: &Context, names: &mut Symbolizer, report: &Report, rank: Rank) -> Self {
        let mut total = Usage::default();
        let mut rows = Vec::<Row>::new();
        // Intern the frame labels, so that stacks can be compared as lists of numbers.
        let mut labels = IndexSet::<String>::new();
        let mut labels_at: HashMap<Place, Vec<usize>> = HashMap::default();
        let mut by_labels: HashMap<(&str, Vec<usize>, bool), usize> = HashMap::default();
        for (stack, usage) in &report.stacks {
            total.add(usage);
            let allocator = stack.by.map_or("(other stacks)", |at| &report.allocators[at]);
            let mut numbers = Vec::with_capacity(stack.places.len());
            for &place in &stack.places {
                numbers.extend_from_slice(labels_at.entry(place).or_insert_with(|| {
                    let frames = names.frames(cx, place);
                    frames.iter().map(|frame| labels.insert_full(frame.label()).0).collect()
                }));
            }
            let at = *by_labels.entry((allocator, numbers, stack.cut)).or_insert(rows.len());
            if at == rows.len() {
                rows.push(Row {
                    allocator: allocator.to_owned(),
                    frames: stack.places.iter().map(|&place| names.frames(cx, place)).collect(),
                    cut: stack.cut,
                    usage: Usage::default(),
                });
            }
            rows[at].usage.add(usage);
        }
        Self { rank, total, rows, failed: report.failed, unmatched_frees: report.unmatched_frees }
    }

    /// The rows that have objects under `rank`, such as `Held`, sorted by those bytes, most first.
    fn ranked(&self, rank: Rank) -> Vec<&Row> {
        let mut rows: Vec<&Row> =
            self.rows.iter().filter(|row| rank.of(&row.usage).0.objects > 0).collect();
        rows.sort_by_key(|row| Reverse(rank.of(&row.usage).0.bytes));
        rows
    }

    fn share(&self, rank: Rank, row: &Row) -> f64 {
        let [own, all] = [&row.usage, &self.total].map(|usage| rank.of(usage).0.bytes);
        100.0 * own as f64 / all.max(1) as f64
    }

    pub(crate) fn write_text(&self, out: &mut dyn Write, top: usize) -> io::Result<()> {
        let mut table = Table::new(["", "bytes", "objects"].map(Column::text));
        let titles = ["allocated", "freed", "still held", "unknown"];
        let totals =
            titles.into_iter().zip(amounts(&self.total)).chain([("peak", self.total.peak)]);
        for (title, Amount { bytes, objects }) in totals {
            if title != "unknown" || objects > 0 {
                table.push([Cell::Text(title.into()), Cell::Count(bytes), Cell::Count(objects)]);
            }
        }
        table.write_fitted(out, None)?;
        if self.failed > 0 {
            writeln!(out, "{} failed", count(self.failed, "allocation"))?;
        }
        if self.unmatched_frees > 0 {
            writeln!(out, "{} matched no allocation", count(self.unmatched_frees, "free"))?;
        }
        self.write_stacks(out, self.rank, top)?;
        if self.rank == Rank::Held && self.rows.iter().any(|row| row.usage.peak != row.usage.held) {
            self.write_stacks(out, Rank::Peak, top.min(PEAK_STACKS))?;
        }
        Ok(())
    }

    fn write_stacks(&self, out: &mut dyn Write, rank: Rank, top: usize) -> io::Result<()> {
        let rows = self.ranked(rank);
        for row in rows.iter().take(top) {
            let (amount, state) = rank.of(&row.usage);
            let bytes = count(amount.bytes, "byte");
            let objects = count(amount.objects, "object");
            writeln!(out, "\n{bytes} in {objects} {state} ({:.1}%)", self.share(rank, row))?;
            writeln!(out, "    {}", safe(&row.allocator))?;
            stack::write_text(out, &row.stack())?;
        }
        if rows.len() > top {
            writeln!(out, "\nand {}", count((rows.len() - top) as u64, "more stack"))?;
        }
        Ok(())
    }

    pub(crate) fn table(&self, rank: Rank, top: usize) -> Table {
        let rest = ["percent", "allocator", "frames", "stack_cut", "peak_bytes", "peak_objects"];
        let mut table = Table::new(usage_keys().chain(rest.map(str::to_owned)).map(Column::data));
        for row in self.ranked(rank).into_iter().take(top) {
            table.push(usage_values(&row.usage).map(Cell::Count).chain([
                Cell::Percent(self.share(rank, row)),
                Cell::Text(row.allocator.clone()),
                stack::data_cell(&row.stack()),
                Cell::Flag(row.cut),
                Cell::Count(row.usage.peak.bytes),
                Cell::Count(row.usage.peak.objects),
            ]));
        }
        table
    }

    pub(crate) fn write_json(
        &self,
        out: &mut dyn Write,
        quality: &Quality,
        top: usize,
    ) -> io::Result<()> {
        let rest = [
            ("peak_bytes", json!(self.total.peak.bytes)),
            ("peak_objects", json!(self.total.peak.objects)),
            ("failed", json!(self.failed)),
            ("unmatched_frees", json!(self.unmatched_frees)),
            ("stacks", self.table(self.rank, top).json()),
            ("stacks_omitted", json!(self.ranked(self.rank).len().saturating_sub(top))),
            ("peak_stacks", self.table(Rank::Peak, top).json()),
        ];
        let totals = usage_keys().zip(usage_values(&self.total).map(Json::from));
        let keys = totals.chain(rest.map(|(key, value)| (key.to_owned(), value)));
        super::report::write(out, quality, keys)
    }

    pub(crate) fn write_folded(&self, out: &mut dyn Write, top: usize) -> io::Result<()> {
        let mut folded = Folded::default();
        for row in self.ranked(self.rank).into_iter().take(top) {
            folded.add(row.outermost_first(), self.rank.of(&row.usage).0.bytes);
        }
        folded.write(out)
    }
}
