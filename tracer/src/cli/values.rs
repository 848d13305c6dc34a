//! Parsers for the values of flags.

use std::time::Duration;

use crate::analysis::grouping::{BY_STACK, MAX_BY};
use crate::error::{Error, Result};
use crate::spec::{Selector, Spec};
use crate::sys::memory::page_size;
use crate::units::Nanos;

/// The value of one `-e` flag: one or more specs, separated by commas.
#[derive(Clone, Debug)]
pub(super) struct Alternatives(pub(super) Vec<Spec>);

pub(super) fn events(text: &str) -> Result<Alternatives> {
    Spec::parse_list(text).map(Alternatives)
}

pub(super) fn all_specs(events: &[Alternatives]) -> Vec<Spec> {
    events.iter().flat_map(|alternatives| alternatives.0.iter().cloned()).collect()
}

/// The events to capture, and a selector for their hits. Without `-e`, every marker is captured and
/// every hit is selected.
pub(super) fn named_or_all(events: &[Alternatives]) -> (Vec<Spec>, Selector) {
    if events.is_empty() {
        return (vec![Spec::every_marker()], Selector::everything());
    }
    (all_specs(events), Selector::new(all_specs(events)))
}

pub(super) fn duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text).map_err(|error| {
        Error::new(error).with_remedy("write a number and a unit, such as 250us, 1.5ms or 10s")
    })
}

pub(super) fn nanos(text: &str) -> Result<Nanos> {
    duration(text).map(Nanos::from)
}

pub(super) fn byte_size(text: &str) -> Option<u64> {
    parse_size::Config::new().with_binary().parse_size(text).ok()
}

pub(super) fn by_names(given: &[String], stack: bool) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for name in given.iter().map(|name| name.trim()).chain(stack.then_some(BY_STACK)) {
        if names.iter().all(|known| known != name) {
            names.push(name.to_owned());
        }
    }
    names
}

pub(super) fn check_rows(fields: usize, interval: Option<Nanos>) -> Result<()> {
    if interval == Some(Nanos(0)) {
        return Err(
            Error::new("--interval is zero").with_remedy("give a length of time, such as 1s")
        );
    }
    if fields > MAX_BY {
        let cause = format!("rows can be told apart by at most {MAX_BY} values");
        return Err(Error::new(cause).with_remedy("name fewer"));
    }
    Ok(())
}

/// Parses `-m` into bytes, rounded up to a power of two. As in perf, a bare number counts pages.
pub fn buffer_size(text: &str) -> Result<u64> {
    let page = page_size();
    const LARGEST: u64 = 1 << 30;
    let bytes = match text.parse::<u64>() {
        Ok(pages) => Some(pages.saturating_mul(page)),
        Err(_) if text.ends_with(char::is_alphabetic) => byte_size(text),
        Err(_) => None,
    };
    match bytes {
        Some(bytes @ 1..=LARGEST) => Ok(bytes.max(page).next_power_of_two()),
        _ => Err(Error::new("it must be a size above 0 and at most 1G").with_remedy(
            "give a number of pages, such as 512, or a size with B, K, M or G, such as 16M",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffer_sizes_are_binary_and_round_up_to_a_power_of_two() {
        for (text, bytes) in [
            ("1", 4096),
            ("3", 16384),
            ("1B", 4096),
            ("8K", 8192),
            ("8193B", 16384),
            ("3M", 4 << 20),
            ("1G", 1 << 30),
        ] {
            assert_eq!(buffer_size(text).unwrap(), bytes, "{text}");
        }
        for text in ["0", "0K", "2G", "-1", "1.5", "lots", "", "99999999999999999999"] {
            assert!(buffer_size(text).is_err(), "{text}");
        }
    }
}
