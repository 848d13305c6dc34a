//! The buffer that the kernel fills with the records of one processor.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page as Control;

use crate::capture::perf::PAGE;

#[derive(Debug)]
pub(super) struct Ring {
    event: File,
    /// A page of control words, then the data.
    map: MmapRaw,
}

impl Ring {
    /// `capacity` is a power of two, and at least a page.
    pub(super) fn new(event: File, capacity: u64) -> io::Result<Self> {
        let map = MmapOptions::new().len((PAGE + capacity) as usize).map_raw(&event)?;
        Ok(Self { event, map })
    }

    pub(super) fn event(&self) -> &File {
        &self.event
    }

    /// Fills `copy` with the whole records that came since the last call, and frees their room.
    pub(super) fn take(&mut self, copy: &mut Vec<u8>) {
        let [head, tail] = [offset_of!(Control, data_head), offset_of!(Control, data_tail)]
            // SAFETY: both are aligned words of the first page, which the kernel uses atomically.
            .map(|at| unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(at).cast()) });
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let capacity = self.map.len() - PAGE as usize;
        let (start, length) = (from as usize % capacity, ((to - from) as usize).min(capacity));
        let first = length.min(capacity - start);
        copy.clear();
        for (at, count) in [(start, first), (0, length - first)] {
            // SAFETY: it lies within the data, and the kernel leaves it alone until the tail moves.
            copy.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.map.as_ptr().add(PAGE as usize + at), count)
            });
        }
        tail.store(to, Ordering::Release);
    }
}
