//! How long a thread waits for a processor after it is woken.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::descriptors;
use crate::units::Nanos;

/// The minimum time between reads of `schedstat`. It limits the cost for a thread that stops often.
const INTERVAL: Nanos = Nanos(1_000_000);
/// A mean wait under this many nanoseconds is an idle machine's wake-up latency, so we ignore it.
const ORDINARY_WAIT: u64 = 50_000;

/// Tracks how long a thread waits on the run queue, by reading `/proc/TID/schedstat`.
pub(crate) struct RunQueue {
    tid: u32,
    file: Option<File>,
    read_at: Nanos,
    /// The thread's total wait in nanoseconds and its number of time slices, as of the last read.
    waited: u64,
    runs: u64,
    /// The number of calls to [`Self::on_wakeup`] since the last read.
    wakeups: u64,
    /// The value of `waited` at the last call to [`Self::take_wait`].
    taken: u64,
}

impl RunQueue {
    pub(crate) fn new(tid: u32) -> Self {
        Self { tid, file: None, read_at: Nanos(0), waited: 0, runs: 0, wakeups: 0, taken: 0 }
    }

    /// Counts a wake-up caused by tracing. At most once per `INTERVAL`, it returns the estimated
    /// total run queue wait of the wake-ups since the last estimate. Otherwise it returns 0. The
    /// kernel does not report single waits, so the estimate uses the thread's mean wait.
    pub(crate) fn on_wakeup(&mut self, now: Nanos) -> Nanos {
        self.wakeups += 1;
        if now.since(self.read_at) < INTERVAL {
            return Nanos(0);
        }
        self.read_at = now;
        let wakeups = std::mem::take(&mut self.wakeups);
        let Some([waited, runs]) = self.read() else { return Nanos(0) };
        let new_wait = waited.saturating_sub(std::mem::replace(&mut self.waited, waited));
        let new_runs = runs.saturating_sub(std::mem::replace(&mut self.runs, runs));
        let mean = new_wait / new_runs.max(wakeups);
        if mean < ORDINARY_WAIT { Nanos(0) } else { Nanos(mean * wakeups) }
    }

    /// The thread's run queue wait since the previous call, up to [`Self::on_wakeup`]'s last read.
    pub(crate) fn take_wait(&mut self) -> Nanos {
        Nanos(self.waited.saturating_sub(std::mem::replace(&mut self.taken, self.waited)))
    }

    /// Reads the total run queue wait and the number of timeslices from `schedstat`.
    fn read(&mut self) -> Option<[u64; 2]> {
        let path = || format!("/proc/{0}/task/{0}/schedstat", self.tid);
        let file = self.file.take().or_else(|| File::open(path()).ok())?;
        let mut buffer = [0; 64];
        let length = file.read_at(&mut buffer, 0).ok()?;
        // Keep the file open only from the second read on, as most threads stop only once under
        // jump.
        if self.runs > 0 && descriptors::can_keep(&file) {
            self.file = Some(file);
        }
        let mut fields = str::from_utf8(&buffer[..length]).ok()?.split_whitespace().skip(1);
        Some([fields.next()?.parse().ok()?, fields.next()?.parse().ok()?])
    }
}
