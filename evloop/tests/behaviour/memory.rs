use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::{Duration, Instant};

use evloop::{EventLoop, Interest};

use crate::{HOUR, hung_up_pipe, new_loop, wait};

thread_local! {
    /// By thread, since other tests run meanwhile.
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: passes every call on to `System`. The default `realloc` goes through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(work: impl FnOnce()) -> u64 {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

on_both_backends! {
    fn steady_dispatch_allocates_nothing(backend) {
        fn re_arm(ev: &mut EventLoop) {
            ev.add_timer(Duration::ZERO, re_arm);
        }
        let mut ev = new_loop(backend);
        for _ in 0..20 {
            ev.add_io(hung_up_pipe(), Interest::READ, |_, _, _| {}).unwrap();
        }
        ev.add_io(tempfile::tempfile().unwrap(), Interest::READ, |_, _, _| {}).unwrap();
        ev.add_periodic(Duration::from_nanos(1), |_, _| {}).unwrap();
        re_arm(&mut ev);
        let waker = ev.add_waker(|_, _| {}).unwrap();
        let mut rounds = |count| for _ in 0..count {
            waker.wake();
            assert_eq!(wait(&mut ev), 24);
        };
        assert!(allocations(|| rounds(3)) > 0, "the allocator counts nothing");
        assert_eq!(allocations(|| rounds(1000)), 0);
    }
}

#[test]
fn ten_million_adds_and_cancels_allocate_nothing() {
    let mut ev = EventLoop::new().unwrap();
    let deadline = Instant::now() + HOUR;
    // Each round replaces the first timer in the queue, or one buried behind it.
    let mut handles = [ev.add_timer_at(deadline, |_| {}), ev.add_timer_at(deadline, |_| {})];
    ev.add_timer_at(deadline + HOUR, |_| {});
    let allocated = allocations(|| {
        for round in 0..10_000_000 {
            let which = usize::from(round % 3 == 0);
            assert!(ev.remove(handles[which]));
            // A closure that captures nothing needs no box.
            handles[which] = ev.add_timer_at(deadline, |_| panic!("the timer was cancelled"));
        }
    });
    assert_eq!((allocated, ev.len()), (0, 3));
}
