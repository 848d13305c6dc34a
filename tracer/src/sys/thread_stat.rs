//! What `/proc` says about one thread.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::descriptors;
use super::procfs::status;

pub(crate) struct Stat<'a> {
    pub(crate) comm: &'a [u8],
    /// `ignored` and `caught` are masks of signals 1 to 31, in which bit 0 is signal 1.
    pub(crate) ignored: u64,
    pub(crate) caught: u64,
    pub(crate) cpu: u32,
}

/// A thread's `stat` file. It is read at every hit, so it is kept open if descriptors allow.
pub(crate) struct StatFile {
    tid: u32,
    file: Option<File>,
}

impl StatFile {
    pub(crate) fn new(tid: u32) -> Self {
        Self { tid, file: None }
    }

    pub(crate) fn read<'a>(&mut self, buffer: &'a mut [u8; 1024]) -> Option<Stat<'a>> {
        let length = match &self.file {
            Some(file) => file.read_at(buffer, 0),
            None => {
                let file = File::open(format!("/proc/{0}/task/{0}/stat", self.tid)).ok()?;
                let length = file.read_at(buffer, 0);
                self.file = Some(file).filter(descriptors::can_keep);
                length
            }
        };
        let length = length.ok()?;
        let line = &buffer[..length];
        // The name may contain `)`, so find the last one within the name's 15-byte limit.
        let open = line.iter().position(|&byte| byte == b'(')?;
        let close = line[..length.min(open + 17)].iter().rposition(|&byte| byte == b')')?;
        // In proc(5), sigignore is field 33, sigcatch 34 and processor 39. `fields` starts at 3.
        let mut fields = str::from_utf8(line.get(close + 2..)?).ok()?.split(' ');
        let ignored = fields.nth(33 - 3)?.parse().ok()?;
        let caught = fields.next()?.parse().ok()?;
        let cpu = fields.nth(39 - 35)?.parse().ok()?;
        Some(Stat { comm: line.get(open + 1..close)?, ignored, caught, cpu })
    }
}

/// The calling thread's id as `/proc` shows it. It differs from `gettid` if `/proc` belongs to
/// another PID namespace.
pub(crate) fn own_id() -> Option<u32> {
    std::fs::read_link("/proc/thread-self").ok()?.file_name()?.to_str()?.parse().ok()
}

pub(crate) fn is_dead(tid: u32) -> bool {
    let [state] = status(tid, ["State:"]);
    state.is_none_or(|state| state.starts_with(['Z', 'X']))
}

pub(crate) fn is_runnable(tid: u32) -> bool {
    let [state] = status(tid, ["State:"]);
    state.is_some_and(|state| state.starts_with('R'))
}

/// Whether the thread is running, or is blocked outside a system call, such as in a page fault.
pub(crate) fn may_be_in_user_code(tid: u32) -> bool {
    let call = || std::fs::read(format!("/proc/{tid}/syscall"));
    is_runnable(tid)
        || (!is_dead(tid)
            && call().is_ok_and(|it| it.starts_with(b"-1") || it.starts_with(b"running")))
}

/// Whether the thread's process has a handler for `signal`. Returns false for signal 0.
pub(crate) fn catches(tid: u32, signal: i32) -> bool {
    is_in_mask(tid, "SigCgt:", signal)
}

/// Whether the thread's process ignores `signal`, through SIG_IGN or by default.
pub(crate) fn ignores(tid: u32, signal: i32) -> bool {
    let is_harmless = matches!(signal, libc::SIGCHLD | libc::SIGURG | libc::SIGWINCH);
    is_in_mask(tid, "SigIgn:", signal) || (is_harmless && !catches(tid, signal))
}

/// Whether `signal` is pending for this thread alone. It works even if the thread is not stopped.
pub(crate) fn has_pending(tid: u32, signal: i32) -> bool {
    is_in_mask(tid, "SigPnd:", signal)
}

fn is_in_mask(tid: u32, key: &str, signal: i32) -> bool {
    let mask = || u64::from_str_radix(status(tid, [key])[0].as_ref()?, 16).ok();
    signal > 0 && mask().is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

/// A thread's id in our PID namespace and in each nested namespace. `tid` may appear twice.
pub(crate) fn ids(tid: u32) -> Vec<u32> {
    let [inner] = status(tid, ["NSpid:"]).map(Option::unwrap_or_default);
    inner.split_whitespace().filter_map(|id| id.parse().ok()).chain([tid]).collect()
}

pub(crate) fn tracer(tid: u32) -> Option<u32> {
    let [tracer] = status(tid, ["TracerPid:"]);
    tracer?.parse().ok().filter(|&pid| pid != 0)
}
