//! Ends tracing on time even if the main thread is blocked, for example writing to a full pipe.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::error::{During, Result};
use crate::sys::thread_stat;
use crate::units::Nanos;

const PAUSE: Duration = Duration::from_millis(50);
/// The main thread counts as blocked if it sleeps this long without calling [`Watchdog::feed`].
const BLOCKED_AFTER: Nanos = Nanos(250_000_000);
/// The time from SIGTERM to SIGKILL.
const GRACE: Nanos = Nanos(400_000_000);

/// Whether a write to our output is blocked because nobody is reading. The writer sets it.
pub(crate) static IS_OUTPUT_STUCK: AtomicBool = AtomicBool::new(false);

/// A callback that stops the command or back end: cleanly for SIGTERM, by force for SIGKILL.
pub(super) type Stopper = Box<dyn FnMut(Signal) + Send>;

#[derive(Default)]
struct State {
    fed: AtomicU64,
    has_fired: AtomicBool,
    saw_stuck_output: AtomicBool,
    stoppers: Mutex<Vec<Stopper>>,
}

pub(super) struct Watchdog {
    state: Arc<State>,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Watchdog {
    /// Starts a thread that calls `stoppers` if the main thread is blocked when `is_due` is true.
    pub(super) fn start(
        stoppers: Vec<Stopper>,
        is_due: impl Fn() -> bool + Send + 'static,
    ) -> Result<Self> {
        let state = Arc::new(State { stoppers: Mutex::new(stoppers), ..State::default() });
        state.fed.store(Nanos::now().0, Relaxed);
        let (sender, receiver) = mpsc::channel();
        let shared = Arc::clone(&state);
        let main_thread = thread_stat::own_id();
        let watch = move || {
            let mut terminated: Option<Nanos> = None;
            while receiver.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let now = Nanos::now();
                if !is_due() {
                    continue;
                }
                // If the main thread is runnable, it is not blocked and will see the limit itself.
                if main_thread.is_some_and(thread_stat::is_runnable) {
                    shared.fed.store(now.0, Relaxed);
                }
                if now.since(Nanos(shared.fed.load(Relaxed))) < BLOCKED_AFTER {
                    continue;
                }
                shared.saw_stuck_output.fetch_or(IS_OUTPUT_STUCK.load(Relaxed), Relaxed);
                match terminated {
                    None => shared.stop(Signal::SIGTERM),
                    Some(time) if now.since(time) >= GRACE => shared.stop(Signal::SIGKILL),
                    Some(_) => {}
                }
                terminated.get_or_insert(now);
            }
        };
        let thread = thread::Builder::new().spawn(watch).during(|| "cannot start a thread")?;
        Ok(Self { state, thread: Some((sender, thread)) })
    }

    /// Records that the main thread is not blocked, and so will check the limits itself.
    pub(super) fn feed(&self) {
        self.state.fed.store(Nanos::now().0, Relaxed);
    }

    pub(super) fn has_fired(&self) -> bool {
        self.state.has_fired.load(Relaxed)
    }

    pub(super) fn saw_stuck_output(&self) -> bool {
        self.state.saw_stuck_output.load(Relaxed)
    }

    pub(super) fn keep_stoppers(&self, count: usize) {
        self.state.stoppers.lock().unwrap_or_else(PoisonError::into_inner).truncate(count);
    }
}

impl State {
    fn stop(&self, signal: Signal) {
        self.has_fired.store(true, Relaxed);
        for stopper in self.stoppers.lock().unwrap_or_else(PoisonError::into_inner).iter_mut() {
            stopper(signal);
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
