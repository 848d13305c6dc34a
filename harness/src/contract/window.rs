//! Parses a scenario's `from` and `until` keys. Only hits between those two markers are checked.

use super::markers::Markers;
use super::node::{Parsed, Table};
use super::pattern::Pattern;

#[derive(Debug)]
pub(crate) struct Window {
    pub(crate) from: Option<Pattern>,
    pub(crate) until: Option<Pattern>,
}

impl Window {
    pub(crate) fn parse(scenario: &Table<'_>, rules: &Markers) -> Parsed<Self> {
        let end = |key: &str| scenario.read(key, |node| Pattern::parse(node, rules));
        Ok(Self { from: end("from")?, until: end("until")? })
    }

    pub(crate) fn ends(&self) -> impl Iterator<Item = &Pattern> {
        self.from.iter().chain(&self.until)
    }
}
