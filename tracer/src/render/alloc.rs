//! The report of `alloc`.

use std::cmp::Reverse;
use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::{Value as Json, json};

use super::folded::Folded;
use super::stack;
use super::table::{Cell, Column, Table};
use crate::analysis::alloc::{Amount, Report, Usage};
use crate::event::{Context, Quality};
use crate::symbols::{Frame, Symbolizer};
use crate::text::{count, safe};

/// Which bytes stacks are ranked by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Rank {
    #[default]
    Held,
    Allocated,
    Freed,
}

impl Rank {
    fn of(self, usage: &Usage) -> (Amount, &'static str) {
        match self {
            Self::Held => (usage.held, "still held"),
            Self::Allocated => (usage.allocated, "allocated"),
            Self::Freed => (usage.freed, "freed"),
        }
    }
}

struct Row {
    allocator: String,
    frames: Vec<Frame>,
    usage: Usage,
}

impl Row {
    fn outermost_first(&self) -> impl Iterator<Item = String> {
        self.frames.iter().rev().map(stack::label).chain([self.allocator.clone()])
    }
}

/// A report with names for its stacks, largest first.
pub(crate) struct View {
    rank: Rank,
    total: Usage,
    /// Those that have any of what they are ranked by.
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
    /// Stacks that would read alike, such as two calls in one function, become one.
    pub(crate) fn new(cx: &Context, names: &mut Symbolizer, report: &Report, rank: Rank) -> Self {
        let mut total = Usage::default();
        let mut rows = Vec::<Row>::new();
        let mut by_text: HashMap<Vec<String>, usize> = HashMap::default();
        for (stack, usage) in &report.stacks {
            total.add(usage);
            let allocator = stack.by.map_or("(other stacks)", |at| &report.allocators[at]).into();
            let frames = stack::frames(cx, names, stack.places.iter().copied());
            let row = Row { allocator, frames, usage: Usage::default() };
            let at = *by_text.entry(row.outermost_first().collect()).or_insert(rows.len());
            rows.extend((at == rows.len()).then_some(row));
            rows[at].usage.add(usage);
        }
        rows.retain(|row| rank.of(&row.usage).0.objects > 0);
        rows.sort_by_key(|row| Reverse(rank.of(&row.usage).0.bytes));
        Self { rank, total, rows, failed: report.failed, unmatched_frees: report.unmatched_frees }
    }

    fn share(&self, row: &Row) -> f64 {
        let [own, all] = [&row.usage, &self.total].map(|usage| self.rank.of(usage).0.bytes);
        100.0 * own as f64 / all.max(1) as f64
    }

    pub(crate) fn write_text(&self, out: &mut dyn Write, top: usize) -> io::Result<()> {
        let mut table = Table::new(["", "bytes", "objects"].map(Column::text));
        let titles = ["allocated", "freed", "still held", "unknown"];
        for (title, Amount { bytes, objects }) in titles.into_iter().zip(amounts(&self.total)) {
            if title != "unknown" || objects > 0 {
                table.push([Cell::Text(title.into()), Cell::Count(bytes), Cell::Count(objects)]);
            }
        }
        table.write_text(out)?;
        if self.failed > 0 {
            writeln!(out, "{} failed", count(self.failed, "allocation"))?;
        }
        if self.unmatched_frees > 0 {
            writeln!(out, "{} matched no allocation", count(self.unmatched_frees, "free"))?;
        }
        for row in self.rows.iter().take(top) {
            let (amount, state) = self.rank.of(&row.usage);
            let bytes = count(amount.bytes, "byte");
            let objects = count(amount.objects, "object");
            writeln!(out, "\n{bytes} in {objects} {state} ({:.1}%)", self.share(row))?;
            writeln!(out, "    {}", safe(&row.allocator))?;
            stack::write_text(out, &row.frames)?;
        }
        if self.rows.len() > top {
            writeln!(out, "\nand {}", count((self.rows.len() - top) as u64, "more stack"))?;
        }
        Ok(())
    }

    pub(crate) fn table(&self, top: usize) -> Table {
        let keys = usage_keys().chain(["percent", "allocator", "frames"].map(str::to_owned));
        let mut table = Table::new(keys.map(Column::data));
        for row in self.rows.iter().take(top) {
            let names: Vec<String> = row.frames.iter().map(stack::label).collect();
            table.push(usage_values(&row.usage).map(Cell::Count).chain([
                Cell::Percent(self.share(row)),
                Cell::Text(row.allocator.clone()),
                Cell::Custom(names.join(" < "), stack::json(&row.frames)),
            ]));
        }
        table
    }

    /// The keys that follow those of the quality.
    pub(crate) fn write_json(
        &self,
        out: &mut dyn Write,
        quality: &Quality,
        top: usize,
    ) -> io::Result<()> {
        super::report::write(out, quality, self.json(top))
    }

    fn json(&self, top: usize) -> Vec<(String, Json)> {
        let rest = [
            ("failed", json!(self.failed)),
            ("unmatched_frees", json!(self.unmatched_frees)),
            ("stacks", self.table(top).json()),
            ("stacks_omitted", json!(self.rows.len().saturating_sub(top))),
        ];
        let totals = usage_keys().zip(usage_values(&self.total).map(Json::from));
        totals.chain(rest.map(|(key, value)| (key.to_owned(), value))).collect()
    }

    pub(crate) fn write_folded(&self, out: &mut dyn Write, top: usize) -> io::Result<()> {
        let mut folded = Folded::default();
        for row in self.rows.iter().take(top) {
            folded.add(row.outermost_first(), self.rank.of(&row.usage).0.bytes);
        }
        folded.write(out)
    }
}
