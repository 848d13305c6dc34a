//! Tells the tracer which file a function lies in, before the first record that names it.
//!
//! We read `/proc/self/maps`, because the loader's list of libraries needs a lock that a hook must
//! not wait for.

use core::cell::{Cell, UnsafeCell};

use crate::arch::MIN_PAGE_SIZE;
use crate::layout::{MAX_RECORD, tag};
use crate::ring::Ring;
use crate::sys::File;

const REMEMBERED: usize = 256;

/// The mappings for which this thread has written a `MAP` record.
#[repr(C)]
pub(crate) struct Maps {
    /// `recent` is the index in `known` that matched last, and `next` is the one to replace next.
    recent: Cell<u8>,
    next: Cell<u8>,
    known: [Cell<(usize, usize)>; REMEMBERED],
    /// Buffers for reading the maps file. They are here because a signal stack may be too small.
    line: UnsafeCell<[u64; MAX_RECORD - 1]>,
    chunk: UnsafeCell<[u8; MIN_PAGE_SIZE]>,
}

fn holds((start, length): (usize, usize), address: usize) -> bool {
    address.wrapping_sub(start) < length
}

impl Maps {
    #[inline]
    pub(crate) fn knows(&self, address: usize) -> bool {
        holds(self.known[usize::from(self.recent.get())].get(), address) || {
            let at = self.known.iter().position(|known| holds(known.get(), address));
            at.inspect(|&at| self.recent.set(at as u8)).is_some()
        }
    }

    pub(crate) fn forget(&self) {
        for known in self.known.iter() {
            known.set((0, 0));
        }
        self.next.set(0);
    }

    /// Writes a `MAP` record if `address` is in a new mapping. `None` if the write fails.
    ///
    /// # Safety
    /// Signals must be blocked, so that a signal handler cannot use the same buffers.
    pub(crate) unsafe fn announce(&self, ring: &Ring, address: usize) -> Option<()> {
        if self.knows(address) {
            return Some(());
        }
        // SAFETY: the buffers are this thread's own, and with signals blocked no handler uses them.
        let (line, chunk) = unsafe { (&mut *self.line.get(), &mut *self.chunk.get()) };
        // If no mapping contains the address, cache its page anyway, to avoid repeated searches.
        let mut range = (address / MIN_PAGE_SIZE * MIN_PAGE_SIZE, MIN_PAGE_SIZE);
        if let Some((found, words)) = find(address, line, chunk) {
            ring.push(tag::MAP, line.get(..words)?)?;
            range = found;
        }
        let at = self.next.replace(self.next.get().wrapping_add(1));
        self.known[usize::from(at)].set(range);
        Some(())
    }
}

/// Copies the maps line for `address` into `line`. Returns the mapping's range and the words used.
fn find(address: usize, line: &mut [u64], chunk: &mut [u8]) -> Option<((usize, usize), usize)> {
    // Use thread-self, because /proc/self/maps is empty once the main thread has exited.
    let file = File::open(c"/proc/thread-self/maps", false)?;
    parse(address, line, chunk, |chunk| file.read(chunk))
}

/// Like [`find`], but gets the text of the maps file by calling `read` for each chunk.
fn parse(
    address: usize,
    line: &mut [u64],
    chunk: &mut [u8],
    mut read: impl FnMut(&mut [u8]) -> Option<usize>,
) -> Option<((usize, usize), usize)> {
    let mut bounds: [usize; 2] = [0; 2];
    let mut column: usize = 0;
    let mut length: usize = 0;
    loop {
        let filled = read(chunk).filter(|&filled| filled > 0)?;
        for &byte in chunk.get(..filled)? {
            if byte == b'\n' {
                let range = (bounds[0], bounds[1].wrapping_sub(bounds[0]));
                if holds(range, address) {
                    return Some((range, length.div_ceil(8).min(line.len())));
                }
                bounds = [0; 2];
                column = 0;
                length = 0;
                continue;
            }
            match (bounds.get_mut(column), char::from(byte).to_digit(16)) {
                (Some(bound), Some(digit)) => *bound = *bound << 4 | digit as usize,
                _ => column += 1,
            }
            if let Some(word) = line.get_mut(length / 8) {
                let earlier = if length.is_multiple_of(8) { 0 } else { *word };
                *word = earlier | u64::from(byte) << (length % 8 * 8);
            }
            length += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    const MAPS: &str = "1000-2000 r-xp 00000000 08:01 7 /bin/a long name\n\
                        7f00a000-7f00c000 r-xp 00001000 08:01 9 /b\n";

    fn line_of(address: usize, words: usize, chunk: usize) -> Option<((usize, usize), String)> {
        let mut text = MAPS.as_bytes();
        let mut line = vec![0; words];
        let read = |chunk: &mut [u8]| text.read(chunk).ok();
        let (range, words) = parse(address, &mut line, &mut vec![0; chunk], read)?;
        let bytes = line[..words].iter().flat_map(|word| word.to_le_bytes()).collect();
        Some((range, String::from_utf8(bytes).unwrap().trim_end_matches('\0').to_owned()))
    }

    #[test]
    fn a_line_is_found_however_the_reads_cut_it() {
        let second = MAPS.lines().nth(1).unwrap().to_owned();
        for chunk in 1..100 {
            assert_eq!(
                line_of(0x7f00_bfff, 16, chunk),
                Some(((0x7f00_a000, 0x2000), second.clone()))
            );
            assert_eq!(line_of(0x2000, 16, chunk), None);
        }
    }

    #[test]
    fn a_long_line_is_cut_to_the_buffer() {
        assert_eq!(line_of(0x1000, 2, 64), Some(((0x1000, 0x1000), MAPS[..16].to_owned())));
    }
}
