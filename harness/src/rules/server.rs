//! Checks that a scenario's server became ready, and that it ended as expected.

use nix::sys::signal::Signal;
use sdt_tracer::Status;

use crate::contract::{Markers, Ready, Scenario, Server};
use crate::report::{Check, Code, Finding};
use crate::sandbox::{Observed, ServerRun};

fn with_output(finding: Finding, run: &ServerRun) -> Finding {
    finding
        .whole_evidence(run.stdout.labelled_excerpt("server stdout"))
        .whole_evidence(run.stderr.labelled_excerpt("server stderr"))
}

pub(crate) fn not_ready(scenario: &Scenario, run: &Observed, rules: &Markers) -> Option<Finding> {
    let (server, run) = scenario.server.as_ref().zip(run.server.as_ref())?;
    if run.ready.is_some() {
        return None;
    }
    let awaited = match &server.ready.value {
        Ready::Path(path) => format!("the path `{path}`"),
        Ready::Port(port) => format!("a listener on TCP port {port}"),
        Ready::Stdout(pattern) => format!("/{pattern}/ on standard output"),
        Ready::Stderr(pattern) => format!("/{pattern}/ on standard error"),
        Ready::Marker(marker) => format!("a hit of {}", rules[*marker].name),
    };
    let limit = humantime::format_duration(server.timeout);
    let (message, help) = match run.status {
        Some(status) => {
            (format!("the server {status} before it was ready"), "it must stay in the foreground")
        }
        None => (
            format!("the server was not ready after {limit}"),
            "it was killed; check `ready`, and that the server flushes what it writes",
        ),
    };
    let finding = Finding::new(Code::NotReady, message).at(&server.ready.span);
    Some(with_output(finding.compare(awaited, "none").help(help), run))
}

/// Checks how a server ended. Call this only if the server became ready.
pub(crate) fn check_end(server: &Server, run: &ServerRun) -> Check {
    let stop = Signal::try_from(server.stop).map_or("its signal", Signal::as_str);
    // Also accept 128 plus the signal's number, which is how a shell or the JVM reports it.
    let by_signal = [Status::Killed(server.stop), Status::Exited(128 + server.stop)];
    let is_expected = |status: Status| match &server.exit {
        Some(exit) => status == exit.value,
        None => status == Status::Exited(0) || (run.was_signalled && by_signal.contains(&status)),
    };
    let finding = match run.status {
        Some(status) if is_expected(status) => None,
        Some(status) => {
            let when = if run.was_signalled { "after" } else { "before" };
            let wanted = server.exit.as_ref().map_or(Status::Exited(0), |exit| exit.value);
            let finding =
                Finding::new(Code::WrongExit, format!("the server {status}, {when} {stop}"));
            Some(finding.compare(format!("it {wanted}"), format!("it {status}")))
        }
        None => {
            let limit = humantime::format_duration(server.timeout);
            let message = format!("the server was still running {limit} after {stop}");
            Some(
                Finding::new(Code::Timeout, message)
                    .help("it was killed; `stop` names another signal"),
            )
        }
    };
    let span = server.exit.as_ref().map_or(&server.span, |exit| &exit.span);
    Check::new("the server ends as expected", finding.map(|it| with_output(it.at(span), run)))
}
