//! Reads strings safely on kernels where a long one overruns a buffer (CVE-2024-50067).
//!
//! On those kernels a `string` fetch argument is unbounded, so we fetch an array of words instead.
//! We decide by the kernel's version, because testing for the bug would overrun the buffer.

use crate::arch::MIN_PAGE_SIZE as PAGE;
use crate::arch::uprobe::CUTS_WORDS_EARLY;
use crate::event::Value;
use crate::read::perfdata::until_nul;
use crate::sys::kernel;

/// Whether the running kernel is known to have the fix for CVE-2024-50067.
pub(super) fn is_kernel_fixed() -> bool {
    match kernel::version() {
        [6, 1, patch] => patch >= 118,
        [6, 6, patch] => patch >= 59,
        [6, 11, patch] => patch >= 6,
        [major, minor, _] => (major, minor) >= (6, 12),
    }
}

/// Whether the NUL after `length` bytes of the string at `address` really ends the string. The
/// kernel records zeros for an unmapped page, so the NUL may be false if the 8-byte word that holds
/// it reaches into the next page.
pub(super) fn surely_ends(address: u64, length: usize) -> bool {
    let end = address.wrapping_add(length as u64) % PAGE;
    let rest_of_word = 8 - length as u64 % 8;
    let is_word_in_page = end + rest_of_word <= PAGE;
    let is_word_read = !length.is_multiple_of(8) && !CUTS_WORDS_EARLY;
    end != 0 && (is_word_in_page || is_word_read)
}

/// Decodes the string at `address` from the raw `words` that the probe read there.
pub(super) fn from_words(address: u64, words: &[u8]) -> Result<Value<'_>, &'static str> {
    let text = until_nul(words);
    let in_first_page = words.len().min((PAGE - address % PAGE) as usize / 8 * 8);
    match text.len() {
        0 if words[..in_first_page].iter().any(|&byte| byte != 0) => Ok(Value::Str(text)),
        0 => Err("on this kernel, perf cannot tell an empty string from a bad pointer"),
        length if length < words.len() && surely_ends(address, length) => Ok(Value::Str(text)),
        _ => Ok(Value::CutStr(text)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_count_as_an_empty_string_only_in_memory_that_was_read() {
        assert_eq!(from_words(0x1000, b"ab\0\0\0\0\0\0"), Ok(Value::Str(b"ab")));
        assert_eq!(from_words(0x1000, b"\0b\0\0\0\0\0\0"), Ok(Value::Str(b"")));
        assert_eq!(from_words(0x1000, b"abcdefgh"), Ok(Value::CutStr(b"abcdefgh")));
        assert_eq!(from_words(0x1ffe, b"ab\0\0\0\0\0\0"), Ok(Value::CutStr(b"ab")));
        assert!(from_words(0x1000, &[0; 8]).is_err());
    }
}
