//! Traces a program while a test interacts with it.

use std::path::PathBuf;
use std::time::Duration;

use sdt_tracer::internal::{Live, LiveHit, LiveOptions, LiveTarget};
use sdt_tracer::{Backend, Launch, Result, Status};

use super::events::ContractEvents;
use crate::checker::Checker;

/// A program that is traced while a test talks to it. Any thread may use it.
///
/// If hits may be missing, calls fail with [`Incomplete`](crate::ErrorKind::Incomplete). Dropping a
/// `Traced` closes it, and panics if hits may be missing and no call has said so. In a forked
/// child, closing does nothing and the other calls fail.
///
/// ```
/// use std::time::Duration;
/// use sdt_harness::{Launch, Status, Traced};
///
/// let shell = Traced::builder()
///     .pause_at("fn:_exit(code: i32)")
///     .launch(Launch::new("sh").args(["-c", "exit 3"]))?;
/// let hit = shell.wait_for("fn:_exit", Duration::from_secs(30))?;
/// assert_eq!(hit.arg("code")?.as_int(), Some(3));
/// hit.resume()?;
/// assert_eq!(shell.wait(Duration::from_secs(30))?, Some(Status::Exited(3)));
/// # Ok::<(), sdt_harness::Error>(())
/// ```
#[derive(Debug)]
pub struct Traced(Live);

/// Chooses the events that a [`Traced`] arms. If none is added, every marker is traced.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TracedBuilder {
    options: LiveOptions,
    contract: Option<PathBuf>,
}

impl TracedBuilder {
    /// Adds an event in the syntax of `sdt-trace -e`, such as `kv:put(key: str)` or `kv:*`.
    pub fn event(mut self, event: impl Into<String>) -> Self {
        self.options.events.push(event.into());
        self
    }

    /// Traces the markers of the contract at `path`, with the arguments that it lists. It is an
    /// error if an argument's type in the contract differs from its type in the program.
    pub fn contract(mut self, path: impl Into<PathBuf>) -> Self {
        self.contract = Some(path.into());
        self
    }

    /// Adds an event that pauses its thread, until [`LiveHit::resume`].
    pub fn pause_at(mut self, event: impl Into<String>) -> Self {
        self.options.pause_at.push(event.into());
        self
    }

    /// Looks for markers in this file too, such as a library that is loaded with `dlopen`.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.files.push(path.into());
        self
    }

    /// Picks the back end. The default is ptrace, the only one that can pause.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.options.backend = backend;
        self
    }

    /// Sets how many hits may be queued, 100,000 by default. If the queue overflows, calls fail
    /// with [`Incomplete`](crate::ErrorKind::Incomplete).
    pub fn max_hits(mut self, count: usize) -> Self {
        self.options.max_hits = count;
        self
    }

    /// Sets how long a thread may stay paused; the default is a minute. After that the thread is
    /// resumed, and calls fail with [`Incomplete`](crate::ErrorKind::Incomplete).
    pub fn max_pause(mut self, time: Duration) -> Self {
        self.options.max_pause = time;
        self
    }

    /// Starts a command with the events armed. The command is stopped when the test ends or dies.
    pub fn launch(&self, command: Launch) -> Result<Traced> {
        self.start(LiveTarget::Launch(command))
    }

    /// Traces a running process and its descendants. Returns once all events are armed.
    pub fn attach(&self, pid: u32) -> Result<Traced> {
        self.start(LiveTarget::Attach(pid))
    }

    /// Traces the calling thread, and the threads that it starts later. A process can have only one
    /// tracer, so tests that call this take turns. Other tests keep running.
    pub fn attach_self(&self) -> Result<Traced> {
        self.start(LiveTarget::CurrentThread)
    }

    fn start(&self, target: LiveTarget) -> Result<Traced> {
        let mut options = self.options.clone();
        if let Some(contract) = &self.contract {
            let listed = ContractEvents::read(Checker::new(contract), Some(&target.program()?))?;
            options.events.extend(listed.events);
            options.files.extend(listed.files);
        }
        Live::start(target, &options).map(Traced)
    }
}

impl Traced {
    /// Returns a builder. Use it to choose the events, and then to launch or attach to a process.
    pub fn builder() -> TracedBuilder {
        TracedBuilder::default()
    }

    /// The pid of the process that we launched or attached to.
    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    /// Removes and returns, in order, every hit that fired before this method was called.
    pub fn drain(&self) -> Result<Vec<LiveHit>> {
        self.0.drain()
    }

    /// Removes and returns the first hit that matches `event`. If none comes in time, the error is
    /// of kind [`TimedOut`](crate::ErrorKind::TimedOut), and lists the last few other hits.
    pub fn wait_for(&self, event: &str, timeout: Duration) -> Result<LiveHit> {
        self.0.wait_for(event, timeout)
    }

    /// Replaces the list of events that pause their thread. Each must be a traced event. Threads
    /// that are already paused stay paused.
    pub fn pause_at(&self, events: &[&str]) -> Result<()> {
        self.0.pause_at(&Vec::from_iter(events.iter().map(|&event| event.to_owned())))
    }

    /// Sends a signal to the process, unless it has ended.
    pub fn send_signal(&self, signal: i32) -> Result<()> {
        self.0.send_signal(signal)
    }

    /// Sends SIGKILL. In a launched command, every process with a paused thread dies too.
    pub fn kill(&self) -> Result<()> {
        self.send_signal(libc::SIGKILL)
    }

    /// Waits until the process and its descendants have ended, and returns its exit status. The
    /// status is `None` if we attached to the process instead of launching it.
    pub fn wait(&self, timeout: Duration) -> Result<Option<Status>> {
        self.0.wait(timeout)
    }

    /// Resumes all threads and detaches. A launched command is terminated. Fails if hits may have
    /// been lost and no earlier call has reported that.
    pub fn close(self) -> Result<()> {
        self.0.close().map(drop)
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        if let Err(error) = self.0.close()
            && !std::thread::panicking()
        {
            panic!("{error}");
        }
    }
}
