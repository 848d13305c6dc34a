//! How much CPU time this process may spend on tracing, if `RLIMIT_CPU` is set.

use std::time::Duration;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::time::ClockId;

/// The most CPU time to reserve below the limit, for detaching from the target and for reporting.
const MAX_RESERVE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(crate) struct CpuLimit(Duration);

impl CpuLimit {
    /// The limit at which the kernel sends SIGXCPU, which kills a process that does not block it.
    pub(crate) fn soft() -> Option<Self> {
        Self::from_seconds(getrlimit(Resource::RLIMIT_CPU).ok()?.0)
    }

    /// The limit at which the kernel sends SIGKILL.
    pub(crate) fn hard() -> Option<Self> {
        Self::from_seconds(getrlimit(Resource::RLIMIT_CPU).ok()?.1)
    }

    fn from_seconds(seconds: u64) -> Option<Self> {
        (seconds != RLIM_INFINITY).then(|| Self(Duration::from_secs(seconds)))
    }

    pub(crate) fn is_near(self) -> bool {
        let Ok(used) = ClockId::CLOCK_PROCESS_CPUTIME_ID.now() else { return false };
        Duration::from(used) >= self.0 - (self.0 / 2).min(MAX_RESERVE)
    }
}
