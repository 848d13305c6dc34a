//! Marks a run incomplete if a traced process died of a signal that a bad probe could cause.
//!
//! We cannot tell whether the program or our probe was at fault, so we report every such crash.

use super::{Context, Status, Topic, could_be_ours};

const MAX_NAMES: usize = 5;

/// Records a crash, if tracing could have caused `signal` and it is the first crash by that signal.
pub(crate) fn add_crash(cx: &mut Context, signal: i32, pid: Option<u32>) {
    if could_be_ours(signal) {
        cx.crashes.entry(signal).or_insert_with(|| pid.into_iter().collect());
    }
}

/// Reports a gap if any process crashed in a live run. `has_hooks` is true under `--instrument`.
pub(crate) fn report_crashes(cx: &mut Context, has_hooks: bool) {
    let mut deaths: Vec<String> = Vec::new();
    for (&signal, pids) in &cx.crashes {
        let Some(&pid) = pids.first() else {
            deaths.push(format!("a descendant {}", Status::Killed(signal)));
            continue;
        };
        let name = cx.comm(pid).map(|comm| format!(" ({comm})")).unwrap_or_default();
        let others = match pids.len() - 1 {
            0 => String::new(),
            more => format!(", as were {more} more"),
        };
        deaths.push(format!("process {pid}{name} {}{others}", Status::Killed(signal)));
    }
    // Our hooks do not load in a statically linked shell, so they miss its child's crash. In that
    // case, take the shell's exit code 128 + N to mean signal N.
    let trusts_shell = has_hooks && cx.crashes.is_empty();
    if let Some(status) = cx.quality.status
        && (trusts_shell || matches!(status, Status::Killed(_)))
        && signal_of(status).is_some_and(|it| could_be_ours(it) && !cx.crashes.contains_key(&it))
    {
        deaths.push(format!("the command {status}"));
    }
    if deaths.is_empty() {
        return;
    }
    let text = format!(
        "{}, with {} armed; to tell whether tracing was the cause, run it untraced: if it lives \
         then, try fewer probes or another --backend",
        deaths.join(", and "),
        probes(cx, has_hooks)
    );
    cx.quality.gap(Topic::Crash.says(text));
}

/// Copies the crashes from `source` to `cx`, except for signals that `cx` already has.
#[cfg(traceable)]
pub(crate) fn copy_crashes(cx: &mut Context, source: &Context) {
    for (&signal, pids) in &source.crashes {
        cx.crashes.entry(signal).or_insert_with(|| pids.clone());
    }
}

fn probes(cx: &Context, has_hooks: bool) -> String {
    let hooks = has_hooks.then_some("the hooks of --instrument");
    let names: Vec<&str> = hooks.into_iter().chain(cx.names()).collect();
    match names.split_at_checked(MAX_NAMES) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ if names.is_empty() => "nothing yet".to_owned(),
        _ => names.join(", "),
    }
}

/// The fatal signal in `status`. An exit code of 128 + N counts as signal N, as in a shell.
fn signal_of(status: Status) -> Option<i32> {
    match status {
        Status::Killed(signal) => Some(signal),
        Status::Exited(code) => (code > 128).then_some(code - 128),
    }
}

/// Turns the gap about crashes into a note if `judged` covers the signal of every crash. `judged`
/// lists the exit statuses that the caller checks itself, so those crashes will not go unnoticed.
pub fn excuse_crashes(cx: &mut Context, judged: &[Status]) {
    let is_judged = |signal: &i32| judged.iter().any(|&it| signal_of(it) == Some(*signal));
    if cx.crashes.keys().all(is_judged) {
        cx.quality.demote(Topic::Crash);
    }
}
