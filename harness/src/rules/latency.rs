//! Checks a statistic of span durations, such as p99, against a limit.
//!
//! On a back end that stops the program at each hit, a span is longer than it would be untraced. So
//! the true statistic lies between two bounds: the lower comes from the spans with the stopped time
//! subtracted, and the upper from the spans as measured.

use crate::contract::Limit;
use crate::facts::{Facts, Paired};
use crate::report::{Code, Finding};

/// Checks one limit. `title` names the pair in messages.
pub(super) fn check(
    rule: &Limit,
    title: &str,
    pairs: &[Paired<'_>],
    facts: &Facts<'_>,
) -> Option<Finding> {
    let what = format!("{} of {title}", rule.statistic.0);
    let limit = rule.bounds.value;
    let most = rule.take(pairs.iter().map(Paired::span));
    let least = rule.take(
        pairs.iter().map(|it| facts.stops.shortest_span(it.start.event.time, it.end.event.time)),
    );
    let Some((least, most)) = least.zip(most) else {
        let finding =
            Finding::new(Code::NotTimed, format!("{what} cannot be judged: there was no pair"));
        return Some(finding.at(&rule.bounds.span));
    };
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
    let finding = if is_outside {
        let outside: Vec<_> = pairs.iter().filter(|pair| !limit.contains(pair.span())).collect();
        let lines =
            outside.iter().map(|pair| format!("{} from {}", pair.span(), facts.show(&pair.start)));
        Finding::new(Code::WrongLatency, format!("{what} is {most}"))
            .compare(limit, most)
            .evidence(lines)
    } else {
        let message = format!("{what} cannot be judged, because hits stopped the program");
        Finding::new(Code::NotTimed, message)
            .compare(limit, format!("from {least} to {most}"))
            .help("leave more room in the limit, arm fewer markers with `trace`, or use perf")
    };
    Some(finding.at(&rule.bounds.span))
}
