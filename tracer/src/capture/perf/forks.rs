//! Keeps uprobes armed in new threads and children, on kernels before 6.12.
//!
//! A child's perf context is a clone of its parent's, and a context switch may swap the two. The
//! uprobe filter checks the task that an event was created for, so when one task exits, the other
//! is silently disarmed. The kernel does not clone a context that has a non-inherited event. So a
//! helper follows forks with ptrace, and opens a non-inherited event on each new task before it
//! runs. The helper sets no breakpoints, and if it dies the target runs on.

use std::ffi::CStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};

use foldhash::{HashMap, HashSet};
use nix::errno::Errno;

use crate::capture::target::Target;
use crate::error::{Error, Result};
use crate::event::{Quality, Status, interrupted_wait};
use crate::sys::helper::{Helper, Link, TICK};
use crate::sys::ptrace::{self, Stop, Tracee};
use crate::sys::{perf_event, procfs, thread_stat};
use crate::units::Nanos;

pub(super) const HELPER_NAME: &CStr = c"sdt-forks";

pub(super) struct ForkFollower(Helper);

impl ForkFollower {
    /// Starts the helper, and returns once it has attached to every task of the target.
    pub(super) fn start(target: &Target) -> Result<Self> {
        let helper =
            Helper::spawn_in_new_session(HELPER_NAME, &[], |link| serve(target.pid(), link))?;
        let follower = Self(helper);
        follower.read_report()?;
        Ok(follower)
    }

    /// Detaches from the target. An error explains why some task may not have been followed.
    pub(super) fn finish(self, quality: &mut Quality) -> Result<()> {
        self.0.request_stop();
        self.read_report()?;
        // This read ends when the helper exits, and its exit detaches every task.
        let mut interrupted = String::new();
        self.0.data().read_to_string(&mut interrupted)?;
        for tid in interrupted.lines().filter_map(|line| line.parse().ok()) {
            quality.note(interrupted_wait(tid));
        }
        Ok(())
    }

    /// Reads the line that the helper writes at its start or end. An empty line means success.
    fn read_report(&self) -> Result<()> {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.data()).read_line(&mut line)?;
        match line.strip_suffix('\n') {
            Some("") => Ok(()),
            failure => Err(Error::new(failure.unwrap_or("the sdt-forks process died"))),
        }
    }
}

/// If the command failed, notes that our use of ptrace may have been the cause.
pub(super) fn explain_failure(status: Option<Status>, quality: &mut Quality) {
    if matches!(status, Some(Status::Exited(1..))) {
        quality.note(
            "on this kernel, forks are followed with ptrace, so a program that uses ptrace \
             itself, as a debugger or LeakSanitizer does, fails to",
        );
    }
}

/// The helper's main function. When the helper exits, the kernel detaches every task.
fn serve(root: u32, link: &Link) -> Result<()> {
    let mut follower = Follower {
        root,
        link,
        events: HashMap::default(),
        has_had_handler: HashMap::default(),
        interrupted: HashSet::default(),
        failure: None,
    };
    while follower.seize_family() {}
    follower.report()?;
    if follower.failure.is_none() {
        follower.follow();
        follower.report()?;
        for tracee in &follower.interrupted {
            writeln!(link.data(), "{tracee}")?;
        }
    }
    Ok(())
}

struct Follower<'a> {
    root: u32,
    link: &'a Link,
    /// A perf event for each task, which its children do not inherit. `None` if opening it failed.
    events: HashMap<Tracee, Option<File>>,
    /// For each thread, whether a signal handler has ever interrupted one of its waits.
    /// [`Tracee::restart_endless_wait`] needs this.
    has_had_handler: HashMap<Tracee, bool>,
    /// The threads whose blocking system call we interrupted and could not restart.
    interrupted: HashSet<Tracee>,
    failure: Option<String>,
}

impl Follower<'_> {
    fn report(&self) -> Result<()> {
        Ok(writeln!(self.link.data(), "{}", self.failure.as_deref().unwrap_or_default())?)
    }

    /// Seizes the target's tasks that we do not follow yet. Returns whether there were any.
    fn seize_family(&mut self) -> bool {
        let before = self.events.len();
        let family = procfs::family_without(self.root, self.link.caller());
        for tracee in family.into_iter().flat_map(procfs::threads).map(Tracee) {
            if self.events.contains_key(&tracee) {
                continue;
            }
            match tracee.seize_if_new() {
                Ok(true) => self.open_event(tracee),
                Ok(false) => {}
                Err(why) => self.failure = Some(format!("cannot trace thread {}: {why}", tracee.0)),
            }
        }
        self.events.len() > before
    }

    fn open_event(&mut self, tracee: Tracee) {
        let event = perf_event::open(perf_event::disabled_dummy(), tracee.0, None);
        if let Err(error) = &event
            && error.raw_os_error() != Some(libc::ESRCH)
        {
            self.failure = Some(format!("cannot open an event on thread {}: {error}", tracee.0));
        }
        self.events.insert(tracee, event.ok());
    }

    fn follow(&mut self) {
        let mut last_tick = Nanos::now();
        let mut has_rescanned = false;
        loop {
            match ptrace::next_stop() {
                Ok((tracee, stop)) => self.on_stop(tracee, stop),
                Err(Errno::EINTR) => {}
                Err(_) => return,
            }
            if Nanos::now().since(last_tick).0 < u64::from(TICK) * 500_000 {
                continue;
            }
            last_tick = Nanos::now();
            if self.link.is_stop_requested() {
                return;
            }
            // Scan once more: a thread seized in the middle of `clone` has an untraced child.
            if !std::mem::replace(&mut has_rescanned, true) {
                while self.seize_family() {}
            }
        }
    }

    fn on_stop(&mut self, tracee: Tracee, stop: Stop) {
        match stop {
            Stop::Gone => {
                self.has_had_handler.remove(&tracee);
                return drop(self.events.remove(&tracee));
            }
            // A thread that calls `exec` gets the pid as its new tid, so move its entry.
            Stop::Exec => {
                if let Some(event) =
                    tracee.event_message().map(Tracee).and_then(|old| self.events.remove(&old))
                {
                    self.events.insert(tracee, event);
                }
            }
            _ => {}
        }
        if !self.events.contains_key(&tracee) && !thread_stat::is_dead(tracee.0) {
            self.open_event(tracee);
        }
        match stop {
            Stop::Group => tracee.listen(),
            Stop::Signal(signal) => {
                if !ptrace::is_job_control(signal)
                    && let Some(registers) = tracee.registers()
                {
                    let has_had_handler = self.has_had_handler.entry(tracee).or_default();
                    tracee.restart_endless_wait(&registers, signal, has_had_handler);
                    if tracee.has_broken_wait(signal) {
                        self.interrupted.insert(tracee);
                    }
                }
                tracee.resume(signal, false);
            }
            _ => tracee.resume(0, false),
        }
    }
}
