//! The traced command or process: when it starts, when tracing is over, and how it is ended.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nix::poll::PollTimeout;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::watchdog::{Stopper, Watchdog};
use crate::error::Result;
use crate::event::{Quality, Status, Stream};
use crate::sys::launch::Launch;
use crate::sys::subreaper::{Report, Subreaper};
use crate::sys::{helper, procfs};
use crate::text;
use crate::units::Nanos;

/// How long we wait for processes to exit before sending SIGTERM, and again before SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub(super) struct Limits {
    pub(super) duration: Option<Duration>,
    pub(super) stop: Option<Arc<AtomicBool>>,
}

impl Limits {
    fn is_stop_requested(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.load(Ordering::Relaxed))
    }
}

fn has_passed(deadline: &OnceLock<Instant>) -> bool {
    deadline.get().is_some_and(|&deadline| Instant::now() >= deadline)
}

/// The traced command or process. A back end attaches to [`Self::pid`], calls [`Self::release`],
/// and then forwards events, polling [`Self::is_over`] at least every 50 ms. Dropping this kills a
/// command that we started, with its descendants, and leaves an attached process alone.
#[derive(Default)]
pub(crate) struct Target {
    pid: u32,
    /// The watchdog must be dropped before `subreaper`, so that it never signals a reused pid.
    watchdog: Option<Watchdog>,
    /// The callback that disarms the back end. It is moved into the watchdog when that starts.
    disarm: Option<Stopper>,
    /// The process that is a launched command's parent. It is `None` if we attached to the target.
    subreaper: Option<Subreaper>,
    limits: Limits,
    deadline: Arc<OnceLock<Instant>>,
    /// The next signal to send to the processes that still run, and when to send it.
    next_signal: Option<(Instant, Signal)>,
    status: Option<Status>,
    stopped: bool,
    leftovers: usize,
    cut_off_at: Option<Nanos>,
    all_gone: bool,
    pub(super) crashed_orphans: Vec<(u32, i32)>,
}

impl Target {
    /// Starts the command's process, which waits before `exec` until it is released.
    pub(super) fn launch(launch: Launch, limits: Limits) -> Result<Self> {
        let subreaper = Subreaper::spawn(launch)?;
        let mut target = Self::attach(subreaper.command, limits);
        target.subreaper = Some(subreaper);
        Ok(target)
    }

    pub(super) fn attach(pid: u32, limits: Limits) -> Self {
        let mut target = Self::default();
        target.pid = pid;
        target.limits = limits;
        target
    }

    pub(super) fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether we started the target. If so, the target runs our code until its first `exec`.
    pub(super) fn is_launched(&self) -> bool {
        self.subreaper.is_some()
    }

    /// Whether a limit ended tracing while the target still ran.
    pub(super) fn was_stopped(&self) -> bool {
        self.stopped
    }

    /// Sets the callback by which the watchdog thread disarms the target, if a limit is reached
    /// while the sink is blocked. Call it before [`Self::release`].
    pub(super) fn disarm_with(&mut self, disarm: Stopper) {
        self.disarm = Some(disarm);
    }

    /// Whether the watchdog has fired, and so has disarmed the back end.
    pub(super) fn was_disarmed_early(&self) -> bool {
        self.watchdog.as_ref().is_some_and(Watchdog::has_fired)
    }

    /// Tells the watchdog that the back end is disarmed, and so no longer needs to be stopped.
    pub(super) fn disarmed(&mut self) {
        if let Some(watchdog) = &self.watchdog {
            watchdog.keep_stoppers(usize::from(self.is_launched()));
        }
    }

    /// Tells the sink that arming is done, starts the time limit, and lets the command `exec`.
    pub(super) fn release(&mut self, stream: &mut Stream<'_>) -> Result<()> {
        if self.limits.duration.is_some() || self.limits.stop.is_some() {
            self.watchdog = Some(self.start_watchdog()?);
        }
        stream.ready()?;
        if let Some(deadline) = self.limits.duration.and_then(|it| Instant::now().checked_add(it)) {
            self.deadline.get_or_init(|| deadline);
        }
        self.subreaper.as_mut().map_or(Ok(()), Subreaper::open_gate)
    }

    fn start_watchdog(&mut self) -> Result<Watchdog> {
        let mut stoppers: Vec<Stopper> = Vec::new();
        if let Some(root) = self.subreaper.as_ref().map(|subreaper| subreaper.pid) {
            stoppers.push(Box::new(move |signal| {
                signal_all(root, signal);
            }));
        }
        stoppers.extend(self.disarm.take());
        let limits = self.limits.clone();
        let deadline = Arc::clone(&self.deadline);
        Watchdog::start(stoppers, move || limits.is_stop_requested() || has_passed(&deadline))
    }

    /// Returns a descriptor that is readable when a launched command or its last descendant ends.
    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.subreaper.as_ref().map(Subreaper::fd)
    }

    /// Checks, without blocking, whether tracing is over. A launched command is over when all its
    /// processes are gone, and this call signals any that remain after it exits or a limit is
    /// reached. For an attached process only the limits count: the back end must detect its exit.
    pub(super) fn is_over(&mut self) -> Result<bool> {
        let now = Instant::now();
        let requested = self.limits.is_stop_requested();
        let expired = has_passed(&self.deadline);
        if let Some(watchdog) = &self.watchdog {
            watchdog.feed();
        }
        let Some(subreaper) = &mut self.subreaper else {
            self.stopped |= requested || expired;
            return Ok(self.stopped);
        };
        while !self.all_gone {
            match subreaper.report(PollTimeout::ZERO)? {
                Report::Nothing => break,
                Report::OrphanCrashed { pid, signal } => self.crashed_orphans.push((pid, signal)),
                Report::AllGone => self.all_gone = true,
                Report::Ended(status) => {
                    self.status = Some(status);
                    self.next_signal.get_or_insert((now + GRACE, Signal::SIGTERM));
                }
            }
        }
        if (requested || expired) && self.next_signal.is_none() && !self.all_gone {
            self.stopped = true;
            // If asked to stop, delay SIGTERM, as the command may be cleaning up after Ctrl-C.
            self.next_signal = Some((if expired { now } else { now + GRACE }, Signal::SIGTERM));
        }
        if let Some((due, signal)) = self.next_signal
            && now >= due
            && !self.all_gone
        {
            let time = Nanos::now();
            let signalled = signal_all(subreaper.pid, signal);
            if !self.stopped && signalled > 0 {
                self.cut_off_at.get_or_insert(time);
                self.leftovers = self.leftovers.max(signalled);
            }
            let pause = if signal == Signal::SIGTERM { GRACE } else { GRACE / 25 };
            self.next_signal = Some((now + pause, Signal::SIGKILL));
        }
        Ok(self.all_gone)
    }

    pub(super) fn wait_until_over(&mut self) -> Result<()> {
        while self.is_launched() && !self.is_over()? {
            helper::wait_for_any(self.fd(), helper::TICK)?;
        }
        Ok(())
    }

    pub(super) fn status(&self) -> Option<Status> {
        self.status
    }

    pub(super) fn finish(self, quality: &mut Quality) {
        quality.status = self.status;
        quality.stopped = self.stopped;
        quality.cut_off_at = self.cut_off_at;
        // If the watchdog fired and the command died of SIGTERM or SIGKILL, assume we killed it.
        let was_killed = matches!(self.status, Some(Status::Killed(libc::SIGTERM | libc::SIGKILL)));
        if self.was_disarmed_early() && (self.stopped || was_killed) {
            quality.stopped = true;
        }
        if quality.stopped && self.watchdog.as_ref().is_some_and(Watchdog::saw_stuck_output) {
            quality.note("nobody was reading our output when tracing ended, which may have held the target up");
        }
        if self.stopped && self.is_launched() {
            quality.note("the command was still running when tracing ended, and was stopped");
        }
        if self.leftovers > 0 {
            quality.note(format!(
                "stopped {} that the command left running",
                text::count(self.leftovers as u64, "descendant")
            ));
        }
    }
}

fn signal_all(subreaper: u32, signal: Signal) -> usize {
    let family = procfs::family(subreaper);
    family[1..].iter().filter(|pid| kill(Pid::from_raw(pid.cast_signed()), signal).is_ok()).count()
}

impl Drop for Target {
    fn drop(&mut self) {
        if self.all_gone {
            return;
        }
        let Some(subreaper) = &mut self.subreaper else { return };
        // Limit the retries, so that a process that is stuck or cannot be killed does not hang us.
        for _ in 0..100 {
            signal_all(subreaper.pid, Signal::SIGKILL);
            if let Ok(Report::AllGone) = subreaper.report(PollTimeout::from(20_u8)) {
                return;
            }
        }
    }
}
