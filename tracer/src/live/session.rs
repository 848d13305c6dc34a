//! [`Live`], through which a test starts a capture, takes its hits and ends it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;
use std::{fmt, thread};

use super::catalog::{self, Catalog, Query};
use super::hit::LiveHit;
use super::options::{LiveOptions, LiveTarget};
use super::own_process::Turn;
use super::shared::{Shared, State};
use super::sink::{Queueing, copy_gap};
use crate::capture::{Backend, Capture, Extras, Order, Remote};
use crate::error::{During, Error, ErrorKind, Result};
use crate::event::{Context, Status};
use crate::spec::Spec;
use crate::sys::process;
use crate::units::Nanos;

/// How long to wait for the back end to flush the hits that it has buffered.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(60);
/// A time-out error lists at most this many recent hits, and at most this many paused threads.
const SHOWN_HITS: usize = 5;

/// A running capture. It can be used from any thread, and is closed when dropped.
pub struct Live {
    shared: Arc<Shared>,
    stop: Arc<AtomicBool>,
    backend: Backend,
    is_launched: bool,
    pid: u32,
    /// The target's `/proc/PID/stat`, kept open to guard against pid reuse: reading it fails once
    /// the target has been reaped.
    identity: Option<File>,
}

impl Live {
    /// Starts tracing `target`, and returns once all events are armed.
    pub fn start(target: LiveTarget, options: &LiveOptions) -> Result<Self> {
        let backend =
            if options.backend == Backend::Auto { Backend::Ptrace } else { options.backend };
        let mut events = catalog::parse(&options.events)?;
        let pauses = parse_pauses(&options.pause_at, &events, backend)?;
        if events.is_empty() && pauses.is_empty() {
            events.push("*:*".parse()?);
        }
        let turn = match target {
            LiveTarget::CurrentThread if backend != Backend::Ptrace => {
                return Err(Error::new("a process can trace itself only under ptrace"));
            }
            LiveTarget::CurrentThread => Some(Turn::take()?),
            LiveTarget::Attach(pid) if pid == std::process::id() => {
                return Err(Error::new(format!("process {pid} is this one"))
                    .with_remedy("use `attach_self`"));
            }
            _ => None,
        };
        let remote = Remote::new(turn.as_ref().map(|turn| turn.tid))?;
        if !pauses.is_empty() {
            remote.send(&pause_order(&pauses))?;
        }
        let stop = Arc::<AtomicBool>::default();
        let specs: Vec<Spec> = events.iter().chain(&pauses).cloned().collect();
        let shared = Arc::new(Shared::new(remote, Catalog::new(events)));
        // Skip system calls' paths, or a hit that waits for its path could arrive after a flush.
        let extras = Extras { skip_paths: true, ..Extras::default() };
        let capture = Capture::new(specs).extras(extras).backend(backend);
        let capture = options.files.iter().fold(capture, Capture::file);
        let capture = capture.stop_when(Arc::clone(&stop)).remote(Arc::clone(&shared.remote));
        let is_launched = matches!(target, LiveTarget::Launch(_));

        let (theirs, options) = (Arc::clone(&shared), options.clone());
        let work = move || {
            let mut sink = Queueing::new(&theirs, &options, &pauses);
            let result = catch_unwind(AssertUnwindSafe(|| match target {
                LiveTarget::Launch(launch) => capture.run(launch, &mut sink),
                LiveTarget::Attach(pid) => capture.attach(pid, &mut sink),
                LiveTarget::CurrentThread => capture.attach(std::process::id(), &mut sink),
            }));
            drop(turn);
            finish(&theirs, result.unwrap_or_else(|_| Err(Error::new("the capture crashed"))));
        };
        let builder = thread::Builder::new().name("sdt-live".to_owned());
        builder.spawn(work).during(|| "cannot start a thread")?;

        let mut state = shared.wait_until(Duration::MAX, |state| state.is_ready);
        if !state.is_ready {
            state.require_complete()?;
        }
        drop(state);
        let pid = shared.remote.pid.get().copied().unwrap_or_default();
        let identity = File::open(format!("/proc/{pid}/stat")).ok();
        let live = Self { shared, stop, backend, is_launched, pid, identity };
        // Fail now on any gap, such as an unarmed site, instead of at the test's first `drain`.
        live.shared.lock().require_complete()?;
        Ok(live)
    }

    /// The id of the process that was launched or attached to.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Waits until every hit that fired before this method was called is in the queue.
    fn barrier(&self) -> Result<MutexGuard<'_, State>> {
        let now = Nanos::now();
        self.shared.send(&Order::Flush)?;
        let mut state = self.shared.wait_until(BARRIER_TIMEOUT, |state| state.reached > now);
        if state.reached <= now && state.end.is_none() {
            let limit = humantime::format_duration(BARRIER_TIMEOUT);
            state.add_gap(format!("the back end gave no answer for {limit}"));
        }
        Ok(state)
    }

    /// Removes and returns, in order, every hit that fired before `drain` was called.
    pub fn drain(&self) -> Result<Vec<LiveHit>> {
        self.shared.require_owner()?;
        let mut state = self.barrier()?;
        state.require_complete()?;
        state.queued_bytes = 0;
        let queue = std::mem::take(&mut state.queue);
        Ok(queue.iter().map(|hit| LiveHit::new(&self.shared, &state, hit, None)).collect())
    }

    /// Removes and returns the first hit that matches `event`. Other hits stay in the queue.
    pub fn wait_for(&self, event: &str, timeout: Duration) -> Result<LiveHit> {
        self.shared.require_owner()?;
        let mut query = Query::new(event.parse()?, &self.shared.lock().catalog)?;
        let mut seen: u64 = 0;
        let mut found = Ok(None);
        drop(self.shared.wait_until(timeout, |state| {
            found = self.take_first(state, &mut query, &mut seen);
            !matches!(found, Ok(None))
        }));
        if let Some(hit) = found? {
            return Ok(hit);
        }
        // Flush and look once more: a hit that fired in time may not have been queued yet.
        let mut state = self.barrier()?;
        match self.take_first(&mut state, &mut query, &mut seen)? {
            Some(hit) => Ok(hit),
            None => Err(self.no_such_hit(&state, event, timeout)),
        }
    }

    /// Removes the first hit after number `seen` that matches `query`. Advances `seen` past each
    /// hit that it examines.
    fn take_first(
        &self,
        state: &mut State,
        query: &mut Query,
        seen: &mut u64,
    ) -> Result<Option<LiveHit>> {
        state.require_complete()?;
        query.catch_up(&state.catalog)?;
        for at in state.queue.partition_point(|hit| hit.number <= *seen)..state.queue.len() {
            let hit = &state.queue[at];
            *seen = hit.number;
            let Some(binding) = query.binding(hit.kind, state.label(hit)) else { continue };
            let verdict = binding.judge(&hit.event);
            if verdict == Some(false) {
                continue;
            }
            let found = LiveHit::new(&self.shared, state, hit, Some(binding));
            if verdict.is_none() {
                let cause = format!("cannot tell whether this hit fits: {found}");
                return Err(Error::of_kind(ErrorKind::Incomplete, cause));
            }
            state.queued_bytes -= hit.bytes();
            state.queue.remove(at);
            return Ok(Some(found));
        }
        Ok(None)
    }

    fn no_such_hit(&self, state: &State, event: &str, timeout: Duration) -> Error {
        let when = match &state.end {
            Some(Ok(Some(status))) => format!("before the command {status}"),
            Some(_) => "before tracing ended".to_owned(),
            None => format!("within {}", humantime::format_duration(timeout)),
        };
        let last = state.queue.range(state.queue.len().saturating_sub(SHOWN_HITS)..);
        let last: Vec<String> =
            last.map(|hit| LiveHit::new(&self.shared, state, hit, None).to_string()).collect();
        let mut cause = format!("no hit fitted `{event}` {when}; ");
        if last.is_empty() {
            cause += "no other hit is waiting";
        } else {
            cause += &format!("the last hits: {}", last.join("; "));
        }
        for pause in state.pauses.values().take(SHOWN_HITS) {
            let name = &state.catalog.kind(pause.kind).name;
            cause += &format!("; thread {} is paused at {name}", pause.tid);
        }
        Error::of_kind(ErrorKind::TimedOut, cause)
    }

    /// Replaces the list of events that pause their thread. Already paused threads stay paused.
    pub fn pause_at(&self, events: &[String]) -> Result<()> {
        self.shared.require_owner()?;
        let specs = parse_pauses(events, self.shared.lock().catalog.events(), self.backend)?;
        self.shared.lock().catalog.adopt_pauses(&specs)?;
        self.shared.send(&pause_order(&specs))
    }

    /// Like [`LiveHit::resume`], but takes the hit's number.
    pub(crate) fn resume(&self, number: u64) -> Result<()> {
        self.shared.resume(number)
    }

    /// Sends `signal` to the process that was launched or attached to, if it still runs. For a
    /// launched command, SIGKILL also kills each descendant that has a paused thread, now or later.
    pub fn send_signal(&self, signal: i32) -> Result<()> {
        self.shared.require_owner()?;
        // Hold the lock, so that no paused thread is resumed before its process is killed.
        let mut state = self.shared.lock();
        // Signal the main process before its children, or it could react to their deaths.
        self.signal_first_process(signal)?;
        if self.is_launched && signal == libc::SIGKILL {
            state.is_killed = true;
            state.kill_paused();
        }
        Ok(())
    }

    fn signal_first_process(&self, signal: i32) -> Result<()> {
        let exists = self.identity.as_ref().is_some_and(|stat| stat.read_at(&mut [0], 0).is_ok());
        if !exists {
            return Ok(());
        }
        match process::send_signal(self.pid, signal) {
            Err(nix::Error::ESRCH) => Ok(()),
            sent => sent.during(|| format!("cannot send signal {signal} to process {}", self.pid)),
        }
    }

    /// Waits for the target and its descendants to end. Returns its exit status if we launched it.
    pub fn wait(&self, timeout: Duration) -> Result<Option<Status>> {
        self.shared.require_owner()?;
        self.shared.wait_until(timeout, |_| false).end.clone().unwrap_or_else(|| {
            let limit = humantime::format_duration(timeout);
            let cause = format!("process {} or a descendant still runs after {limit}", self.pid);
            Err(Error::of_kind(ErrorKind::TimedOut, cause))
        })
    }

    /// Resumes all threads, stops a launched command, and detaches. Fails if hits may be missing,
    /// unless an earlier call has already reported the loss. Does nothing in a forked child.
    pub fn close(&self) -> Result<Option<Status>> {
        if self.shared.is_forked() {
            return Ok(None);
        }
        // Flush first, so that a queue overflow caused by earlier hits is still reported.
        let mut state = self.barrier().unwrap_or_else(|_| self.shared.lock());
        let was_closing = std::mem::replace(&mut state.is_closing, true);
        let is_killed = state.is_killed;
        drop(state);
        if !was_closing {
            // Ignore errors, since stopping the capture resumes all threads and ends the command.
            if !is_killed {
                let _ = self.shared.send(&pause_order(&[]));
            }
            let paused: Vec<u64> = self.shared.lock().pauses.keys().copied().collect();
            let _ = paused.into_iter().try_for_each(|number| self.shared.resume(number));
            self.stop.store(true, Ordering::Relaxed);
            if self.is_launched {
                let _ = self.send_signal(libc::SIGTERM);
            }
            let _ = self.shared.send(&Order::Flush);
        }
        let mut state = self.shared.wait_until(Duration::MAX, |_| false);
        if !state.has_reported {
            state.require_complete()?;
        }
        Ok(state.end.clone().and_then(Result::ok).flatten())
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Live").field("pid", &self.pid).finish_non_exhaustive()
    }
}

fn parse_pauses(events: &[String], traced: &[Spec], backend: Backend) -> Result<Vec<Spec>> {
    if backend != Backend::Ptrace && !events.is_empty() {
        return Err(Error::new(format!("the {backend} back end cannot pause a thread"))
            .with_remedy("use the ptrace back end, which is the default"));
    }
    catalog::parse_pauses(events, traced)
}

fn pause_order(specs: &[Spec]) -> Order {
    Order::PauseAt(specs.iter().map(Spec::to_string).collect())
}

fn finish(shared: &Shared, result: Result<Context>) {
    let mut state = shared.lock();
    if let Ok(cx) = &result {
        copy_gap(cx.quality(), &mut state);
    }
    if shared.remote.own_thread.is_some() && !state.is_closing {
        state.add_gap("tracing ended early: the thread that reads the hits was itself held up");
    }
    state.pauses.clear();
    state.end = Some(result.map(|cx| cx.quality().status));
    shared.notify();
}
