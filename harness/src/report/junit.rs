//! Writes JUnit XML for CI servers, with a test suite per section and a test case per check.

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use sdt_tracer::internal::safe;
use sdt_tracer::{Error, Result};

use super::{Check, Report, Section, Verdict, text};

pub(crate) fn render(reports: &[Report]) -> Result<String> {
    let mut junit = quick_junit::Report::new("sdt-check");
    for report in reports {
        junit.add_test_suites(report.sections.iter().map(|section| suite(section, report)));
    }
    junit.to_string().map_err(Error::new)
}

fn suite(section: &Section, report: &Report) -> TestSuite {
    let name = safe(&format!("{}: {}", report.subject(), section.name)).into_owned();
    let mut suite = TestSuite::new(&name);
    for check in &section.checks {
        let mut case = case(check, section, report);
        case.set_classname(&name);
        suite.add_test_case(case);
    }
    if let Some(run) = &section.run {
        suite.set_time(run.elapsed);
        suite.add_property(("backend", run.backend.as_deref().unwrap_or("none")));
    }
    let of_run = section.run.iter().flat_map(|run| &run.notes);
    let is_first = std::ptr::eq(section, &report.sections[0]);
    let of_report = if is_first { &report.notes[..] } else { &[] };
    let notes = of_run.chain(of_report).map(|note| format!("note: {note}"));
    let lines = notes.chain(section.run.iter().flat_map(text::output_lines));
    let notes: String = lines.map(|line| format!("{}\n", safe(&line))).collect();
    if !notes.is_empty() {
        suite.set_system_out(notes);
    }
    suite
}

fn case(check: &Check, section: &Section, report: &Report) -> TestCase {
    let verdict = check.verdict();
    let mut status = match verdict {
        Verdict::Passed | Verdict::Warning => TestCaseStatus::success(),
        Verdict::Skipped => TestCaseStatus::skipped(),
        Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
        Verdict::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    let details: String = (check.findings.iter())
        .map(|finding| text::finding(finding, section, report.source.as_ref(), false))
        .collect();
    match check.findings.iter().find(|finding| finding.verdict == verdict) {
        Some(worst) => status
            .set_type(worst.code.name())
            .set_message(safe(&worst.message))
            .set_description(&details),
        None => status.set_message(
            safe(&check.blocked.as_ref().map(ToString::to_string).unwrap_or_default()).into_owned(),
        ),
    };
    let mut case = TestCase::new(safe(&check.name), status);
    if verdict <= Verdict::Warning && !details.is_empty() {
        case.set_system_out(details);
    }
    case
}
