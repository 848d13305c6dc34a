//! Strings on kernels that may overrun their own buffer for one (CVE-2024-50067).
//!
//! A `string` fetch argument has no bound, so there each string is fetched as an array of words.
//! This is the one ability that goes by version, because trying it would do the harm.

use std::fs;

use crate::arch::MIN_PAGE_SIZE as PAGE;
use crate::event::Value;
use crate::read::perfdata::until_nul;

/// Whether the running kernel is known to have the fix.
pub(super) fn is_kernel_fixed() -> bool {
    let read =
        |name: &str| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
    has_fix(&read("osrelease"), &read("version"))
}

fn has_fix(release: &str, build: &str) -> bool {
    // Debian's release has 0 as its third number, and the true one in `uname -v`.
    let version = build.split_once("Debian ").map_or(release, |(_, rest)| rest);
    let mut numbers =
        version.split(|c: char| !c.is_ascii_digit()).map(|it| it.parse().unwrap_or(0));
    match [(); 3].map(|()| numbers.next().unwrap_or(0_u32)) {
        [6, 1, patch] => patch >= 118,
        [6, 6, patch] => patch >= 59,
        [6, 11, patch] => patch >= 6,
        [major, minor, _] => (major, minor) >= (6, 12),
    }
}

/// Whether the NUL after `length` bytes of a string at `address` was really read. If the next page
/// is not mapped, a word that reaches into it is zero, wholly or from there.
pub(super) fn surely_ends(address: u64, length: usize) -> bool {
    let end = address.wrapping_add(length as u64) % PAGE;
    end != 0 && (!length.is_multiple_of(8) || end <= PAGE - 8)
}

/// The string at `address`, given the `words` that were fetched there.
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
    fn only_kernels_that_are_known_to_be_fixed_count() {
        assert!(has_fix("6.1.0-50-cloud-amd64", "#1 SMP Debian 6.1.170-1 (2026-05-01)"));
        assert!(!has_fix("6.1.0-18-amd64", "#1 SMP Debian 6.1.76-1 (2024-02-01)"));
        assert!(!has_fix("6.8.0-31-generic", "#31-Ubuntu SMP"));
        assert!(!has_fix("", ""));
        assert!(has_fix("7.0.13", "#1 SMP"));
    }

    #[test]
    fn zeros_count_as_an_empty_string_only_in_memory_that_was_read() {
        assert_eq!(from_words(0x1000, b"ab\0\0\0\0\0\0"), Ok(Value::Str(b"ab")));
        assert_eq!(from_words(0x1000, b"\0b\0\0\0\0\0\0"), Ok(Value::Str(b"")));
        assert_eq!(from_words(0x1000, b"abcdefgh"), Ok(Value::CutStr(b"abcdefgh")));
        assert_eq!(from_words(0x1ffe, b"ab\0\0\0\0\0\0"), Ok(Value::CutStr(b"ab")));
        assert!(from_words(0x1000, &[0; 8]).is_err());
    }
}
