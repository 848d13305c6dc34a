//! The table columns for the values that rows are grouped by, such as those of `--by`.

use serde_json::{Value as Json, json};

use super::fit::Importance;
use super::stack;
use super::table::{Cell, Column, Table};
use crate::analysis::grouping::{BY_COMM, BY_STACK, Group};
use crate::analysis::metric::RowName;
use crate::analysis::stacks::Stack;
use crate::event::{Context, Value};

pub(crate) struct GroupColumns {
    fields: Vec<String>,
    keys: Vec<String>,
    /// The index of the `@tid` or `@pid` field for which we add a `comm` column, if there is one.
    thread: Option<usize>,
}

pub(super) fn stack_of(group: &Group) -> Option<&Stack> {
    match group {
        Group::Values(_, stack) => stack.as_deref(),
        Group::All | Group::Others => None,
    }
}

impl GroupColumns {
    /// Picks a JSON and CSV key for each field. The key gets the prefix `arg_` if it could clash
    /// with a key of the table itself, such as one in `taken` or one ending in `_ns` or `_percent`.
    pub(super) fn new(fields: Vec<String>, taken: &[&str]) -> Self {
        let has = |name: &str| fields.iter().any(|field| field == name);
        let mut keys: Vec<String> = Vec::new();
        for field in &fields {
            let name = field.trim_start_matches('@');
            let is_taken = taken.contains(&name)
                || name == "comm"
                || (has(BY_STACK) && ["stack", "stack_cut"].contains(&name))
                || name.ends_with("_ns")
                || name.ends_with("_percent");
            let mut key = name.to_owned();
            if is_taken && field != BY_COMM && field != BY_STACK {
                key.insert_str(0, "arg_");
            }
            while keys.contains(&key) {
                key.insert_str(0, "arg_");
            }
            keys.push(key);
        }
        let thread = ["@tid", "@pid"].iter().find_map(|id| fields.iter().position(|it| it == id));
        let thread = if has(BY_COMM) { None } else { thread };
        Self { fields, keys, thread }
    }

    pub(crate) fn keys(&self) -> &[String] {
        &self.keys
    }

    pub(super) fn json(&self, cx: &Context, group: &Group) -> Json {
        let mut table = Table::new(self.columns());
        table.push(self.cells(cx, group, 0));
        table.json()[0].take()
    }

    /// Builds a row's name from its JSON values, since those are all that a saved baseline has.
    pub(crate) fn row_name(&self, start: &str, end: &str, row: &Json) -> RowName {
        let mut name = RowName { start: start.into(), end: end.into(), ..RowName::default() };
        let cut = self.fields.iter().any(|field| field == BY_STACK).then_some("stack_cut");
        for key in self.keys.iter().map(String::as_str).chain(cut) {
            let value: Json = match &row[key] {
                Json::Null => continue,
                // Match stacks by function names alone: files and lines move between builds.
                Json::Array(frames) => frames.iter().map(|frame| frame["name"].clone()).collect(),
                value => value.clone(),
            };
            name.is_others |= value["others"] == true;
            name.fields.push((key.to_owned(), value.to_string()));
        }
        name
    }

    pub(super) fn columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        for (field, key) in self.fields.iter().zip(&self.keys) {
            match field.as_str() {
                BY_STACK => columns.extend(stack::columns()),
                _ => columns.push(Column::new(key, field.trim_start_matches('@'))),
            }
        }
        let comm = || Column::new("comm", "comm").importance(Importance::Major(0));
        columns.extend(self.thread.map(|_| comm()));
        columns
    }

    pub(super) fn cells(&self, cx: &Context, group: &Group, row: usize) -> Vec<Cell> {
        let same = |cell: Cell| vec![cell; self.columns().len()];
        let (values, stack) = match group {
            Group::All => return same(Cell::Empty),
            Group::Others => {
                return same(Cell::Custom("(others)".into(), json!({ "others": true })));
            }
            Group::Values(values, stack) => (values, stack),
        };
        let mut cells = Vec::new();
        for (field, value) in self.fields.iter().zip(values.iter()) {
            match (field.as_str(), value, stack) {
                (BY_STACK, _, Some(stack)) => cells.extend(stack::cells(stack, row + 1)),
                (BY_COMM, Value::Str(name), _) => {
                    cells.push(Cell::Text(String::from_utf8_lossy(name).into_owned()));
                }
                (_, Value::Unsigned(n), _) => cells.push(Cell::Count(n)),
                _ => cells.push(Cell::Custom(value.to_string(), json!(value))),
            }
        }
        cells.extend(self.thread.map(|at| {
            let comm = values.get(at).bits().and_then(|id| cx.comm(id as u32));
            comm.map_or(Cell::Empty, |comm| Cell::Text(comm.to_owned()))
        }));
        cells
    }

    /// Formats a group like ` table="stock"`, with a space before each field. `row` counts from 0.
    pub(super) fn describe(&self, group: &Group, row: usize) -> String {
        let describe = |(field, value): (&String, Value<'_>)| match field.as_str() {
            BY_STACK => format!(" stack #{}", row + 1),
            _ => format!(" {}={value}", crate::text::safe(field)),
        };
        match group {
            Group::All => String::new(),
            Group::Others => " (others)".to_owned(),
            Group::Values(values, _) => {
                self.fields.iter().zip(values.iter()).map(describe).collect()
            }
        }
    }

    /// A row's folded stack: its `--by` values, then its frames outermost first, then `leaf`.
    pub(super) fn folded(&self, group: &Group, leaf: &str) -> Vec<String> {
        let mut names = Vec::new();
        if let Group::Values(values, _) = group {
            let named =
                self.fields.iter().zip(values.iter()).filter(|(field, _)| *field != BY_STACK);
            names.extend(named.map(|(field, value)| format!("{field}={value}")));
        }
        names.extend(stack_of(group).into_iter().flat_map(|it| stack::labels(it).rev()));
        names.push(leaf.to_owned());
        names
    }
}
