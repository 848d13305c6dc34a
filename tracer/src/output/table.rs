//! Renders every table. A report fills a [`Table`] once, and gets text, CSV and JSON from it.

use std::io::{self, Write};

use serde_json::{Map, Value as Json, json};
use unicode_width::UnicodeWidthStr;

use super::fit::{self, Demand, GAP, Importance};
use crate::pairing::Summary;
use crate::text;
use crate::units::Nanos;

/// A column. CSV and JSON show it only if it has a key, and text only if it has a title.
#[derive(Clone, Debug)]
pub(crate) struct Column {
    key: Option<String>,
    title: Option<String>,
    importance: Importance,
    /// Whether a terminal table shows this column once, as a heading, if all its values are equal.
    can_be_heading: bool,
}

impl Column {
    pub(crate) fn new(key: impl Into<String>, title: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..Self::text(title) }
    }

    /// A column that appears only in CSV and JSON output.
    pub(crate) fn data(key: impl Into<String>) -> Self {
        Self { title: None, ..Self::new(key, "") }
    }

    /// A column that appears only in text output.
    pub(crate) fn text(title: impl Into<String>) -> Self {
        let title = Some(title.into());
        Self { key: None, title, importance: Importance::Essential, can_be_heading: false }
    }

    pub(crate) fn link() -> Self {
        Self { can_be_heading: true, ..Self::text("start => end") }
    }

    pub(crate) fn time(name: &str) -> Self {
        Self::new(format!("{name}_ns"), name).importance(match name {
            "min" => Importance::Minor(1),
            "avg" => Importance::Minor(2),
            "p95" => Importance::Minor(3),
            "total" => Importance::Major(1),
            "max" => Importance::Major(2),
            "p50" => Importance::Major(3),
            _ => Importance::Major(4),
        })
    }

    pub(crate) fn importance(self, importance: Importance) -> Self {
        Self { importance, ..self }
    }

    pub(crate) fn summary() -> Vec<Self> {
        let shown = ["total", "min", "avg", "p50", "p95", "p99"].map(Self::time);
        let rest = [Self::data("p999_ns"), Self::time("max"), Self::data("exact")];
        [Self::new("calls", "calls")].into_iter().chain(shown).chain(rest).collect()
    }
}

/// One value in a table. Store text unescaped, because each format has its own escaping.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cell {
    /// `-` in text, nothing in CSV, `null` in JSON.
    Empty,
    Text(String),
    Count(u64),
    Time(Nanos),
    /// An approximate time, within 0.1%. Text output marks it with `~`.
    RoughTime(Nanos),
    /// A total that does not fit in 64 bits. Every format shows it as `overflow`.
    Overflow,
    Percent(f64),
    Flag(bool),
    /// A value with separate text and JSON forms, such as a marker's argument.
    Custom(String, Json),
    /// Like `Custom`, but for a number, so text output right-aligns it and never shortens it.
    Number(String, Json),
}

impl Cell {
    pub(crate) fn summary(summary: Option<&Summary>) -> Vec<Self> {
        let Some(s) = summary else {
            let mut cells = vec![Self::Count(0), Self::Time(Nanos(0))];
            cells.extend([const { Self::Empty }; 7]);
            cells.push(Self::Flag(true));
            return cells;
        };
        let total = if s.total.0 == u64::MAX { Self::Overflow } else { Self::Time(s.total) };
        let mut cells = vec![Self::Count(s.calls), total, Self::Time(s.min), Self::Time(s.avg)];
        let percentile = if s.exact { Self::Time } else { Self::RoughTime };
        cells.extend([s.p50, s.p95, s.p99, s.p999].map(percentile));
        cells.extend([Self::Time(s.max), Self::Flag(s.exact)]);
        cells
    }

    fn is_text(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Custom(..))
    }

    fn can_be_shortened(&self) -> bool {
        self.is_text() && !matches!(self, Self::Custom(_, Json::Number(_)))
    }

    fn text(&self) -> String {
        match self {
            Self::Empty => "-".to_owned(),
            Self::Text(text) | Self::Custom(text, _) | Self::Number(text, _) => {
                text::safe(text).into_owned()
            }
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
            Self::Custom(_, json) | Self::Number(_, json) => json.clone(),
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
    // Prefix a `'`, or a spreadsheet would treat text that starts with these signs as a formula.
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    if text.contains([',', ';', '"']) {
        return format!("\"{guard}{}\"", text.replace('"', "\"\""));
    }
    format!("{guard}{text}")
}

/// Formats `rows` as an aligned text table under `titles`. The text is escaped for a terminal.
pub fn text_table(titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new(titles.iter().copied().map(Column::text));
    for row in rows {
        table.push(row.into_iter().map(Cell::Text));
    }
    let mut out = Vec::new();
    table.write_fitted(&mut out, None).expect("writing to memory cannot fail");
    String::from_utf8_lossy(&out).into_owned()
}

#[derive(Clone, Debug)]
pub(crate) struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
    /// Lines printed below the text table, to explain the marks in it.
    footnotes: Vec<String>,
}

/// A column whose cells have been formatted as strings, ready for text or HTML output.
pub(crate) struct TextColumn {
    /// The title, followed by one cell per row. All are escaped for a terminal.
    pub(crate) cells: Vec<String>,
    pub(crate) is_left_aligned: bool,
    demand: Demand,
    can_be_heading: bool,
}

impl TextColumn {
    /// Whether to replace the column with a heading above the table, as all its values are equal.
    pub(crate) fn is_heading(&self) -> bool {
        let values = &self.cells[1..];
        self.can_be_heading && !values.is_empty() && values.iter().all(|it| *it == values[0])
    }
}

impl Table {
    pub(crate) fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new(), footnotes: Vec::new() }
    }

    pub(crate) fn push(&mut self, row: impl IntoIterator<Item = Cell>) {
        let row: Vec<Cell> = row.into_iter().collect();
        debug_assert_eq!(row.len(), self.columns.len());
        self.rows.push(row);
    }

    fn named<'a>(&'a self, name: fn(&'a Column) -> Option<&'a str>) -> Vec<(usize, &'a str)> {
        (0..).zip(&self.columns).filter_map(|(at, column)| Some((at, name(column)?))).collect()
    }

    pub(crate) fn append(&mut self, column: Column, cells: impl IntoIterator<Item = Cell>) {
        self.columns.push(column);
        for (row, cell) in self.rows.iter_mut().zip(cells) {
            row.push(cell);
        }
    }

    /// Adds a flag to each row. In CSV and JSON it is the column `key`, and in text a flagged row
    /// shows `mark`. Returns whether any row is flagged.
    pub(crate) fn flag_rows(&mut self, key: &str, mark: &str, flags: &[bool]) -> bool {
        self.append(Column::data(key), flags.iter().copied().map(Cell::Flag));
        let any = flags.contains(&true);
        if any {
            let cell = |&flag: &bool| Cell::Text(if flag { mark } else { "" }.to_owned());
            self.append(Column::text(""), flags.iter().map(cell));
        }
        any
    }

    /// Keeps each row whose index satisfies `is_kept`. Returns how many rows were removed.
    pub(crate) fn retain_rows(&mut self, is_kept: impl Fn(usize) -> bool) -> usize {
        let all = std::mem::take(&mut self.rows);
        let count = all.len();
        self.rows = all.into_iter().zip(0..).filter(|it| is_kept(it.1)).map(|it| it.0).collect();
        count - self.rows.len()
    }

    pub(crate) fn add_footnote(&mut self, line: String) {
        self.footnotes.push(line);
    }

    /// Ensures that the column with this title is never dropped to fit a narrow terminal.
    pub(crate) fn emphasize(&mut self, title: &str) {
        for column in self.columns.iter_mut().filter(|it| it.title.as_deref() == Some(title)) {
            column.importance = Importance::Essential;
        }
    }

    pub(crate) fn text_columns(&self) -> Vec<TextColumn> {
        let column = |(at, title): (usize, &str)| {
            let values = self.rows.iter().map(|row| row[at].text());
            let cells: Vec<String> =
                [text::safe(title).into_owned()].into_iter().chain(values).collect();
            let demand = Demand {
                width: cells.iter().map(|cell| cell.width()).max().unwrap_or(0),
                is_text: self.rows.iter().any(|row| row[at].can_be_shortened()),
                importance: self.columns[at].importance,
            };
            TextColumn {
                cells,
                is_left_aligned: self.rows.iter().any(|row| row[at].is_text()),
                demand,
                can_be_heading: self.columns[at].can_be_heading,
            }
        };
        self.named(|column| column.title.as_deref()).into_iter().map(column).collect()
    }

    pub(crate) fn footnotes(&self) -> impl Iterator<Item = &str> {
        let is_rough = self.rows.iter().flatten().any(|cell| matches!(cell, Cell::RoughTime(_)));
        let rough = is_rough.then_some("~ within 0.1%: the row has more than 4 million samples");
        rough.into_iter().chain(self.footnotes.iter().map(String::as_str))
    }

    /// Writes a table with text aligned left and numbers right, fitted to `width` if there is one.
    pub(crate) fn write_fitted(&self, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        /// The widest that a column is padded, so one long value cannot push the rest off screen.
        const MAX_WIDTH: usize = 80;
        let mut columns = self.text_columns();
        let mut hidden = Vec::new();
        match width {
            Some(width) => hidden = fit_columns(out, &mut columns, width)?,
            None => {
                for column in &mut columns {
                    column.demand.width = column.demand.width.min(MAX_WIDTH);
                }
            }
        }
        for line in 0..=self.rows.len() {
            let padded = columns.iter().map(|column| {
                let cell = &column.cells[line];
                let padding = " ".repeat(column.demand.width.saturating_sub(cell.width()));
                if column.is_left_aligned {
                    format!("{cell}{padding}")
                } else {
                    format!("{padding}{cell}")
                }
            });
            writeln!(out, "{}", padded.collect::<Vec<String>>().join(&" ".repeat(GAP)).trim_end())?;
        }
        if !hidden.is_empty() {
            writeln!(out, "--wide also shows {}", hidden.join(", "))?;
        }
        self.footnotes().try_for_each(|line| writeln!(out, "{line}"))
    }

    /// Writes CSV, with a header line of keys if `header` is set. Times are in nanoseconds.
    pub(crate) fn write_csv(&self, out: &mut dyn Write, header: bool) -> io::Result<()> {
        let columns = self.named(|column| column.key.as_deref());
        if header {
            let keys: Vec<String> = columns.iter().map(|(_, key)| csv_text(key)).collect();
            writeln!(out, "{}", keys.join(","))?;
        }
        self.rows.iter().try_for_each(|row| {
            let cells: Vec<String> = columns.iter().map(|&(at, _)| row[at].csv()).collect();
            writeln!(out, "{}", cells.join(","))
        })
    }

    pub(crate) fn json(&self) -> Json {
        let columns = self.named(|column| column.key.as_deref());
        let object = |row: &Vec<Cell>| -> Map<String, Json> {
            columns.iter().map(|&(at, key)| (key.to_owned(), row[at].json())).collect()
        };
        self.rows.iter().map(object).collect()
    }
}

/// Fits `columns` into a width of `room`, and returns the titles of the columns that it drops. If
/// all rows have the same `start => end`, that column is printed to `out` as a heading instead.
fn fit_columns(
    out: &mut dyn Write,
    columns: &mut Vec<TextColumn>,
    room: usize,
) -> io::Result<Vec<String>> {
    for heading in columns.extract_if(.., |column| column.is_heading()) {
        writeln!(out, "{}", fit::shorten(&heading.cells[1], room))?;
    }
    let demands: Vec<Demand> = columns.iter().map(|column| column.demand).collect();
    let mut hidden = Vec::new();
    for (mut column, width) in std::mem::take(columns).into_iter().zip(fit::widths(&demands, room))
    {
        let Some(width) = width else {
            hidden.push(column.cells.swap_remove(0));
            continue;
        };
        column.demand.width = width;
        column.cells = fit::shorten_column(&column.cells, width);
        columns.push(column);
    }
    Ok(hidden)
}
