//! Keeps the children of a bare `clone` out of their parent's ring.
//!
//! A child made with CLONE_VM shares its parent's thread-local storage, which is where the hooks
//! keep their state. From then on, each hook of that thread asks the kernel who is running it.

use core::sync::atomic::Ordering::Relaxed;

use crate::process::{self, PROCESS};
use crate::sys;
use crate::thread::Thread;

const CLONE_VM: usize = 0x100;
const CLONE_SETTLS: usize = 0x8_0000;

pub(crate) fn before(flags: usize) {
    if flags & CLONE_VM == 0 {
        return;
    }
    sys::without_signals(|| {
        let Some(arena) = process::attach() else { return };
        let thread = Thread::current();
        if flags & CLONE_SETTLS != 0 {
            // The C library did not make the child's storage, so the hooks may not work in it.
            arena.cloned.store(1, Relaxed);
        } else if !thread.is_shared() {
            thread.shared_by.set((PROCESS.identity().0, sys::tid()));
            thread.prepared.set(0);
            arena.cloning.fetch_add(1, Relaxed);
        }
    });
}

/// Whether a child of a bare `clone` is running on `thread`. If so, tells the tracer of the gap.
pub(crate) fn is_child(thread: &Thread) -> bool {
    let is_child = thread.is_shared() && thread.shared_by.get().1 != sys::tid();
    if is_child && let Some(arena) = process::arena() {
        arena.cloned.store(1, Relaxed);
    }
    is_child
}
