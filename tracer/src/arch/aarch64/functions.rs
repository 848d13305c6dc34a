//! Finds the branches and stack depths of each function in an aarch64 file, on first use.

use std::cell::OnceCell;
use std::ops::Range;

use foldhash::HashSet;
use gimli::AArch64;
use object::{Object, ObjectSection, SectionKind};

use super::instruction::{Condition, Instruction, LENGTH, decode, field, signed_field};
use super::liveness;
use crate::arch::exits::{Code, Transfer};
use crate::arch::unwind_tables::{self, Depth, Depths, Entry, UnwindTables};

const STACK: u32 = 31;
const FRAME_POINTER: u32 = 29;

/// The analysis of one function, which is the code that one `.eh_frame` entry (FDE) covers.
pub(super) struct Function {
    pub(super) transfers: Vec<(u64, Transfer)>,
    /// Whether the function mentions x16 or x17. Hand-written code may pass values in them.
    pub(super) may_use_scratch: bool,
    /// The stack depth at each instruction. `None` if the FDE is inexact or the code holds data.
    depths: Option<Depths>,
}

pub(super) struct Functions<'a> {
    /// The address and bytes of each section of code, other than the PLT.
    sections: Vec<(u64, &'a [u8])>,
    tables: UnwindTables<'a>,
    /// The FDEs, sorted by address. A function is identified by its index here.
    entries: Vec<Entry>,
    read: Vec<OnceCell<Function>>,
    knows_landing_pads: bool,
}

impl<'a> Functions<'a> {
    pub(super) fn new(file: &object::File<'a>) -> Self {
        let is_plt = |name: &str| name.starts_with(".plt") || name == ".iplt";
        let code = file.sections().filter(|it| it.kind() == SectionKind::Text);
        let code = code.filter(|it| !it.name().is_ok_and(is_plt));
        let sections: Vec<(u64, &[u8])> =
            code.map(|it| (it.address(), it.data().unwrap_or_default())).collect();
        let tables = UnwindTables::new(file);
        let mut entries = tables.entries().unwrap_or_default();
        entries.retain(|it| !it.code.is_empty() && bytes(&sections, &it.code).is_some());
        let areas = file.section_by_name(".gcc_except_table");
        let knows_landing_pads = entries.iter().filter_map(|it| it.lsda).all(|lsda| {
            let first = areas.as_ref().and_then(|it| it.data_range(lsda, 1).ok()?);
            first.is_some_and(unwind_tables::has_own_landing_pads)
        });
        let read = entries.iter().map(|_| OnceCell::new()).collect();
        Self { sections, tables, entries, read, knows_landing_pads }
    }

    /// The address and encoding of each instruction in `range`. Yields nothing unless `range` lies
    /// in one section.
    pub(super) fn words(&self, range: &Range<u64>) -> impl Iterator<Item = (u64, u32)> + use<'a> {
        let words = bytes(&self.sections, range).unwrap_or_default().as_chunks().0;
        range.clone().step_by(LENGTH as usize).zip(words.iter().copied().map(u32::from_le_bytes))
    }

    pub(super) fn branches(&self) -> impl Iterator<Item = (u64, u64)> {
        let ranges =
            self.sections.iter().map(|&(at, code)| at..at.saturating_add(code.len() as u64));
        ranges.flat_map(|range| self.words(&range)).filter_map(|(at, word)| {
            match decode(word, at) {
                Instruction::Branch { target, .. } | Instruction::Call { target } => {
                    Some((at, target))
                }
                _ => None,
            }
        })
    }

    fn containing(&self, address: u64) -> Option<usize> {
        let at = self.entries.partition_point(|it| it.code.start <= address).checked_sub(1)?;
        (self.entries[at].code.contains(&address) && address.is_multiple_of(LENGTH)).then_some(at)
    }

    pub(super) fn at(&self, address: u64) -> Option<&Function> {
        Some(self.function(self.containing(address)?))
    }

    fn function(&self, at: usize) -> &Function {
        self.read[at].get_or_init(|| {
            let entry = &self.entries[at];
            let words = || self.words(&entry.code);
            let transfers = self.find_transfers(&entry.code);
            let has_table = transfers.iter().any(|it| matches!(it.1, Transfer::Indirect { .. }));
            // A function that refers to an address inside itself may have data there.
            let has_data = words().any(|(address, word)| match decode(word, address) {
                Instruction::LoadLiteral { address } => entry.code.contains(&address),
                Instruction::Set { value, .. } if is_adr(word) && !has_table => {
                    value != entry.code.start && entry.code.contains(&value)
                }
                Instruction::Call { target } => {
                    target != entry.code.start && entry.code.contains(&target)
                }
                _ => false,
            });
            let is_exact = |it: &Depths| !has_data && words().all(|word| is_described(it, word));
            Function {
                transfers,
                may_use_scratch: words().any(|(_, word)| liveness::may_use(word)),
                depths: self.tables.depths(entry).filter(is_exact),
            }
        })
    }

    fn find_transfers(&self, code: &Range<u64>) -> Vec<(u64, Transfer)> {
        let mut transfers = Vec::new();
        let mut previous = 0;
        let mut falls_through = None;
        for (address, word) in self.words(code).filter(|&(_, word)| word != NOP) {
            let goes_on = match decode(word, address) {
                Instruction::Branch { target, condition } => {
                    if !code.contains(&target) {
                        transfers.push((address, Transfer::Jump(target)));
                    }
                    condition != Condition::Always
                }
                // We assume that a call at the very end of a function does not return.
                Instruction::Call { .. }
                | Instruction::CallRegister { .. }
                | Instruction::CallSigned => false,
                _ if is_return(word) => {
                    transfers.push((address, Transfer::Return));
                    false
                }
                // `br`, its authenticated forms, and `ret` through a register other than x30.
                _ if word & 0xfe00_0000 == 0xd600_0000 => {
                    let is_like_switch = previous & 0xff00_0000 == 0x8b00_0000
                        && field(previous, 0, 5) == field(word, 5, 5);
                    transfers.push((address, Transfer::Indirect { is_like_switch }));
                    false
                }
                _ => !is_trap(word),
            };
            falls_through = goes_on.then_some(address);
            previous = word;
        }
        if let Some(last) = falls_through {
            let is_padding = |&at: &u64| self.words(&(at..at + LENGTH)).any(|it| it.1 == NOP);
            let mut after = (code.end..).step_by(LENGTH as usize);
            transfers
                .push((last, Transfer::FallThrough(after.find(|it| !is_padding(it)).unwrap_or(0))));
        }
        transfers
    }
}

impl Code for Functions<'_> {
    const EMPTY: Depth = Depth::Register(AArch64::SP, 0);

    fn depth_at(&self, address: u64) -> Option<(usize, Depth)> {
        let at = self.containing(address)?;
        if self.entries[at].lsda.is_some() && !self.knows_landing_pads {
            return None;
        }
        Some((at, self.function(at).depths.as_ref()?.at(address)))
    }

    fn transfers(&self, fde: usize) -> Vec<(u64, Transfer)> {
        self.function(fde).transfers.clone()
    }

    fn detached_parts(&self) -> Vec<(u64, Depth)> {
        let first_depths = self.entries.iter().map(|it| self.tables.first_depth(it));
        let first_depths: Vec<Depth> = first_depths.map(|it| it.unwrap_or(Self::EMPTY)).collect();
        let mut parts: HashSet<usize> =
            (0..self.entries.len()).filter(|&at| first_depths[at] != Self::EMPTY).collect();
        if !parts.is_empty() {
            for (source, target) in self.branches() {
                if let Some(part) = self.containing(target)
                    && parts.contains(&part)
                    && self.containing(source).is_some_and(|it| first_depths[it] == Self::EMPTY)
                {
                    parts.remove(&part);
                }
            }
        }
        parts.into_iter().map(|at| (self.entries[at].code.start, first_depths[at])).collect()
    }
}

const NOP: u32 = u32::from_le_bytes(super::scan::NOP);

fn bytes<'a>(sections: &[(u64, &'a [u8])], range: &Range<u64>) -> Option<&'a [u8]> {
    sections.iter().find_map(|&(start, code)| {
        code.get(range.start.checked_sub(start)? as usize..range.end.checked_sub(start)? as usize)
    })
}

fn is_adr(word: u32) -> bool {
    word & 0x9f00_0000 == 0x1000_0000
}

/// Whether the instruction is `ret` through x30, `retaa` or `retab`.
fn is_return(word: u32) -> bool {
    word == 0xd65f_03c0 || word & 0xffff_fbff == 0xd65f_0bff
}

/// Whether the instruction is `brk`, `hlt` or `udf`.
pub(super) fn is_trap(word: u32) -> bool {
    matches!(word & 0xffe0_001f, 0xd420_0000 | 0xd440_0000) || word >> 16 == 0
}

/// Whether the unwind table's `depths` match what the instruction does to the stack pointer. They
/// do not if the code switches stacks, or if the table leaves out the epilogue.
fn is_described(depths: &Depths, (address, word): (u64, u32)) -> bool {
    let (before, after) = (depths.at(address), depths.at(address + LENGTH));
    match before {
        Depth::Register(AArch64::SP, depth) => match growth(word) {
            Some(0) => true,
            Some(growth) => after == Depth::Register(AArch64::SP, depth.saturating_add(growth)),
            // The size of a large frame is in a register, so only check that the depth changes.
            None => field(word, 5, 5) == STACK && after != before,
        },
        Depth::Register(AArch64::X29, _) => !loads_frame_pointer(word) || after != before,
        _ => growth(word).is_some() || field(word, 5, 5) == STACK,
    }
}

/// How many bytes the instruction adds to the stack, if that is a constant.
fn growth(word: u32) -> Option<i64> {
    let is = |mask: u32, value: u32| word & mask == value;
    let (writes_stack_pointer, has_stack_base) =
        (field(word, 0, 5) == STACK, field(word, 5, 5) == STACK);
    let is_vector = field(word, 26, 1) == 1;
    if writes_stack_pointer && is(0xbf80_0000, 0x9100_0000) {
        // `add` or `sub` with an immediate, or `mov`.
        let size = i64::from(field(word, 10, 12)) << (12 * field(word, 22, 1));
        has_stack_base.then_some(if field(word, 30, 1) == 1 { size } else { -size })
    } else if writes_stack_pointer && (is(0xbfe0_0000, 0x8b20_0000) || is(0xff80_0000, 0x9200_0000))
    {
        // `add` or `sub` with a register, or `and`.
        None
    } else if has_stack_base && is(0x3a80_0000, 0x2880_0000) {
        // `ldp` or `stp` with writeback.
        let shift = if is_vector { 2 + field(word, 30, 2) } else { 2 + field(word, 31, 1) };
        Some(-signed_field(word, 15, 7) << shift)
    } else if has_stack_base && is(0x3b20_0400, 0x3800_0400) {
        // `ldr` or `str` with writeback.
        Some(-signed_field(word, 12, 9))
    } else {
        Some(0)
    }
}

fn loads_frame_pointer(word: u32) -> bool {
    let is_first = field(word, 0, 5) == FRAME_POINTER;
    let is_pair = word & 0xfe40_0000 == 0xa840_0000;
    let is_single = word & 0xfec0_0000 == 0xf840_0000;
    (is_pair && (is_first || field(word, 10, 5) == FRAME_POINTER)) || (is_single && is_first)
}
