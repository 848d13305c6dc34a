//! The instruction that a jump replaces.

use std::ops::Range;

use foldhash::HashMap;

use crate::arch::aarch64::instruction::LENGTH;
use crate::arch::aarch64::relocate::branch;
use crate::arch::marker::MarkerSite;

/// The length of a `b` instruction.
pub(crate) const JUMP_LENGTH: usize = LENGTH as usize;

/// The code at one site that a jump covers: its nop. Addresses are as linked.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub(crate) site: u64,
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Instruction boundaries inside the window. There are none, as it is one instruction.
    pub(crate) boundaries: [u64; 0],
    /// Whether the window is a call redirected to the trampoline. Always false on aarch64.
    pub(crate) is_call: bool,
}

impl Window {
    pub(crate) fn is_before_site(&self) -> bool {
        false
    }

    /// The bytes of a jump at `from` to `to`, unless that is out of its reach.
    pub(crate) fn jump(&self, from: u64, to: u64) -> Option<[u8; JUMP_LENGTH]> {
        branch(from, to).map(u32::to_le_bytes)
    }
}

/// The window of each of `sites`.
pub(crate) fn windows(
    _file: &object::File<'_>,
    sites: &[MarkerSite<'_>],
) -> HashMap<u64, Result<Window, &'static str>> {
    let window = |site: u64| Window {
        site,
        start: site,
        end: site + LENGTH,
        boundaries: [],
        is_call: false,
    };
    sites.iter().map(|site| (site.address, Ok(window(site.address)))).collect()
}

/// The address ranges that nothing may jump into. Empty, as a branch covers one instruction.
pub(crate) fn accepted_windows(_file: &object::File<'_>, _instructions: &[u64]) -> Vec<Range<u64>> {
    Vec::new()
}
