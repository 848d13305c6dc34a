//! Formats hits for snapshots, as text that is the same on every run and back end.

use std::collections::HashMap;

use sdt_tracer::Value;
use sdt_tracer::internal::safe;

/// Formats hits as lines. Thread ids and pointers are numbered in order of first appearance.
pub(crate) struct HitLines<'a> {
    hidden: &'a [String],
    null: &'static str,
    threads: HashMap<u64, usize>,
    pointers: HashMap<u64, usize>,
}

fn number(seen: &mut HashMap<u64, usize>, value: u64) -> usize {
    let next = seen.len() + 1;
    *seen.entry(value).or_insert(next)
}

impl<'a> HitLines<'a> {
    /// The text for an unreadable value. It omits the reason, which differs between back ends.
    pub(crate) const UNREADABLE: &'static str = "<unreadable>";

    pub(crate) fn new(hidden: &'a [String], null: &'static str) -> Self {
        Self { hidden, null, threads: HashMap::new(), pointers: HashMap::new() }
    }

    pub(crate) fn line<'v>(
        &mut self,
        tid: u32,
        marker: &str,
        args: impl Iterator<Item = (impl AsRef<str>, Value<'v>)>,
    ) -> String {
        let mut line = format!("[{}] {}", number(&mut self.threads, tid.into()), safe(marker));
        for (name, value) in args {
            let name = name.as_ref();
            let shown = match value {
                _ if self.hidden.iter().any(|hidden| hidden == name) => "_".to_owned(),
                Value::Pointer(address @ 1..) => {
                    format!("<ptr{}>", number(&mut self.pointers, address))
                }
                Value::Unreadable(_) if value.is_null() => self.null.to_owned(),
                Value::Unreadable(_) => Self::UNREADABLE.to_owned(),
                value => value.to_string(),
            };
            line.extend([" ", name, "=", &shown]);
        }
        line + "\n"
    }
}
