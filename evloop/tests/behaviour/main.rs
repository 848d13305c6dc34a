//! What a user of the loop can rely on, on both back ends.

/// Makes two tests of each function that takes a back end.
macro_rules! on_both_backends {
    ($(fn $name:ident($backend:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn test($backend: evloop::Backend) $body

            #[test]
            fn epoll() {
                test(evloop::Backend::Epoll);
            }

            #[test]
            fn select() {
                test(evloop::Backend::Select);
            }
        }
    )*};
}

mod descriptors;
mod memory;
mod model;
mod running;
mod timers;

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use evloop::{Backend, EventLoop};

const HOUR: Duration = Duration::from_secs(3600);

fn new_loop(backend: Backend) -> EventLoop {
    EventLoop::with_backend(backend).unwrap()
}

/// A descriptor that stays ready.
fn hung_up_pipe() -> OwnedFd {
    std::io::pipe().unwrap().0.into()
}

/// Runs one round without waiting, and returns the number of callbacks.
fn poll(ev: &mut EventLoop) -> usize {
    ev.run_once(Some(Duration::ZERO)).unwrap()
}

/// Runs one round that should have work soon. The limit turns a hang into a failure.
fn wait(ev: &mut EventLoop) -> usize {
    ev.run_once(Some(Duration::from_secs(20))).unwrap()
}

/// Two ends of a list: one for a callback to add to, one for the test to read.
fn log<T>() -> (impl Fn(T) + Clone, Rc<RefCell<Vec<T>>>) {
    let list = Rc::new(RefCell::new(Vec::new()));
    let shared = Rc::clone(&list);
    (move |item| shared.borrow_mut().push(item), list)
}

/// How often the calling thread has gone to sleep. A wait that spins never does, and one that
/// wakes too early does so again and again.
fn sleeps() -> i64 {
    use nix::sys::resource::{UsageWho, getrusage};
    getrusage(UsageWho::RUSAGE_THREAD).unwrap().voluntary_context_switches()
}

fn cpu_time() -> Duration {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap().into()
}

/// Waits 30 ms, in which nothing may be called and the thread must sleep.
fn assert_idle(ev: &mut EventLoop) {
    let cpu = cpu_time();
    let slept = sleeps();
    assert_eq!(ev.run_once(Some(Duration::from_millis(30))).unwrap(), 0);
    assert!(cpu_time() - cpu < Duration::from_millis(15), "the wait spun");
    assert!(sleeps() - slept < 15, "the wait woke again and again");
}
