//! Formats the parts of an event's line in text output.

use std::fmt::Write;

use crate::event::{Context, Event};
use crate::spec::Binding;
use crate::text;
use crate::units::Nanos;

pub(crate) fn timestamp(time: Nanos) -> String {
    format!("{}.{:09}", time.0 / 1_000_000_000, time.0 % 1_000_000_000)
}

pub(crate) fn thread(cx: &Context, tid: u32) -> String {
    format!("{}/{tid}", text::safe(cx.comm(tid).unwrap_or("?")))
}

/// Formats a hit like `demo:begin id=3 path="/x"`, escaped for a terminal.
pub(crate) fn hit(binding: &Binding, event: &Event) -> String {
    let mut line = text::safe(&binding.label).into_owned();
    for (name, value) in binding.args(event) {
        let _ = write!(line, " {}={value}", text::safe(name));
    }
    line
}

pub(super) fn lost(count: u64) -> String {
    if count == 0 {
        "LOST some events".into()
    } else {
        format!("LOST {}", text::count(count, "event"))
    }
}
