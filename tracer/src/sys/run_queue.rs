//! How long a thread waits for a processor after it is woken.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::descriptors;
use crate::units::Nanos;

/// The minimum time between reads of `schedstat`. It limits the cost for a thread that stops often.
const INTERVAL: Nanos = Nanos(1_000_000);
/// An idle machine's wait in nanoseconds. The measured cost of a stop already includes it.
const ORDINARY_WAIT: u64 = 10_000;

/// Shares out the waits that `schedstat` shows among the wake-ups that caused them.
///
/// A span is never charged more than its length. So if the wake-up at each read took the waits of
/// the whole interval, most of them would be lost. Each wake-up is charged the usual wait instead,
/// and the one at the read takes the rest.
#[derive(Default)]
struct Waits {
    /// The number of wake-ups since the last read, and the sum of their charges.
    wakeups: u64,
    charged: u64,
    /// The mean wait in each of the last two intervals.
    means: [u64; 2],
}

impl Waits {
    /// Charges a wake-up that comes `elapsed` after the last read.
    fn between_reads(&mut self, elapsed: Nanos) -> Nanos {
        // Take the lower mean, so that one long wait does not pass for the usual one.
        let usual = self.means[0].min(self.means[1]);
        let charge = usual.min(elapsed.0.saturating_sub(self.charged));
        self.wakeups += 1;
        self.charged += charge;
        Nanos(charge)
    }

    /// Charges the last wake-up of an interval, in which `runs` time slices `waited` in all.
    fn at_read(&mut self, waited: u64, runs: u64) -> Nanos {
        let wakeups = self.wakeups + 1;
        let mean = (waited / runs.max(wakeups)).saturating_sub(ORDINARY_WAIT);
        let rest = (mean * wakeups).saturating_sub(self.charged);
        *self = Self { wakeups: 0, charged: 0, means: [self.means[1], mean] };
        Nanos(rest)
    }
}

/// Tracks how long a thread waits on the run queue, by reading `/proc/TID/schedstat`.
pub(crate) struct RunQueue {
    tid: u32,
    file: Option<File>,
    read_at: Nanos,
    /// The thread's total wait in nanoseconds and its number of time slices, as of the last read.
    waited: u64,
    runs: u64,
    waits: Waits,
    /// The value of `waited` at the last call to [`Self::take_wait`].
    taken: u64,
}

impl RunQueue {
    pub(crate) fn new(tid: u32) -> Self {
        let waits = Waits::default();
        Self { tid, file: None, read_at: Nanos(0), waited: 0, runs: 0, waits, taken: 0 }
    }

    /// Estimates the wait of a wake-up that tracing caused. The kernel reports no single waits.
    pub(crate) fn on_wakeup(&mut self, now: Nanos) -> Nanos {
        let elapsed = now.since(self.read_at);
        if elapsed < INTERVAL {
            return self.waits.between_reads(elapsed);
        }
        self.read_at = now;
        let Some([waited, runs]) = self.read() else { return Nanos(0) };
        let new_wait = waited.saturating_sub(std::mem::replace(&mut self.waited, waited));
        let new_runs = runs.saturating_sub(std::mem::replace(&mut self.runs, runs));
        self.waits.at_read(new_wait, new_runs)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The charges of four wake-ups in one interval. Together they waited `extra` nanoseconds
    /// longer than on an idle machine.
    fn interval(waits: &mut Waits, extra: u64) -> [u64; 4] {
        let [a, b, c] = [250_000, 500_000, 750_000].map(|at| waits.between_reads(Nanos(at)).0);
        [a, b, c, waits.at_read(4 * ORDINARY_WAIT + extra, 4).0]
    }

    #[test]
    fn a_steady_wait_is_charged_to_every_wakeup() {
        let mut waits = Waits::default();
        assert_eq!(interval(&mut waits, 120_000), [0, 0, 0, 120_000]);
        assert_eq!(interval(&mut waits, 120_000), [0, 0, 0, 120_000]);
        assert_eq!(interval(&mut waits, 120_000), [30_000; 4]);
    }

    #[test]
    fn one_long_wait_is_charged_once() {
        let mut waits = Waits::default();
        assert_eq!(interval(&mut waits, 0), [0; 4]);
        assert_eq!(interval(&mut waits, 8_000_000), [0, 0, 0, 8_000_000]);
        assert_eq!(interval(&mut waits, 0), [0; 4]);
    }

    #[test]
    fn wakeups_are_charged_no_more_than_the_time_that_has_passed() {
        let mut waits = Waits::default();
        interval(&mut waits, 8_000_000);
        interval(&mut waits, 8_000_000);
        assert_eq!(interval(&mut waits, 0), [250_000, 250_000, 250_000, 0]);
    }
}
