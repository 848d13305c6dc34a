//! `xfail`: a failure that is known is a warning, and its absence a failure.

use crate::contract::At;
use crate::report::{Check, Code, Finding, Verdict};

/// `checks` are all those of the marker, rule or scenario that `what` names.
pub(crate) fn apply(xfail: Option<&At<String>>, what: &str, mut checks: Vec<Check>) -> Vec<Check> {
    let Some(reason) = xfail else { return checks };
    match checks.iter().map(Check::verdict).max() {
        Some(Verdict::Failed) => {}
        // It was not judged, so it has neither failed nor passed.
        Some(Verdict::Inconclusive | Verdict::Skipped) => return checks,
        _ => {
            let finding = Finding::new(Code::UnexpectedPass, format!("{what} no longer fails"))
                .at(&reason.span)
                .compare(format!("a failure: {}", reason.value), "none")
                .help("remove `xfail`");
            checks.push(Check::new(format!("{what} fails as known"), [finding]));
            return checks;
        }
    }
    for check in &mut checks {
        for finding in check.findings.iter_mut().filter(|it| it.verdict == Verdict::Failed) {
            finding.message = format!("{} ({})", finding.message, finding.code.name());
            finding.help = Some(format!("it is known: {}", reason.value));
            finding.code = Code::KnownFailure;
            finding.verdict = finding.code.verdict();
        }
        // What the failure kept from being judged is a part of it.
        if let Some(why) = check.blocked.take().filter(|_| check.findings.is_empty()) {
            let message = format!("`{}` was not judged: {why}", check.name);
            check.findings.push(Finding::new(Code::KnownFailure, message));
        }
    }
    checks
}
