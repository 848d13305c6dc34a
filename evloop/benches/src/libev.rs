//! libev 4, loaded at run time so that the benchmarks build without it.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::null;
use std::rc::Rc;
use std::sync::OnceLock;

use crate::dispatch::{Round, Source};
use crate::timers::{self, Fired};

const BACKEND_EPOLL: c_uint = 4;
const IGNORE_ENVIRONMENT: c_uint = 1 << 24;
const RUN_NOWAIT: c_int = 1;
const RUN_ONCE: c_int = 2;
/// libev's `EV_READ`, plus the flag that tells it that the watcher's descriptor has changed.
const READ_NEW_FD: c_int = 0x01 | 0x80;

/// The C layout of a libev watcher: the common fields, then those of an I/O or timer watcher.
#[repr(C)]
pub(crate) struct Watcher<Data, Kind> {
    active_pending_priority: [c_int; 3],
    data: Data,
    callback: extern "C" fn(*mut c_void, &Self, c_int),
    kind: Kind,
}

#[repr(C)]
struct IoFields {
    next: *const c_void,
    fd: c_int,
    events: c_int,
}

#[repr(C)]
pub(crate) struct TimerFields {
    after: f64,
    repeat: f64,
}

type Io = Watcher<Rc<Source>, IoFields>;
type Timer = Watcher<Fired, TimerFields>;

pub(crate) struct Api {
    loop_new: unsafe extern "C" fn(c_uint) -> *mut c_void,
    loop_destroy: unsafe extern "C" fn(*mut c_void),
    run: unsafe extern "C" fn(*mut c_void, c_int) -> c_int,
    io_start: unsafe extern "C" fn(*mut c_void, *mut Io),
    timer_start: unsafe extern "C" fn(*mut c_void, *mut Timer),
    timer_stop: unsafe extern "C" fn(*mut c_void, *mut Timer),
}

impl Api {
    pub(crate) fn get() -> Option<&'static Self> {
        /// # Safety
        /// `F` is the function pointer type of the symbol.
        unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
            // SAFETY: the library is open, and the caller vouches for the type.
            unsafe {
                let address = libc::dlsym(library, name.as_ptr());
                (!address.is_null()).then(|| std::mem::transmute_copy(&address))
            }
        }
        static API: OnceLock<Option<Api>> = OnceLock::new();
        // SAFETY: the types in `Api` match the ABI of libev 4, which the soname guarantees.
        let load = || unsafe {
            let library = libc::dlopen(c"libev.so.4".as_ptr(), libc::RTLD_NOW);
            if library.is_null() {
                return None;
            }
            Some(Self {
                loop_new: function(library, c"ev_loop_new")?,
                loop_destroy: function(library, c"ev_loop_destroy")?,
                run: function(library, c"ev_run")?,
                io_start: function(library, c"ev_io_start")?,
                timer_start: function(library, c"ev_timer_start")?,
                timer_stop: function(library, c"ev_timer_stop")?,
            })
        };
        API.get_or_init(load).as_ref()
    }
}

/// A libev loop and its watchers. The loop holds pointers to the watchers, so they must not move
/// and must outlive it.
pub(crate) struct Loop<W> {
    api: &'static Api,
    raw: *mut c_void,
    watchers: Vec<W>,
}

impl<W> Loop<W> {
    fn with_watchers(watchers: impl Iterator<Item = W>) -> Option<Self> {
        let api = Api::get()?;
        // SAFETY: `ev_loop_new` takes only flags, and has no preconditions.
        let raw = unsafe { (api.loop_new)(BACKEND_EPOLL | IGNORE_ENVIRONMENT) };
        (!raw.is_null()).then(|| Self { api, raw, watchers: watchers.collect() })
    }

    fn run(&mut self, flags: c_int) {
        // SAFETY: the loop and its watchers are alive.
        unsafe { (self.api.run)(self.raw, flags) };
    }
}

impl<W> Drop for Loop<W> {
    fn drop(&mut self) {
        // SAFETY: the loop is alive, and is not used again.
        unsafe { (self.api.loop_destroy)(self.raw) }
    }
}

pub(crate) fn dispatch(sources: Vec<Rc<Source>>) -> Option<Round> {
    extern "C" fn callback(_: *mut c_void, watcher: &Io, _: c_int) {
        watcher.data.consume();
    }
    let mut ev = Loop::with_watchers(sources.into_iter().map(|data| {
        let kind = IoFields { next: null(), fd: data.as_fd().as_raw_fd(), events: READ_NEW_FD };
        Io { active_pending_priority: [0; 3], data, callback, kind }
    }))?;
    for watcher in &mut ev.watchers {
        // SAFETY: the watcher is initialised, and belongs to this loop.
        unsafe { (ev.api.io_start)(ev.raw, watcher) };
    }
    Some(Box::new(move || ev.run(RUN_ONCE)))
}

pub(crate) type Timers = Loop<Timer>;

impl Timers {
    pub(crate) fn new(room: usize, data: Fired) -> Option<Self> {
        extern "C" fn callback(_: *mut c_void, watcher: &Timer, _: c_int) {
            watcher.data.update(|n| n + 1);
        }
        Self::with_watchers((0..room).map(|_| {
            let kind = TimerFields { after: 0.0, repeat: 0.0 };
            Timer { active_pending_priority: [0; 3], data, callback, kind }
        }))
    }
}

impl timers::Timers for Timers {
    /// Seconds after the loop's cached time, so that adding a timer reads no clock, as in evloop.
    type Deadline = f64;

    fn deadline(&self, seconds_from_now: f64) -> f64 {
        seconds_from_now
    }

    fn add(&mut self, number: usize, deadline: f64) {
        let watcher = &mut self.watchers[number];
        watcher.kind.after = deadline;
        // SAFETY: the watcher is initialised, and belongs to this loop.
        unsafe { (self.api.timer_start)(self.raw, watcher) }
    }

    fn cancel(&mut self, number: usize) {
        // SAFETY: the watcher is initialised, and belongs to this loop.
        unsafe { (self.api.timer_stop)(self.raw, &mut self.watchers[number]) }
    }

    fn fire_due(&mut self) {
        self.run(RUN_NOWAIT);
    }
}
