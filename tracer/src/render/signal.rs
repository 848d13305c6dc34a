//! Formats signal deliveries and killed processes for the `trace` command.

use nix::sys::signal::Signal;
use serde_json::{Value as Json, json};

use crate::event::{Context, Event, What};

fn name(number: i32) -> String {
    Signal::try_from(number)
        .map_or_else(|_| format!("signal {number}"), |it| it.as_str().to_owned())
}

/// The name of an `si_code`. For a positive code other than `SI_KERNEL`, it depends on the signal.
fn code_name(number: i32, code: i32) -> String {
    const GENERAL: [&str; 7] =
        ["SI_USER", "SI_QUEUE", "SI_TIMER", "SI_MESGQ", "SI_ASYNCIO", "SI_SIGIO", "SI_TKILL"];
    let own: &[&str] = match number {
        libc::SIGSEGV => &["SEGV_MAPERR", "SEGV_ACCERR"],
        libc::SIGBUS => &["BUS_ADRALN", "BUS_ADRERR", "BUS_OBJERR"],
        libc::SIGFPE => &["FPE_INTDIV", "FPE_INTOVF", "FPE_FLTDIV"],
        libc::SIGILL => &["ILL_ILLOPC", "ILL_ILLOPN"],
        libc::SIGCHLD => &[
            "CLD_EXITED",
            "CLD_KILLED",
            "CLD_DUMPED",
            "CLD_TRAPPED",
            "CLD_STOPPED",
            "CLD_CONTINUED",
        ],
        _ => &[],
    };
    let known = match code {
        libc::SI_KERNEL => Some(&"SI_KERNEL"),
        ..=0 => GENERAL.get(code.unsigned_abs() as usize),
        _ => own.get(code as usize - 1),
    };
    known.map_or_else(|| code.to_string(), |name| (*name).to_owned())
}

/// Formats a signal or a process's death. Returns `None` for any other event.
pub(crate) fn text(what: &What) -> Option<String> {
    Some(match *what {
        What::Signal { number, code } => {
            format!("--- {} ({}) ---", name(number), code_name(number, code))
        }
        What::Killed(Some(number)) => format!("+++ killed by {} +++", name(number)),
        What::Killed(None) => "+++ killed by a signal; perf is not told which +++".to_owned(),
        _ => return None,
    })
}

/// Formats a signal delivery or a killed process for JSON Lines. `None` for any other event.
pub(crate) fn json(cx: &Context, event: &Event) -> Option<Json> {
    let mut line = match event.what {
        What::Signal { number, code } => {
            json!({ "time": event.time, "signal": name(number), "code": code_name(number, code) })
        }
        What::Killed(number) => {
            json!({ "time": event.time, "killed": true, "signal": number.map(name) })
        }
        _ => return None,
    };
    line["pid"] = json!(event.pid);
    line["tid"] = json!(event.tid);
    line["comm"] = json!(cx.comm(event.tid));
    Some(line)
}
