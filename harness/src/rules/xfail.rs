//! Applies `xfail`: an expected failure becomes a warning, and an unexpected pass a failure.

use crate::contract::{At, Xfail};
use crate::report::{Blocker, Check, Code, Finding, Verdict};

fn failures(checks: &mut [Check]) -> impl Iterator<Item = &mut Finding> {
    let findings = checks.iter_mut().flat_map(|check| &mut check.findings);
    findings.filter(|finding| finding.verdict == Verdict::Failed)
}

/// If `finding` is about other types than `xfail` expects, returns the expected ones.
fn other_types<'a>(xfail: &'a Xfail, finding: &Finding) -> Option<&'a str> {
    let (_, actual) = finding.comparison.as_ref().filter(|_| finding.code == Code::WrongType)?;
    xfail.types.as_deref().filter(|types| types.replace(' ', "") != actual.replace(' ', ""))
}

fn excuse(finding: &mut Finding, reason: &str) {
    finding.message = format!("{} ({})", finding.message, finding.code.name());
    finding.help = Some(format!("it is known: {reason}"));
    finding.code = Code::KnownFailure;
    finding.verdict = finding.code.verdict();
}

/// If `xfail` expected every failure, turns the checks that those failures blocked from
/// inconclusive into warnings. A check blocked by anything else stays inconclusive.
fn excuse_consequences(checks: &mut [Check]) {
    if failures(checks).next().is_some() {
        return;
    }
    for check in checks {
        if let Some(why) = check.blocked.take_if(|why| matches!(why, Blocker::Failure(_))) {
            let message = format!("`{}` was not judged: {why}", check.name);
            check.findings.push(Finding::new(Code::KnownFailure, message));
        }
    }
}

/// Applies `xfail` to the `checks` of one marker, rule or scenario. `what` names it in messages.
pub(crate) fn apply(xfail: Option<&At<Xfail>>, what: &str, mut checks: Vec<Check>) -> Vec<Check> {
    let Some(At { value: xfail, span }) = xfail else { return checks };
    let mut seen: Vec<Code> = Vec::new();
    let mut is_gone = false;
    for finding in failures(&mut checks) {
        let is_for_gone_marker = finding.gone.is_some() && xfail.covers(Code::Missing);
        if let Some(types) = other_types(xfail, finding) {
            finding.message = format!("{what} passes other types than the known {types}");
            finding.help =
                Some("mend the types, or copy `actual` to `types` in `xfail`".to_owned());
        } else if xfail.covers(finding.code) || is_for_gone_marker {
            seen.push(finding.code);
            is_gone |= finding.gone.is_some();
            excuse(finding, &xfail.reason);
        }
    }
    if !seen.is_empty() {
        excuse_consequences(&mut checks);
    }
    // Report an unexpected pass only if every check was judged and none failed in another way.
    // Otherwise the known fault may still be there.
    let is_open = |check: &Check| {
        let mut findings = check.findings.iter();
        check.blocked.is_some()
            || findings.any(|it| it.verdict > Verdict::Warning && it.code != Code::NoNamespaces)
    };
    if is_gone || checks.iter().any(is_open) {
        return checks;
    }
    let mended = match xfail.codes.iter().find(|code| !seen.contains(code)) {
        Some(code) => format!("{what} no longer fails with `{}`", code.name()),
        None if seen.is_empty() => format!("{what} no longer fails"),
        None => return checks,
    };
    let finding = Finding::new(Code::UnexpectedPass, mended)
        .at(span)
        .compare(format!("a failure: {}", xfail.reason), "none")
        .help(if seen.is_empty() { "remove `xfail`" } else { "remove that code from `xfail`" });
    checks.push(Check::new(format!("{what} fails as known"), [finding]));
    checks
}

/// Marks the failures that a missing marker could explain. `reason` is from that marker's `xfail`.
pub(crate) fn blame_gone_marker(checks: &mut [Check], reason: &str) {
    const FOR_WANT_OF_HITS: [Code; 6] = [
        Code::NeverFired,
        Code::NoSuchHit,
        Code::WrongCount,
        Code::WrongOrder,
        Code::UnpairedStart,
        Code::UnpairedEnd,
    ];
    for finding in failures(checks).filter(|it| FOR_WANT_OF_HITS.contains(&it.code)) {
        finding.gone = Some(reason.to_owned());
    }
}

/// Turns the failures that [`blame_gone_marker`] marked into warnings. This way a rule needs no
/// `xfail` of its own if its marker has one.
pub(crate) fn excuse_gone_markers(checks: &mut [Check]) {
    let mut has_excused = false;
    for finding in failures(checks) {
        if let Some(reason) = finding.gone.take() {
            excuse(finding, &reason);
            has_excused = true;
        }
    }
    if has_excused {
        excuse_consequences(checks);
    }
}
