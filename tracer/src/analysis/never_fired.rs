//! Builds the message for an event that was armed but had no hits.

use crate::event::Context;
use crate::spec::Spec;

/// Returns a message saying that the step `name` had no hits. It says "never fired" only if no hit
/// could have been lost or filtered out.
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
