//! The ring buffer that the kernel fills with a perf event's records.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::memory::page_size;

/// A mapped perf buffer: a `perf_event_mmap_page`, then the data. It keeps the event open.
pub(crate) struct Ring(MmapRaw);

impl Ring {
    /// Maps the event's buffer. `capacity` must be a power of two, and at least a page.
    pub(crate) fn new(event: File, capacity: u64) -> io::Result<Self> {
        MmapOptions::new().len((page_size() + capacity) as usize).map_raw(&event).map(Self)
    }

    /// The records written so far. We never advance `data_tail`, so they never wrap around.
    pub(crate) fn records(&self) -> &[u8] {
        let head = self.0.as_mut_ptr().wrapping_add(offset_of!(perf_event_mmap_page, data_head));
        // SAFETY: `data_head` is an aligned word in the first page, and is written atomically.
        let head = unsafe { AtomicU64::from_ptr(head.cast()) }.load(Ordering::Acquire) as usize;
        let data = page_size() as usize;
        let length = head.min(self.0.len() - data);
        // SAFETY: the slice is inside the data area, and the kernel does not overwrite these
        // records until `data_tail` moves.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().add(data), length) }
    }
}
