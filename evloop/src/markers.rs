//! The loop's markers. Tracing scripts rely on their names and argument types.

macro_rules! markers {
    ($($name:ident($($arg:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        pub(crate) fn $name($($arg: $type),*) {
            #[cfg(feature = "markers")]
            sdt_marker::marker!(libev, $name $(, $arg)*);
            #[cfg(not(feature = "markers"))]
            let _ = ($($arg,)*);
        }
    )*};
}

markers! {
    ev_new(loop_id: u64, backend: u32);
    ev_entry_new(id: u64);
    ev_add(id: u64, loop_id: u64);
    ev_add_read_write(id: u64, fd: i32, interest: u32);
    ev_add_timeout_oneshot(id: u64);
    ev_add_timeout_periodic(id: u64, period_ns: u64);
    ev_add_signal(id: u64, signo: i32);
    ev_del(id: u64);
    ev_timer_cancel(id: u64);
    epoll_wait_enter(loop_id: u64);
    epoll_wait_return(nfds: i32, loop_id: u64);
    epoll_wait(nfds: i32, loop_id: u64);
    trigger_read_write(fd: i32, id: u64, ready: u32);
    trigger_timeout_periodic(id: u64, late_ns: u64, missed: u64);
    trigger_signal(signo: i32, pid: i32, id: u64);
    trigger_return(id: u64);
}

/// The only marker with a semaphore. Computing `late_ns` takes a clock read before each callback,
/// so we skip it unless the semaphore shows that a tracer is attached.
#[inline(always)]
pub(crate) fn trigger_timeout_oneshot(id: u64, late_ns: impl FnOnce() -> u64) {
    #[cfg(feature = "markers")]
    sdt_marker::lazy_marker!(libev, trigger_timeout_oneshot, id, late_ns());
    #[cfg(not(feature = "markers"))]
    let _ = (id, late_ns);
}
