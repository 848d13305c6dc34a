//! Chooses the instruction that each jump replaces on aarch64.

use std::ops::Range;

use foldhash::HashMap;
use object::{Object, ObjectSection};

use super::trampoline::Trampoline;
use crate::arch::aarch64::function_sites::{self, Replaced};
use crate::arch::aarch64::instruction::LENGTH;
use crate::arch::aarch64::liveness::{self, IN_USE, IP0, IP1};
use crate::arch::aarch64::relocate::branch;
use crate::arch::function::{Footprint, FunctionWindows, WantedFunction};
use crate::arch::marker::MarkerSite;
use crate::arch::operand::{Operand, Register};
use crate::arch::trampoline::RelayBytes;

pub(crate) const JUMP_LENGTH: usize = LENGTH as usize;

/// The instruction that our branch replaces: a marker's nop, a return, or a function's first
/// instruction after any `bti` or `paciasp`. Addresses are link-time ones. See the x86-64 `Window`
/// for what the fields mean. Several of them are constant on aarch64.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub(crate) site: u64,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(super) resume_at: u64,
    /// The replaced instruction, if the trampoline must run it after recording the hit.
    pub(super) moved: Option<u32>,
    pub(crate) boundaries: [u64; 0],
    pub(crate) is_call: bool,
    pub(crate) pushed: i32,
    pub(crate) saved_frame_pointer: Option<i32>,
    pub(crate) then: Option<u64>,
}

impl Window {
    fn new(site: u64, start: u64, moved: Option<u32>) -> Self {
        Self {
            site,
            start,
            end: start + LENGTH,
            resume_at: start + LENGTH,
            moved,
            boundaries: [],
            is_call: false,
            pushed: 0,
            saved_frame_pointer: None,
            then: None,
        }
    }

    /// A copy of this window whose trampoline jumps to `address` when it is done.
    pub(crate) fn going_on_at(&self, address: u64) -> Self {
        Self { resume_at: address, ..self.clone() }
    }

    pub(crate) fn is_before_site(&self) -> bool {
        false
    }

    /// Whether a jump is written here. A return that shares the entry's jump has none of its own.
    pub(crate) fn has_jump(&self) -> bool {
        self.start < self.end
    }

    /// The addresses that the window's relay overwrites. Always empty, as only x86-64 has relays.
    pub(crate) fn relay_code(&self) -> Range<u64> {
        0..0
    }

    pub(crate) fn relay_bytes(&self, _bias: u64, _trampoline: &Trampoline) -> Option<RelayBytes> {
        None
    }

    pub(crate) fn footprint(&self) -> Footprint {
        Footprint { window: self.site..self.end, ..Footprint::default() }
    }

    pub(crate) fn jump(&self, from: u64, to: u64) -> Option<Vec<u8>> {
        branch(from, to).map(|word| word.to_le_bytes().into())
    }
}

/// For each marker site, the instruction that its jump replaces, or why it cannot have a jump.
pub(crate) fn windows(
    file: &object::File<'_>,
    sites: &[MarkerSite<'_>],
) -> HashMap<u64, Result<Window, &'static str>> {
    let checked = |site: &MarkerSite<'_>| {
        check_scratch(file, site).map(|()| Window::new(site.address, site.address, None))
    };
    sites.iter().map(|site| (site.address, checked(site))).collect()
}

pub(crate) fn function_windows(
    file: &object::File<'_>,
    markers: &[u64],
    _armed: &[&Window],
    wanted: &[WantedFunction<'_>],
) -> FunctionWindows<Window> {
    let at_entry = |site: u64, Replaced { address, word, is_shared }| {
        if is_shared {
            Window { then: Some(address), resume_at: address, ..Window::new(site, address, None) }
        } else {
            Window::new(site, address, Some(word))
        }
    };
    let at_return = |site: u64, Replaced { word, is_shared, .. }| {
        let window = Window::new(site, site, Some(word));
        if is_shared { Window { end: site, ..window } } else { window }
    };
    function_sites::find(file, markers, wanted).map(at_entry, at_return)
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

/// The ranges that nothing may jump into. There are none, as our branch covers one instruction.
pub(crate) fn accepted_windows(_file: &object::File<'_>, _instructions: &[u64]) -> Vec<Range<u64>> {
    Vec::new()
}
