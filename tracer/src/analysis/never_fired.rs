//! The words for an event that was armed, and of which a report has no hit.

use crate::event::Context;
use crate::spec::Spec;

/// Says that the step `name`, which `specs` make up, had no hit. It claims that the step never
/// fired only if no hit can have been lost or left out.
pub(crate) fn never_fired(name: &str, specs: &[Spec], cx: &Context) -> String {
    let what = if specs.iter().any(Spec::has_filter) {
        "had no hit that its filter accepts"
    } else if cx.time_range.is_some() {
        "had no hit between --from and --to"
    } else if cx.quality().is_complete() {
        "never fired"
    } else {
        "had no hit that was captured"
    };
    format!("{name} was armed, but {what}")
}
