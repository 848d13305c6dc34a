//! A pool of large buffers for the collector. Reuse avoids the page faults of a fresh buffer.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Buffers smaller than this are not kept, since the allocator already reuses them cheaply.
const MIN_WORDS: usize = 16 << 10;
const MAX_BUFFERS: usize = 4;

#[derive(Default)]
pub(super) struct SpareBuffers(Mutex<Vec<Vec<u64>>>);

impl SpareBuffers {
    fn lock(&self) -> MutexGuard<'_, Vec<Vec<u64>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns an empty buffer whose capacity is at least `words`, and less than twice that.
    pub(super) fn take(&self, words: usize) -> Vec<u64> {
        if words < MIN_WORDS {
            return Vec::with_capacity(words);
        }
        let capacity = words.next_power_of_two();
        let spare = self.lock().extract_if(.., |buffer| buffer.capacity() == capacity).next();
        spare.unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    pub(super) fn put(&self, mut buffer: Vec<u64>) {
        if buffer.capacity() < MIN_WORDS {
            return;
        }
        buffer.clear();
        let mut buffers = self.lock();
        if buffers.len() == MAX_BUFFERS {
            buffers.remove(0);
        }
        buffers.push(buffer);
    }
}
