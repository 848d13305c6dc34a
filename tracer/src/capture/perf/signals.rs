//! Signals and deaths, from the tracepoint `signal:signal_deliver`.
//!
//! A SIGKILL here needs interpreting. The kernel turns any fatal signal that dumps no core into
//! SIGKILL, and also sends it to the other threads of a process that exits or calls `exec`.

use foldhash::HashMap;

use super::tracefs::{Tracefs, Tracepoint};
use crate::arch::syscall::COMPAT_EXIT_GROUP;
use crate::error::Result;
use crate::event::{Event, Stream, Value, What, could_be_ours};
use crate::read::perfdata::{Column, Format};
use crate::sys::ptrace::is_job_control;

/// The signals whose default action is to ignore them.
const IGNORED: [i32; 3] = [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH];

/// The system calls that kill a process's other threads. The last is the 32-bit `exit_group`.
const ENDS_THREADS: [i64; 4] =
    [libc::SYS_execve, libc::SYS_execveat, libc::SYS_exit_group, COMPAT_EXIT_GROUP];

/// Why the threads of a process are about to get SIGKILL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    /// The thread with this id is in one of the [`ENDS_THREADS`] system calls.
    Call(u32),
    /// One of the process's threads received this fatal signal, and is dumping core.
    Signal(i32),
}

pub(super) fn tracepoint(tracefs: &Tracefs, stream: &mut Stream<'_>) -> Option<Tracepoint> {
    let found = tracefs.tracepoint("signal:signal_deliver").ok();
    if found.is_none() {
        stream.quality().note(
            "this kernel has no tracepoint for signals, so none is shown, nor a descendant's crash",
        );
    }
    found
}

pub(super) struct Signals {
    /// The tracepoint fields that hold the signal number, the `si_code` and the handler.
    columns: [Option<Column>; 3],
    /// For each process id, the cause to assume if the process gets SIGKILL.
    causes: HashMap<u32, Cause>,
    /// Whether to emit every signal. If not, we emit only fatal ones that pass [`could_be_ours`].
    wants_all: bool,
}

impl Signals {
    pub(super) fn new(format: &Format, wants_all: bool) -> Self {
        let column = |name: &str| format.columns.iter().find(|it| it.field.name == name).cloned();
        let columns = ["sig", "code", "sa_handler"].map(column);
        Self { columns, causes: HashMap::default(), wants_all }
    }

    /// Records whether this system call entry will kill the process's other threads.
    #[inline]
    pub(super) fn call(&mut self, entry: &Event) {
        if matches!(entry.args.get(0), Value::Signed(id) if ENDS_THREADS.contains(&id)) {
            self.causes.insert(entry.pid, Cause::Call(entry.tid));
        } else if self.causes.get(&entry.pid) == Some(&Cause::Call(entry.tid)) {
            // The thread is making another call, so its `exec` must have failed.
            self.causes.remove(&entry.pid);
        }
    }

    /// Forgets why a process was about to get SIGKILL, once it calls `exec` or its id is reused.
    pub(super) fn other(&mut self, event: &Event) {
        let is_new_process = matches!(event.what, What::Fork { .. }) && event.pid == event.tid;
        if is_new_process || matches!(event.what, What::Exec(_)) {
            self.causes.remove(&event.pid);
        }
    }

    /// Emits the signal or death for a `signal_deliver` sample. `sample` gives the thread and time.
    pub(super) fn deliver(
        &mut self,
        sample: &Event,
        raw: &[u8],
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let [number, code, handler] =
            self.columns.each_ref().map(|it| it.as_ref()?.value(raw).bits());
        let number = number.unwrap_or(0) as i32;
        let event = &mut Event {
            cpu: sample.cpu,
            ..Event::new(sample.time, sample.pid, sample.tid, What::Exit)
        };
        if !self.wants_all {
            event.what = What::Killed(Some(number));
            let is_crash = could_be_ours(number) && handler == Some(libc::SIG_DFL as u64);
            return if is_crash { stream.emit(event) } else { Ok(()) };
        }
        let fatal = match self.causes.get(&event.pid) {
            _ if number != libc::SIGKILL => {
                event.what = What::Signal { number, code: code.unwrap_or(0) as i32 };
                stream.emit(event)?;
                let is_harmless = IGNORED.contains(&number) || is_job_control(number);
                if handler != Some(libc::SIG_DFL as u64) || is_harmless {
                    return Ok(());
                }
                self.causes.insert(event.pid, Cause::Signal(number));
                Some(number)
            }
            Some(&Cause::Call(caller)) if caller != event.tid => return Ok(()),
            Some(&Cause::Signal(signal)) => Some(signal),
            _ => None,
        };
        event.what = What::Killed(fatal);
        stream.emit(event)
    }
}
