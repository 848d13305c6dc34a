//! The ring buffer that the kernel fills with a perf event's records.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::memory::page_size;

/// A page of control words, then the data. The mapping holds the event open.
pub(crate) struct Ring(MmapRaw);

impl Ring {
    /// `capacity` is a power of two, and at least a page.
    pub(crate) fn new(event: File, capacity: u64) -> io::Result<Self> {
        MmapOptions::new().len((page_size() + capacity) as usize).map_raw(&event).map(Self)
    }

    /// The records so far. `data_tail` never moves, so the ring does not wrap.
    pub(crate) fn records(&self) -> &[u8] {
        let head = self.0.as_mut_ptr().wrapping_add(offset_of!(perf_event_mmap_page, data_head));
        // SAFETY: it is an aligned word of the first page, which the kernel writes atomically.
        let head = unsafe { AtomicU64::from_ptr(head.cast()) }.load(Ordering::Acquire) as usize;
        let data = page_size() as usize;
        let length = head.min(self.0.len() - data);
        // SAFETY: it lies within the data, and the kernel leaves it alone until the tail moves.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().add(data), length) }
    }
}
