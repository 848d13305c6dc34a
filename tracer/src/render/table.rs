//! The one table renderer. A report fills a [`Table`] once, and gets text, CSV and JSON from it.

use std::io::{self, Write};

use serde_json::{Map, Value as Json, json};
use unicode_width::UnicodeWidthStr;

use crate::pairing::Summary;
use crate::text;
use crate::units::Nanos;

/// A column. CSV and JSON use its key, and text its title; without one, it is left out there.
#[derive(Clone, Debug)]
pub(crate) struct Column {
    key: Option<String>,
    title: Option<String>,
}

impl Column {
    pub(crate) fn new(key: impl Into<String>, title: impl Into<String>) -> Self {
        Self { key: Some(key.into()), title: Some(title.into()) }
    }

    /// A column that only CSV and JSON have.
    pub(crate) fn data(key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), title: None }
    }

    /// A column that only text has.
    pub(crate) fn text(title: impl Into<String>) -> Self {
        Self { key: None, title: Some(title.into()) }
    }

    /// The columns for [`Cell::summary`].
    pub(crate) fn summary() -> Vec<Self> {
        let time = |name: &str| Self::new(format!("{name}_ns"), name);
        let shown = ["total", "min", "avg", "p50", "p95", "p99"].map(time);
        let rest = [Self::data("p999_ns"), time("max"), Self::data("exact")];
        [Self::new("calls", "calls")].into_iter().chain(shown).chain(rest).collect()
    }
}

/// One value. Text is given unescaped, and each format escapes it in its own way.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cell {
    /// `-` in text, nothing in CSV, `null` in JSON.
    Empty,
    Text(String),
    Count(u64),
    Time(Nanos),
    /// A time that is only within 0.1%: `~` marks it in text.
    RoughTime(Nanos),
    /// A total that does not fit 64 bits: the word `overflow`, in every format.
    Overflow,
    /// Out of 100.
    Percent(f64),
    Flag(bool),
    /// A value that has one form for people and another in JSON, such as an argument.
    Custom(String, Json),
}

impl Cell {
    /// The cells for [`Column::summary`].
    pub(crate) fn summary(summary: Option<&Summary>) -> Vec<Self> {
        let Some(s) = summary else {
            let times = std::iter::repeat_n(Self::Empty, 7);
            return [Self::Count(0), Self::Time(Nanos(0))]
                .into_iter()
                .chain(times)
                .chain([Self::Flag(true)])
                .collect();
        };
        let percentiles =
            [s.p50, s.p95, s.p99, s.p999].map(if s.exact { Self::Time } else { Self::RoughTime });
        let total = if s.total.0 == u64::MAX { Self::Overflow } else { Self::Time(s.total) };
        let first = [Self::Count(s.calls), total, Self::Time(s.min), Self::Time(s.avg)];
        first
            .into_iter()
            .chain(percentiles)
            .chain([Self::Time(s.max), Self::Flag(s.exact)])
            .collect()
    }

    fn is_text(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Custom(..))
    }

    fn text(&self) -> String {
        match self {
            Self::Empty => "-".to_owned(),
            Self::Text(text) | Self::Custom(text, _) => text::safe(text).into_owned(),
            Self::Count(n) => n.to_string(),
            Self::Overflow => "overflow".to_owned(),
            Self::Time(time) => time.to_string(),
            Self::RoughTime(time) => format!("~{time}"),
            Self::Percent(share) => format!("{share:.1}%"),
            Self::Flag(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        }
    }

    fn json(&self) -> Json {
        match self {
            Self::Empty => Json::Null,
            Self::Text(text) => json!(text),
            Self::Overflow => json!("overflow"),
            Self::Count(n) | Self::Time(Nanos(n)) | Self::RoughTime(Nanos(n)) => json!(n),
            Self::Percent(share) => json!(share),
            Self::Flag(flag) => json!(flag),
            Self::Custom(_, json) => json.clone(),
        }
    }

    fn csv(&self) -> String {
        match self.json() {
            Json::Null => String::new(),
            Json::String(text) => csv_text(&text),
            Json::Object(_) | Json::Array(_) => csv_text(&self.text()),
            plain => plain.to_string(),
        }
    }
}

fn csv_text(text: &str) -> String {
    let text = text::safe(text);
    // A spreadsheet would run these as formulas, quoted or not.
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    match text.contains([',', ';', '"']) {
        true => format!("\"{guard}{}\"", text.replace('"', "\"\"")),
        false => format!("{guard}{text}"),
    }
}

/// Rows of unescaped text under `titles`, aligned.
pub fn text_table(titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new(titles.iter().copied().map(Column::text));
    for row in rows {
        table.push(row.into_iter().map(Cell::Text));
    }
    let mut out = Vec::new();
    table.write_text(&mut out).expect("writing to memory cannot fail");
    String::from_utf8_lossy(&out).into_owned()
}

#[derive(Clone, Debug)]
pub(crate) struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub(crate) fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new() }
    }

    pub(crate) fn push(&mut self, row: impl IntoIterator<Item = Cell>) {
        let row: Vec<Cell> = row.into_iter().collect();
        debug_assert_eq!(row.len(), self.columns.len());
        self.rows.push(row);
    }

    fn named<'a>(&'a self, name: fn(&'a Column) -> Option<&'a str>) -> Vec<(usize, &'a str)> {
        self.columns
            .iter()
            .enumerate()
            .filter_map(|(at, column)| Some((at, name(column)?)))
            .collect()
    }

    /// Aligned columns: text to the left, numbers to the right.
    pub(crate) fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        /// One long value, such as a query, must not push every other row's numbers off screen.
        const MAX_WIDTH: usize = 80;
        let columns = self.named(|column| column.title.as_deref());
        let mut lines: Vec<Vec<String>> =
            vec![columns.iter().map(|(_, title)| text::safe(title).into_owned()).collect()];
        lines.extend(
            self.rows.iter().map(|row| columns.iter().map(|&(at, _)| row[at].text()).collect()),
        );
        let layout: Vec<(usize, bool)> = (columns.iter().enumerate())
            .map(|(shown, &(at, _))| {
                let width = lines.iter().map(|line| line[shown].width()).max().unwrap_or(0);
                (width.min(MAX_WIDTH), self.rows.iter().any(|row| row[at].is_text()))
            })
            .collect();
        for line in &lines {
            let padded = line.iter().zip(&layout).map(|(cell, &(width, left))| {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                if left { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
            });
            writeln!(out, "{}", padded.collect::<Vec<String>>().join("  ").trim_end())?;
        }
        if self.rows.iter().flatten().any(|cell| matches!(cell, Cell::RoughTime(_))) {
            writeln!(out, "~ within 0.1%: the row has more than 4 million samples")?;
        }
        Ok(())
    }

    /// A line of keys if `header`, then a line a row. Times are in nanoseconds.
    pub(crate) fn write_csv(&self, out: &mut dyn Write, header: bool) -> io::Result<()> {
        let columns = self.named(|column| column.key.as_deref());
        if header {
            writeln!(
                out,
                "{}",
                columns.iter().map(|(_, key)| csv_text(key)).collect::<Vec<String>>().join(",")
            )?;
        }
        self.rows.iter().try_for_each(|row| {
            writeln!(
                out,
                "{}",
                columns.iter().map(|&(at, _)| row[at].csv()).collect::<Vec<String>>().join(",")
            )
        })
    }

    /// An array with an object for each row.
    pub(crate) fn json(&self) -> Json {
        let columns = self.named(|column| column.key.as_deref());
        let object = |row: &Vec<Cell>| {
            columns
                .iter()
                .map(|&(at, key)| (key.to_owned(), row[at].json()))
                .collect::<Map<String, Json>>()
        };
        self.rows.iter().map(object).collect()
    }
}
