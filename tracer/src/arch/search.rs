//! Searches code for an instruction's byte pattern, without disassembling the code.

use std::io::BufRead;

/// Finds each `N`-byte slice of `code` that has `byte` at index `at`, and yields it with its
/// offset. The search is fastest if `byte` is the rarest byte of the instruction sought.
pub(super) fn around<const N: usize>(
    code: &[u8],
    at: usize,
    byte: u8,
) -> impl Iterator<Item = (usize, [u8; N])> {
    let mut rest = code;
    let positions = std::iter::from_fn(move || {
        rest.skip_until(byte).ok().filter(|&skipped| skipped > 0)?;
        Some(code.len() - rest.len() - 1)
    });
    positions.filter(move |&position| code[position] == byte).filter_map(move |position| {
        let start = position.checked_sub(at)?;
        Some((start, *code[start..].first_chunk()?))
    })
}
