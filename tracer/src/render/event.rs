//! One hit, as a line of text or as JSON.

use crate::event::{Context, Event};
use crate::spec::Binding;
use crate::text;
use crate::units::Nanos;

/// A time on the source's clock, as `seconds.nanoseconds`.
pub(crate) fn timestamp(time: Nanos) -> String {
    format!("{}.{:09}", time.0 / 1_000_000_000, time.0 % 1_000_000_000)
}

/// `comm/tid`.
pub(crate) fn thread(cx: &Context, tid: u32) -> String {
    format!("{}/{tid}", text::safe(cx.comm(tid).unwrap_or("?")))
}

/// `demo:begin id=3 path="/x"`, safe on a terminal.
pub(crate) fn hit(binding: &Binding, event: &Event) -> String {
    use std::fmt::Write;
    binding.args(event).fold(text::safe(&binding.label).into_owned(), |mut line, (name, value)| {
        let _ = write!(line, " {}={value}", text::safe(name));
        line
    })
}
