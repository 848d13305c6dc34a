//! Recognizes the frees with which glibc empties a thread's cache of blocks as the thread exits.
//!
//! glibc first frees some buffers of its own, which are nearly always null. It then calls `free`
//! again on each cached block, and on the cache itself, which did not come from `malloc`.

use foldhash::HashMap;

use crate::event::Event;

#[derive(Default)]
pub(super) struct Flushes {
    /// Counts each thread's unmatched frees since its last `free(NULL)`. Any other allocator call
    /// removes the entry, because it shows that glibc is not emptying the cache.
    pending: HashMap<u32, u64>,
    /// How many unmatched frees were glibc's own.
    pub(super) frees: u64,
}

impl Flushes {
    pub(super) fn on_null_free(&mut self, event: &Event) {
        // The main thread's cache is never emptied.
        if event.tid != event.pid {
            self.pending.insert(event.tid, 0);
        }
    }

    pub(super) fn on_unmatched_free(&mut self, event: &Event) {
        if let Some(frees) = self.pending.get_mut(&event.tid) {
            *frees += 1;
        }
    }

    pub(super) fn on_other_call(&mut self, event: &Event) {
        self.pending.remove(&event.tid);
    }

    pub(super) fn on_exit(&mut self, event: &Event) {
        self.frees += self.pending.remove(&event.tid).unwrap_or(0);
    }
}
