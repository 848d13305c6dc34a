//! Finds an instruction in code, without decoding what comes before it.

use std::io::BufRead;

/// Each run of `N` bytes in `code` that has `byte` at index `at`, with the run's offset. Choose the
/// instruction's rarest byte, because only the search for that one is fast.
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
