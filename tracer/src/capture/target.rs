//! The traced command or process: when it starts, when tracing is over, and how it is ended.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::poll::PollTimeout;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::error::Result;
use crate::event::{Quality, Status, Stream};
use crate::sys::launch::Launch;
use crate::sys::subreaper::{Report, Subreaper};
use crate::sys::{helper, procfs};
use crate::text;

/// How long processes get to end by themselves, and then to obey SIGTERM.
const GRACE: Duration = Duration::from_millis(500);

/// When tracing ends although the target has not.
#[derive(Clone, Debug, Default)]
pub(super) struct Limits {
    pub(super) duration: Option<Duration>,
    pub(super) stop: Option<Arc<AtomicBool>>,
}

/// A back end attaches to [`Self::pid`], calls [`Self::release`], and then moves events until
/// [`Self::is_over`], which it asks at least every 50 ms. Dropping this kills a command that we
/// started, with its descendants, and leaves an attached process alone.
#[derive(Debug)]
pub(crate) struct Target {
    pid: u32,
    /// `None` for an attached process.
    subreaper: Option<Subreaper>,
    limits: Limits,
    deadline: Option<Instant>,
    /// When to send which signal to whatever still runs.
    next_signal: Option<(Instant, Signal)>,
    status: Option<Status>,
    stopped: bool,
    leftovers: usize,
    all_gone: bool,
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
        Self {
            pid,
            subreaper: None,
            limits,
            deadline: None,
            next_signal: None,
            status: None,
            stopped: false,
            leftovers: 0,
            all_gone: false,
        }
    }

    pub(super) fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether we started it. If so, what it does before its first `exec` is our code, not its own.
    pub(super) fn is_launched(&self) -> bool {
        self.subreaper.is_some()
    }

    /// Whether a limit ended tracing while the target still ran.
    pub(super) fn was_stopped(&self) -> bool {
        self.stopped
    }

    /// Tells the sink that all is armed, starts the clock, and lets a command run.
    pub(super) fn release(&mut self, stream: &mut Stream<'_>) -> Result<()> {
        stream.ready()?;
        self.deadline =
            self.limits.duration.and_then(|duration| Instant::now().checked_add(duration));
        self.subreaper.as_mut().map_or(Ok(()), Subreaper::open_gate)
    }

    /// Becomes readable when a command or its last descendant ends: poll it to learn so at once.
    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.subreaper.as_ref().map(Subreaper::fd)
    }

    /// For a command: whether every process is gone. This also ends those that outstay the first
    /// process or a limit. For an attached process: whether a limit was reached; the back end sees
    /// for itself when nothing is left to trace. It never waits.
    pub(super) fn is_over(&mut self) -> Result<bool> {
        let now = Instant::now();
        let requested = self.limits.stop.as_ref().is_some_and(|stop| stop.load(Ordering::Relaxed));
        let expired = self.deadline.is_some_and(|deadline| now >= deadline);
        let Some(subreaper) = &mut self.subreaper else {
            self.stopped |= requested || expired;
            return Ok(self.stopped);
        };
        while !self.all_gone {
            match subreaper.report(PollTimeout::ZERO)? {
                Report::Nothing => break,
                Report::AllGone => self.all_gone = true,
                Report::Ended(status) => {
                    self.status = Some(status);
                    self.next_signal.get_or_insert((now + GRACE, Signal::SIGTERM));
                }
            }
        }
        if (requested || expired) && self.next_signal.is_none() && !self.all_gone {
            self.stopped = true;
            // After Ctrl-C, the command has had its own SIGINT and may be cleaning up.
            self.next_signal = Some((if expired { now } else { now + GRACE }, Signal::SIGTERM));
        }
        if let Some((_, signal)) = self.next_signal.filter(|&(due, _)| now >= due && !self.all_gone)
        {
            let signalled = signal_all(subreaper, signal);
            if !self.stopped {
                self.leftovers = self.leftovers.max(signalled);
            }
            let pause = if signal == Signal::SIGTERM { GRACE } else { GRACE / 25 };
            self.next_signal = Some((now + pause, Signal::SIGKILL));
        }
        Ok(self.all_gone)
    }

    /// For a command: waits until [`Self::is_over`].
    pub(super) fn wait_until_over(&mut self) -> Result<()> {
        while self.is_launched() && !self.is_over()? {
            helper::wait_for_any(self.fd())?;
        }
        Ok(())
    }

    /// How a command ended, once it has.
    pub(super) fn status(&self) -> Option<Status> {
        self.status
    }

    /// Says how things ended.
    pub(super) fn finish(self, quality: &mut Quality) {
        quality.status = self.status;
        quality.stopped = self.stopped;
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

fn signal_all(subreaper: &Subreaper, signal: Signal) -> usize {
    let family = procfs::family(subreaper.pid);
    family[1..].iter().filter(|pid| kill(Pid::from_raw(pid.cast_signed()), signal).is_ok()).count()
}

impl Drop for Target {
    fn drop(&mut self) {
        let Some(subreaper) = self.subreaper.as_mut().filter(|_| !self.all_gone) else { return };
        // Bounded, because a process that we may not signal, or that is stuck, must not hang us.
        for _ in 0..100 {
            signal_all(subreaper, Signal::SIGKILL);
            if let Ok(Report::AllGone) = subreaper.report(PollTimeout::from(20_u8)) {
                return;
            }
        }
    }
}
