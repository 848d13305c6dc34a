//! The instruction that a jump replaces.

use std::ops::Range;

use foldhash::HashMap;
use object::{Object, ObjectSection};

use crate::arch::aarch64::instruction::LENGTH;
use crate::arch::aarch64::liveness::{self, IN_USE, IP0, IP1};
use crate::arch::aarch64::relocate::branch;
use crate::arch::marker::MarkerSite;
use crate::arch::operand::{Operand, Register};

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
    file: &object::File<'_>,
    sites: &[MarkerSite<'_>],
) -> HashMap<u64, Result<Window, &'static str>> {
    let window = |site: u64| Window {
        site,
        start: site,
        end: site + LENGTH,
        boundaries: [],
        is_call: false,
    };
    let checked = |site: &MarkerSite<'_>| check_scratch(file, site).map(|()| window(site.address));
    sites.iter().map(|site| (site.address, checked(site))).collect()
}

/// Checks that a trampoline may overwrite x16 and x17 at `site`.
fn check_scratch(file: &object::File<'_>, site: &MarkerSite<'_>) -> Result<(), &'static str> {
    if site.operands.iter().any(|operand| reads_scratch(operand)) {
        return Err(IN_USE);
    }
    let section = file.sections().find(|it| {
        it.kind() == object::SectionKind::Text
            && site.address.wrapping_sub(it.address()) < it.size()
    });
    let section = section.ok_or(IN_USE)?;
    liveness::check(section.data().map_err(|_| IN_USE)?, section.address(), site.address + LENGTH)
}

fn reads_scratch(operand: &Operand) -> bool {
    let is_scratch = |register: Register| matches!(u32::from(register.0), IP0 | IP1);
    match operand {
        Operand::Register(register) => is_scratch(*register),
        Operand::Memory(memory) => {
            memory.base.is_some_and(is_scratch)
                || memory.index.is_some_and(|index| is_scratch(index.register))
        }
        _ => false,
    }
}

/// The address ranges that nothing may jump into. Empty, as a branch covers one instruction.
pub(crate) fn accepted_windows(_file: &object::File<'_>, _instructions: &[u64]) -> Vec<Range<u64>> {
    Vec::new()
}
