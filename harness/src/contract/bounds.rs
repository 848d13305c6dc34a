//! Lower and upper limits on a count, a time or a number.

use std::fmt;

use sdt_tracer::Nanos;

use super::node::{Node, Parsed, Table};
use super::span::At;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds<T> {
    pub(crate) min: Option<T>,
    pub(crate) max: Option<T>,
}

impl<T: Copy + PartialOrd> Bounds<T> {
    pub(crate) fn exactly(value: T) -> Self {
        Self { min: Some(value), max: Some(value) }
    }

    pub(crate) fn at_least(value: T) -> Self {
        Self { min: Some(value), max: None }
    }

    pub(crate) fn contains(&self, value: T) -> bool {
        self.min.is_none_or(|min| value >= min) && self.max.is_none_or(|max| value <= max)
    }

    pub(super) fn of_table(
        table: &Table<'_>,
        read: impl Fn(&Node<'_>) -> Parsed<T>,
    ) -> Parsed<Self> {
        let min = table.read("min", &read)?;
        let max = table.read("max", &read)?;
        match min.zip(max) {
            Some((min, max)) if min > max => Err(table.need("min")?.fault("`min` is above `max`")),
            _ => Ok(Self { min, max }),
        }
    }

    fn parse(node: &Node<'_>, read: impl Fn(&Node<'_>) -> Parsed<T>) -> Parsed<At<Self>> {
        match Self::of_table(&node.table(&["min", "max"])?, read)? {
            Self { min: None, max: None } => Err(node.fault("give `min`, `max` or both")),
            bounds => Ok(node.at(bounds)),
        }
    }
}

impl Bounds<u64> {
    /// Parses a count such as `3` or `{ min = 1, max = 3 }`.
    pub(crate) fn count(node: &Node<'_>) -> Parsed<At<Self>> {
        if node.is_table() {
            Self::parse(node, |node| node.count())
        } else {
            Ok(node.at(Self::exactly(node.count()?)))
        }
    }
}

impl Bounds<Nanos> {
    pub(crate) fn time(node: &Node<'_>) -> Parsed<At<Self>> {
        if !node.is_table() {
            return Err(node.wrong("a table such as { max = \"50ms\" }"));
        }
        Self::parse(node, |node| node.duration().map(Nanos::from))
    }
}

impl<T: fmt::Display + PartialEq> fmt::Display for Bounds<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.min, &self.max) {
            (Some(min), Some(max)) if min == max => write!(f, "exactly {min}"),
            (Some(min), Some(max)) => write!(f, "from {min} to {max}"),
            (Some(min), None) => write!(f, "at least {min}"),
            (None, Some(max)) => write!(f, "at most {max}"),
            (None, None) => f.write_str("anything"),
        }
    }
}
