//! The `verify` key: passes the hits to the user's own program, which accepts or rejects them.

use sdt_tracer::internal::write_json;
use sdt_tracer::{Result, Status};
use serde_json::{Map, Value as Json, json};

use super::program::{ending, with_output};
use crate::contract::Span;
use crate::facts::Facts;
use crate::report::{Code, Finding};
use crate::sandbox::Observed;

/// The `verify` program's input: the hits as JSON Lines, which `sdt-trace -i` can also read.
pub(crate) fn input(facts: &Facts<'_>) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for hit in facts.all_hits() {
        let event = hit.event;
        let args: Map<String, Json> =
            facts.args(&hit).map(|(name, value)| (name.into_owned(), json!(value))).collect();
        let mut line = json!({
            "time": event.time,
            "event": facts.name(hit.marker),
            "pid": event.pid,
            "tid": event.tid,
            "args": args,
        });
        if facts.distorted {
            line["distorted"] = true.into();
        }
        write_json(&mut lines, &line)?;
    }
    Ok(lines)
}

pub(crate) fn finding(span: &Span, run: &Observed) -> Option<Finding> {
    (run.status() != Some(Status::Exited(0))).then(|| {
        with_output(Finding::new(Code::NotVerified, format!("`verify` {}", ending(run))), run)
            .at(span)
    })
}
