//! Checks the program's exit status and output, and that tracing does not change them.

use sdt_tracer::Value;
use sdt_tracer::internal::quoted;

use super::server;
use crate::contract::{At, Matcher, Scenario, Span};
use crate::facts::brief;
use crate::report::{Blocker, Check, Code, Finding};
use crate::sandbox::{Observed, Output};

/// How the command ended, such as `exited with status 3`.
pub(crate) fn ending(run: &Observed) -> String {
    run.status().map_or("ran out of time".to_owned(), |status| status.to_string())
}

pub(crate) fn with_output(finding: Finding, run: &Observed) -> Finding {
    finding
        .whole_evidence(run.stdout.labelled_excerpt("stdout"))
        .whole_evidence(run.stderr.labelled_excerpt("stderr"))
}

pub(crate) fn skipped(scenario: &Scenario, run: &Observed) -> Option<Finding> {
    let skip = scenario.skip_exit.as_ref()?;
    let unready = run.server.as_ref().filter(|server| server.ready.is_none());
    let status = unready.map_or(run.status(), |server| server.status);
    let finding = Finding::new(Code::SkipExit, format!("it was skipped, since it {}", skip.value));
    (status == Some(skip.value)).then(|| finding.at(&skip.span).whole_evidence(run.excerpts()))
}

pub(crate) fn check(scenario: &Scenario, run: &Observed) -> Vec<Check> {
    let mut checks = check_run(scenario, run);
    if let Some(wanted) = &scenario.stdout {
        checks.insert(1, Check::new("the output is as expected", stdout(wanted, &run.stdout)));
    }
    checks
}

/// Checks how the command and server ended, and that the run was isolated and lost no events.
pub(crate) fn check_run(scenario: &Scenario, run: &Observed) -> Vec<Check> {
    let mut checks = vec![Check::new("the command ends as expected", exit(scenario, run))];
    if let Some((server, run)) = scenario.server.as_ref().zip(run.server.as_ref()) {
        checks.push(server::check_end(server, run));
    }
    if let Some(why) = &run.unisolated {
        let finding = Finding::new(Code::NoNamespaces, format!("it ran without namespaces: {why}"))
            .help(
                "it shared the network, and process ids will not repeat; allow user namespaces, or \
             give the container CAP_SYS_ADMIN and CAP_NET_ADMIN",
            );
        checks.push(Check::new("the command is isolated", [finding]));
    }
    if !run.gaps.is_empty() {
        let mut finding =
            Finding::new(Code::Incomplete, "events are missing, so no check of hits can pass")
                .evidence(run.gaps.iter().cloned());
        if run.cx.quality().lost > 0 {
            finding = finding.help(
                "arm fewer markers with `trace`, enlarge the buffer with -m, or use --backend ptrace",
            );
        }
        checks.push(Check::new("every event was captured", [finding]));
    }
    checks
}

fn exit(scenario: &Scenario, run: &Observed) -> Option<Finding> {
    let finding = match run.status() {
        Some(status) if status == scenario.exit.value => return None,
        Some(status) => Finding::new(Code::WrongExit, format!("the command {status}"))
            .at(&scenario.exit.span)
            .compare(format!("it {}", scenario.exit.value), format!("it {status}")),
        None => {
            let limit = humantime::format_duration(scenario.timeout.value);
            Finding::new(Code::Timeout, format!("the command was still running after {limit}"))
                .at(&scenario.timeout.span)
                .help(
                    "it was stopped with all its descendants; if it is only slow, raise `timeout`",
                )
        }
    };
    Some(with_output(finding, run))
}

fn stdout(wanted: &At<Matcher>, output: &Output) -> Option<Finding> {
    let value = if output.cut { Value::CutStr(&output.bytes) } else { Value::Str(&output.bytes) };
    (wanted.value.holds(value) != Some(true)).then(|| {
        Finding::new(Code::WrongOutput, "the command's standard output is not as expected")
            .at(&wanted.span)
            .compare(&wanted.value, brief(value))
    })
}

pub(crate) fn same_untraced(span: &Span, traced: &Observed, untraced: &Observed) -> Check {
    let differs = |what: &str, untraced: String, traced: String| {
        Finding::new(Code::DiffersTraced, format!("{what} differs when the command is traced"))
            .at(span)
            .compare(format!("{untraced} (untraced)"), format!("{traced} (traced)"))
            .help("look at the code that runs only while a semaphore is raised")
    };
    let status = (traced.status() != untraced.status()).then(|| {
        differs("the status", format!("it {}", ending(untraced)), format!("it {}", ending(traced)))
    });
    let streams =
        [("output", &untraced.stdout, &traced.stdout), ("error", &untraced.stderr, &traced.stderr)];
    let output = streams.iter().find(|(_, one, other)| one.bytes != other.bytes).map(
        |(name, one, other)| {
            let common =
                one.bytes.iter().zip(&other.bytes).take_while(|(one, other)| one == other).count();
            let before = &one.bytes[..common];
            let start = before.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            let line = |output: &Output| {
                let rest = &output.bytes[start.max(common.saturating_sub(60))..];
                let line = rest.split_inclusive(|&byte| byte == b'\n').next();
                line.map_or("nothing".to_owned(), |line| quoted(&line[..line.len().min(120)]))
            };
            let number = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
            differs(&format!("line {number} of standard {name}"), line(one), line(other))
        },
    );
    let cut = streams.iter().any(|(_, one, other)| one.cut || other.cut);
    Check::new("tracing changes nothing", status.or(output))
        .blocked(cut.then(|| Blocker::Doubt("the output is too long to compare".to_owned())))
}
