//! Works out which bytes of a word-by-word fetch the kernel really read.
//!
//! The kernel records zeros for a word that it cannot read. So we trust zeros only in a page that
//! is known to be readable, for example because another byte fetched from it is not 0.

use crate::arch::MIN_PAGE_SIZE as PAGE;
use crate::arch::uprobe::CUTS_WORDS_EARLY;

/// A copy of the target's memory from `start` on, which the kernel fetched one word at a time.
pub(super) struct Window<'a> {
    pub(super) start: u64,
    pub(super) bytes: &'a [u8],
    /// An address that is known to be readable, because the kernel could fetch a string there.
    pub(super) readable: Option<u64>,
}

impl<'a> Window<'a> {
    /// The `length` bytes at `offset` (a multiple of 8), if we are sure that the kernel read them.
    pub(super) fn get(&self, offset: usize, length: usize) -> Option<&'a [u8]> {
        let bytes = self.bytes.get(offset..offset + length)?;
        let Some(last) = length.checked_sub(1).map(|last| offset + last) else {
            return Some(bytes);
        };
        let mut ends = (offset..last).step_by(PAGE as usize).chain([last]);
        // If the last word reaches into an unmapped page, the kernel zeroes all or part of it, so
        // check that word separately.
        let word_end = last / 8 * 8 + 8;
        let proof = self.bytes.get(if CUTS_WORDS_EARLY { last } else { word_end - 8 }..word_end)?;
        let is_last_word_read =
            proof.iter().any(|&byte| byte != 0) || self.is_page_readable(word_end - 1);
        (is_last_word_read && ends.all(|at| self.is_page_readable(at))).then_some(bytes)
    }

    fn is_page_readable(&self, at: usize) -> bool {
        let address = self.start.wrapping_add(at as u64);
        let before = (address % PAGE) as usize;
        let end = self.bytes.len().min(at + PAGE as usize - before);
        self.readable.is_some_and(|readable| readable / PAGE == address / PAGE)
            || self.bytes[at.saturating_sub(before)..end].iter().any(|&byte| byte != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_count_only_in_a_page_that_was_read() {
        let get = |start: u64, bytes: &'static [u8; 16], length: usize| {
            Window { start, bytes, readable: None }.get(8, length)
        };
        let header = b"x\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
        let text = b"\0\0\0\0\0\0\0\0ab\0\0\0\0\0\0";
        assert_eq!(get(0x1000, header, 4), Some(&[0; 4][..]));
        assert_eq!(get(0x1000, &[0; 16], 4), None);
        assert_eq!(get(0x1000, &[0; 16], 0), Some(&[][..]));
        // These reads fail because the bytes, or the word that holds them, reach the next page.
        assert_eq!(get(0x1ff8, header, 4), None);
        assert_eq!(get(0x1ff4, header, 4), None);
        assert_eq!(get(0x1ff6, text, 2), Some(&b"ab"[..]));
        assert_eq!(get(0x1ff6, text, 3), None);
        let cut = b"\0\0\0\0\0\0\0\0a\0\0\0\0\0\0\0";
        assert_eq!(get(0x1ff5, cut, 3).is_none(), CUTS_WORDS_EARLY);
        let checked = Window { start: 0x1ff8, bytes: &[0; 16], readable: Some(0x2003) };
        assert_eq!(checked.get(8, 4), Some(&[0; 4][..]));
    }
}
