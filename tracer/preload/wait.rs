//! Detects children that are killed by a signal, so that the tracer can report a crash.
//!
//! Only a parent learns how its child ended, so we wrap the C library's `wait` family of functions.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use crate::layout::UNKNOWN_PID;
use crate::{exec, process, sys};

/// A C library function that we wrap: its name, and its address once that has been looked up.
struct Real(&'static CStr, AtomicPtr<c_void>);

impl Real {
    const fn new(name: &'static CStr) -> Self {
        Self(name, AtomicPtr::new(core::ptr::null_mut()))
    }

    fn address(&self) -> *mut c_void {
        sys::cached_definition(self.0, &self.1)
    }
}

static WAIT: Real = Real::new(c"wait");
static WAITPID: Real = Real::new(c"waitpid");
static WAIT3: Real = Real::new(c"wait3");
static WAIT4: Real = Real::new(c"wait4");
static WAITID: Real = Real::new(c"waitid");
static PCLOSE: Real = Real::new(c"pclose");
static SYSTEM: Real = Real::new(c"system");

/// Resolves the real functions at startup, because `dlsym` is not safe in a SIGCHLD handler.
pub(crate) fn resolve() {
    for real in [&WAIT, &WAITPID, &WAIT3, &WAIT4, &WAITID, &PCLOSE, &SYSTEM] {
        real.address();
    }
}

fn record(pid: u32, signal: c_int) {
    if let Some(arena) = process::arena()
        && let Some(victim) = arena.killed.get(signal as usize)
    {
        victim.store(pid, Relaxed);
    }
}

/// Records the child's death if `status` says that a signal killed it. Returns `status`.
fn record_status(pid: u32, status: c_int) -> c_int {
    let signal = status & 0x7f;
    if signal != 0 && signal != 0x7f {
        record(pid, signal);
    }
    status
}

/// Defines a wrapper for a `wait` function that returns a pid and stores a status in `$status`.
macro_rules! wrap_wait {
    ($real:ident, $name:ident($($argument:ident: $type:ty),*), $status:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            let mut own: c_int = 0;
            let $status = if $status.is_null() { &raw mut own } else { $status };
            // SAFETY: the real function has this signature, and our caller must pass valid
            // arguments. If the function returns a pid, it has written the status.
            unsafe {
                let real: unsafe extern "C" fn($($type),*) -> c_int = transmute($real.address());
                let child = real($($argument),*);
                if child > 0 {
                    record_status(child.cast_unsigned(), *$status);
                }
                child
            }
        }
    };
}

wrap_wait!(WAIT, wait(status: *mut c_int), status);
wrap_wait!(WAITPID, waitpid(pid: c_int, status: *mut c_int, flags: c_int), status);
wrap_wait!(WAIT3, wait3(status: *mut c_int, flags: c_int, usage: *mut c_void), status);
wrap_wait!(WAIT4, wait4(pid: c_int, status: *mut c_int, flags: c_int, usage: *mut c_void), status);

/// The kernel's `siginfo_t`, as SIGCHLD fills it in.
#[repr(C, align(8))]
#[derive(Default)]
struct ChildInfo {
    _signal_and_errno: [c_int; 2],
    code: c_int,
    _padding: c_int,
    pid: u32,
    _user: u32,
    status: c_int,
    _rest: [c_int; 25],
}

#[unsafe(no_mangle)]
unsafe extern "C" fn waitid(kind: c_int, id: u32, info: *mut ChildInfo, flags: c_int) -> c_int {
    type Waitid = unsafe extern "C" fn(c_int, u32, *mut ChildInfo, c_int) -> c_int;
    const CLD_KILLED: c_int = 2;
    const CLD_DUMPED: c_int = 3;
    let mut own = ChildInfo::default();
    let info = if info.is_null() { &raw mut own } else { info };
    // SAFETY: the real function has this signature, and the caller vouches for the arguments. If it
    // succeeds, it has filled in `info`.
    unsafe {
        let result = transmute::<*mut c_void, Waitid>(WAITID.address())(kind, id, info, flags);
        if result == 0 && matches!((*info).code, CLD_KILLED | CLD_DUMPED) {
            record((*info).pid, (*info).status);
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pclose(stream: *mut c_void) -> c_int {
    type Pclose = unsafe extern "C" fn(*mut c_void) -> c_int;
    // SAFETY: the real function has this signature, and the caller vouches for the stream.
    let status = unsafe { transmute::<*mut c_void, Pclose>(PCLOSE.address())(stream) };
    record_status(UNKNOWN_PID, status)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: *const c_char) -> c_int {
    type System = unsafe extern "C" fn(*const c_char) -> c_int;
    // SAFETY: the real function has this signature, and the caller must pass a valid command. With
    // `Environment::Own`, `before` reads no argument, so the dummy closure is harmless.
    let status = unsafe {
        exec::before(exec::Environment::Own, |_| 0);
        transmute::<*mut c_void, System>(SYSTEM.address())(command)
    };
    // With no command, the result only says whether there is a shell.
    if command.is_null() { status } else { record_status(UNKNOWN_PID, status) }
}
