//! Renders an outlier, and the events that explain it.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::event::{self, thread, timestamp};
use super::report::Listed;
use super::script::HitJson;
use super::stack;
use crate::analysis::delay::{Entry, Outlier};
use crate::analysis::hit::Hit;
use crate::analysis::states::States;
use crate::event::Context;

pub(crate) fn hit_json(cx: &Context, hit: &Hit) -> Json {
    json!(HitJson { cx, binding: &hit.binding, hit: &hit.event, frames: &[] })
}

pub(super) fn describe(hit: &Hit) -> String {
    event::hit(&hit.binding, &hit.event)
}

pub(super) fn states(cx: &Context, outlier: &Outlier) -> Option<States> {
    if cx.quality.has_switches { outlier.states } else { None }
}

fn states_text(cx: &Context, outlier: &Outlier) -> Option<String> {
    let parts = States::NAMES.iter().zip(states(cx, outlier)?.times());
    Some(parts.map(|(name, time)| format!("{name} {time}")).collect::<Vec<String>>().join(", "))
}

pub(super) fn states_json(cx: &Context, outlier: &Outlier) -> impl Iterator<Item = (String, Json)> {
    let parts = states(cx, outlier).into_iter().flat_map(|it| States::NAMES.iter().zip(it.times()));
    parts.map(|(name, time)| (format!("{name}_ns"), json!(time)))
}

pub(crate) fn write_text(out: &mut dyn Write, cx: &Context, outlier: &Outlier) -> io::Result<()> {
    let Outlier { start, span, .. } = outlier;
    write!(out, "{} {} ", timestamp(start.event.time), thread(cx, start.event.tid))?;
    if let Some(why) = outlier.why {
        writeln!(out, "at least {span}: {} => ? ({why})", describe(start))?;
    } else if let Some(end) = &outlier.end {
        write!(out, "took {span}: {} => {}", describe(start), describe(end))?;
        if end.event.tid != start.event.tid {
            write!(out, " on {}", thread(cx, end.event.tid))?;
        }
        writeln!(out)?;
    }
    if let Some(states) = states_text(cx, outlier) {
        writeln!(out, "    {states}")?;
    }
    if let Some(stack) = &outlier.stack {
        stack::write_text(out, stack)?;
    }
    let mut entries = outlier.detail.iter().flatten();
    entries.try_for_each(|entry| write_entry(out, cx, outlier, entry))
}

fn write_entry(
    out: &mut dyn Write,
    cx: &Context,
    outlier: &Outlier,
    entry: &Entry,
) -> io::Result<()> {
    let zero = outlier.start.event.time;
    let offset = match entry.time(outlier) {
        Some(time) if time < zero => format!("-{}", zero.since(time)),
        Some(time) => format!("+{}", time.since(zero)),
        None => String::new(),
    };
    let by = |hit: &Hit, what: String| format!("{} {what}", thread(cx, hit.event.tid));
    let (mark, text) = match (entry, &outlier.end) {
        (Entry::End, Some(end)) => ('<', by(end, describe(end))),
        (Entry::Start | Entry::End, _) => ('>', by(&outlier.start, describe(&outlier.start))),
        (Entry::Hit(hit), _) => (' ', by(hit, describe(hit))),
        (Entry::Call(ended), _) => {
            let &(ref call, end) = &**ended;
            let took = call.span(end).map(|span| format!(" ({span})")).unwrap_or_default();
            let thread = thread(cx, call.tid);
            (' ', format!("{thread} {}{took}", call.with_result(end)))
        }
        (Entry::Hidden(count), _) => (' ', format!("... {count} hidden")),
        (Entry::Forgotten, _) => (' ', "... events are missing here; raise --history".to_owned()),
        (Entry::Lost(_), _) => (' ', "LOST events".to_owned()),
    };
    writeln!(out, "  {offset:>12} {mark} {text}")
}

fn json(cx: &Context, outlier: &Outlier) -> Json {
    let mut json = match outlier.why {
        None => json!({ "span_ns": outlier.span }),
        Some(why) => json!({ "at_least_ns": outlier.span, "reason": why.code() }),
    };
    for (key, time) in states_json(cx, outlier) {
        json[key] = time;
    }
    json["start"] = hit_json(cx, &outlier.start);
    json["end"] = json!(outlier.end.as_ref().map(|end| hit_json(cx, end)));
    if let Some(stack) = &outlier.stack {
        json["frames"] = stack::json(&stack.frames);
        json["stack_cut"] = json!(stack.cut);
    }
    if let Some(detail) = &outlier.detail {
        json["detail"] = detail.iter().map(|entry| entry_json(cx, outlier, entry)).collect();
    }
    json
}

fn entry_json(cx: &Context, outlier: &Outlier, entry: &Entry) -> Json {
    let mut json = match (entry, &outlier.end) {
        (Entry::End, Some(hit)) | (Entry::Hit(hit), _) => hit_json(cx, hit),
        (Entry::Start | Entry::End, _) => hit_json(cx, &outlier.start),
        (Entry::Call(ended), _) => super::syscalls::call_json(&ended.0, ended.1),
        (Entry::Hidden(count), _) => json!({ "hidden": count }),
        (Entry::Forgotten, _) => json!({ "forgotten": true }),
        (Entry::Lost(time), _) => json!({ "time": time, "lost": true }),
    };
    if let Some(time) = entry.time(outlier) {
        json["offset_ns"] = json!(time.0.wrapping_sub(outlier.start.event.time.0).cast_signed());
    }
    json
}

pub(crate) fn list(listed: &mut Listed, cx: &Context, outlier: &Outlier) {
    let hits = 2 + outlier.detail.as_ref().map_or(0, Vec::len);
    listed.push(hits, || json(cx, outlier));
}
