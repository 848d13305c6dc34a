//! The ring buffer that the kernel fills with a perf event's records.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page as Control;

use super::memory::page_size;

#[derive(Debug)]
pub(crate) struct Ring {
    event: File,
    /// A page of control words, then the data.
    map: MmapRaw,
    capacity: usize,
}

impl Ring {
    /// `capacity` is a power of two, and at least a page.
    pub(crate) fn new(event: File, capacity: u64) -> io::Result<Self> {
        let map = MmapOptions::new().len((page_size() + capacity) as usize).map_raw(&event)?;
        Ok(Self { event, map, capacity: capacity as usize })
    }

    pub(crate) fn event(&self) -> &File {
        &self.event
    }

    /// Fills `copy` with the whole records that came since the last call, and frees their room.
    pub(crate) fn take(&mut self, copy: &mut Vec<u8>) {
        let [head, tail] = [offset_of!(Control, data_head), offset_of!(Control, data_tail)]
            // SAFETY: both are aligned words of the first page, which the kernel uses atomically.
            .map(|at| unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(at).cast()) });
        let from = tail.load(Ordering::Relaxed);
        let to = head.load(Ordering::Acquire);
        let data = self.map.len() - self.capacity;
        let start = from as usize % self.capacity;
        let length = ((to - from) as usize).min(self.capacity);
        let before_wrap = length.min(self.capacity - start);
        copy.clear();
        for (at, count) in [(start, before_wrap), (0, length - before_wrap)] {
            // SAFETY: it lies within the data, and the kernel leaves it alone until the tail moves.
            copy.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.map.as_ptr().add(data + at), count)
            });
        }
        tail.store(to, Ordering::Release);
    }
}
