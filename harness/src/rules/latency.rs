//! Checks a statistic of span durations, such as p99, against a limit.
//!
//! Hits and stops make a span longer than it would be untraced. So the true statistic lies between
//! two bounds: the lower comes from the spans less that cost, and the upper from them as measured.

use sdt_tracer::Nanos;

use crate::contract::Limit;
use crate::facts::{Facts, Paired};
use crate::report::{Code, Finding};
use crate::stalls::Stalls;

/// A lower bound on how long `pair` would have taken untraced. The hits of all threads count,
/// because the span's thread may have waited for them. So does its end, which may copy text first.
fn shortest_span(pair: &Paired<'_>, costs: &[Nanos], facts: &Facts<'_>) -> Nanos {
    let of_hits = costs[pair.end.number].since(costs[pair.start.number - 1]);
    facts.stops.shortest_span(pair.start.event.time, pair.end.event.time).since(of_hits)
}

/// Checks one limit. `title` names the pair in messages.
pub(super) fn check(
    rule: &Limit,
    title: &str,
    pairs: &[Paired<'_>],
    facts: &Facts<'_>,
) -> Option<Finding> {
    let what = format!("{} of {title}", rule.statistic.0);
    let limit = rule.bounds.value;
    let not_timed = |why: &str| {
        Finding::new(Code::NotTimed, format!("{what} cannot be judged: {why}"))
            .at(&rule.bounds.span)
    };
    let Some(most) = rule.take(pairs.iter().map(Paired::span)) else {
        return Some(not_timed("there was no pair"));
    };
    // Tracing only lengthens spans, so this holds whatever a hit costs.
    if limit.min.is_none() && limit.contains(most) {
        return None;
    }
    let costs = match facts.hit_costs.totals() {
        Ok(costs) => costs,
        Err(error) => {
            return Some(not_timed(&format!("the cost of a hit is not known: {}", error.cause())));
        }
    };
    let stalls = if facts.uses_ptrace { Stalls::default() } else { Stalls::of(&facts.task_events) };
    let shortest = |pair: &Paired<'_>| {
        if stalls.may_lengthen(pair.start.event, pair.end.event) {
            Nanos(0)
        } else {
            shortest_span(pair, costs, facts)
        }
    };
    let least = rule.take(pairs.iter().map(shortest))?;
    if limit.contains(least) && limit.contains(most) {
        return None;
    }
    let is_too_long = limit.max.is_some_and(|max| least > max);
    let is_too_short = limit.min.is_some_and(|min| most < min);
    let is_outside = match rule.statistic.0 {
        _ if !facts.is_cut_short => is_too_long || is_too_short,
        // The program exited early, so only a too-high `max` or too-low `min` is certain. More
        // spans could have brought any other statistic within its limit.
        "max" => is_too_long,
        "min" => is_too_short,
        _ => false,
    };
    if !is_outside {
        let or_jump = if facts.uses_ptrace && !facts.distorted { "" } else { ", or use jump" };
        let finding = not_timed("the cost of tracing could decide it")
            .compare(limit, format!("from {least} to {most}"))
            .help(format!(
                "leave more room in the limit, or arm fewer markers with `trace`{or_jump}"
            ));
        return Some(finding);
    }
    let outside: Vec<_> = pairs.iter().filter(|pair| !limit.contains(pair.span())).collect();
    let lines = outside.iter().map(|it| format!("{} from {}", it.span(), facts.show(&it.start)));
    let finding = Finding::new(Code::WrongLatency, format!("{what} is {most}"));
    Some(finding.compare(limit, most).evidence(lines).at(&rule.bounds.span))
}
