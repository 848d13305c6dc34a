//! Bounds the time for which the agent could not have answered a stop.
//!
//! `schedstat` alone is no bound. It leaves out a write that blocks, and the wait of a thread that
//! is preempted on its way to sleep, as the agent can be inside `waitpid`.

use nix::sys::resource::{UsageWho, getrusage};

use crate::units::Nanos;

pub(super) struct Absence {
    total: Nanos,
    counted_until: Nanos,
}

fn preemptions() -> Option<libc::c_long> {
    getrusage(UsageWho::RUSAGE_THREAD).ok().map(|usage| usage.involuntary_context_switches())
}

impl Absence {
    pub(super) fn new() -> Self {
        Self { total: Nanos(0), counted_until: Nanos::now() }
    }

    /// Calls `wait`, which sleeps until a stop. The time since the last wait counts as absence,
    /// and so does all of this wait if the agent was preempted in it.
    pub(super) fn wait<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        let before = preemptions();
        let called = Nanos::now();
        let result = wait();
        let returned = Nanos::now();
        let was_ready = before.is_some() && preemptions() == before;
        let absent_until = if was_ready { called } else { returned };
        self.total = self.total.plus(absent_until.since(self.counted_until));
        self.counted_until = returned;
        result
    }

    /// The absence since the previous call. The time from the last wait to `now` is left out,
    /// because it is reported as the length of a stop.
    pub(super) fn take(&mut self, now: Nanos) -> Nanos {
        self.counted_until = now;
        std::mem::take(&mut self.total)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::thread;
    use std::time::Duration;

    use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
    use nix::unistd::Pid;

    use super::*;

    const PAUSE: Duration = Duration::from_millis(5);

    #[test]
    fn the_time_between_waits_counts_once() {
        let mut absence = Absence::new();
        thread::sleep(PAUSE);
        absence.wait(|| ());
        assert!(absence.take(Nanos::now()) >= Nanos(5_000_000));
        assert_eq!(absence.take(Nanos::now()), Nanos(0));
    }

    #[test]
    fn all_of_a_preempted_wait_counts() {
        // The rival thread inherits this one CPU.
        let mut cpu = CpuSet::new();
        cpu.set(sched_getcpu().unwrap()).unwrap();
        sched_setaffinity(Pid::from_raw(0), &cpu).unwrap();
        let is_over = AtomicBool::new(false);
        let mut absence = Absence::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    std::hint::spin_loop();
                }
            });
            absence.take(Nanos::now());
            let waited = absence.wait(|| {
                let (start, before) = (Nanos::now(), preemptions());
                thread::sleep(PAUSE);
                while preemptions() == before {}
                Nanos::now().since(start)
            });
            is_over.store(true, Ordering::Relaxed);
            assert!(absence.take(Nanos::now()) >= waited);
        });
    }
}
