//! Stops a child made by calling `clone` directly from writing to its parent's ring buffer.
//!
//! A child made with CLONE_VM shares its parent's thread-local storage, where the hooks keep their
//! state. So after such a `clone`, each hook calls `gettid` to tell the parent from the child.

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
            // The child's TLS was not set up by the C library, so the hooks may not work there.
            arena.cloned.store(1, Relaxed);
        } else if !thread.is_shared() {
            thread.shared_by.set((PROCESS.identity().0, sys::tid()));
            thread.prepared.set(0);
            arena.cloning.fetch_add(1, Relaxed);
        }
    });
}

/// Whether the caller is a `clone` child that shares its parent's `thread` state. If so, this
/// function sets a flag to tell the tracer that some calls were not recorded.
pub(crate) fn is_child(thread: &Thread) -> bool {
    let is_child = thread.is_shared() && thread.shared_by.get().1 != sys::tid();
    if is_child && let Some(arena) = process::arena() {
        arena.cloned.store(1, Relaxed);
    }
    is_child
}
