//! Chooses which instruction to replace with a branch at each function entry and return.

use std::cell::LazyCell;

use foldhash::HashSet;

use super::functions::{Functions, is_trap};
use super::instruction::{Instruction, LENGTH, decode};
use super::liveness::IN_USE;
use crate::arch::exits::{self, Code, Transfer};
use crate::arch::function::{Exit, Footprint, FunctionWindows, WantedFunction};

const UNKNOWN: &str = "its function has no unwind table";
const ENTERED: &str = "a branch may lead to the instruction after its `bti` or `paciasp`";
const TAKEN: &str = "another probe or a marker needs its first instruction";
const UNMOVABLE: &str = "its first instruction cannot be moved";

/// The single instruction that we overwrite with a branch to a trampoline.
#[derive(Clone, Copy, Debug)]
pub(super) struct Replaced {
    pub(super) address: u64,
    pub(super) word: u32,
    /// Whether this instruction serves both as a function's entry and as a traced return.
    pub(super) is_shared: bool,
}

/// Finds the instructions to replace at the entries and returns of the `wanted` functions. Refuses
/// an entry whose instruction is at an address in `markers`.
pub(super) fn find(
    file: &object::File<'_>,
    markers: &[u64],
    wanted: &[WantedFunction<'_>],
) -> FunctionWindows<Replaced> {
    let functions = Functions::new(file);
    let mut found =
        FunctionWindows { exits: exits::list(&functions, wanted), ..Default::default() };
    let word_at = |at: u64| functions.words(&(at..at.saturating_add(LENGTH))).next().map(|it| it.1);
    let replace = |address: u64| {
        if functions.at(address).ok_or(UNKNOWN)?.may_use_scratch {
            return Err(IN_USE);
        }
        Ok(Replaced { address, word: word_at(address).ok_or(UNKNOWN)?, is_shared: false })
    };
    let mut traps: HashSet<u64> = markers.iter().copied().collect();
    for &exit in found.exits.values().flatten().flatten() {
        match exit {
            Exit::Return(address) => _ = found.returns.insert(address, replace(address)),
            Exit::Escape(address) => _ = traps.insert(address),
        }
    }
    let entries: HashSet<u64> = wanted.iter().map(|it| it.address).collect();
    let entered = LazyCell::new(|| {
        let targets = functions.branches().map(|(_, target)| target);
        targets.filter(|it| entries.contains(&it.wrapping_sub(LENGTH))).collect::<HashSet<u64>>()
    });
    let at_entry = |site: u64| {
        let mut address = site;
        // An indirect call must land on `bti` or `paciasp`, so patch the instruction after it.
        if is_landing_pad(replace(site)?.word) {
            address += LENGTH;
            if entries.contains(&address)
                || entered.contains(&address)
                || may_be_in_table(&functions, address)
            {
                return Err(ENTERED);
            }
        }
        let replaced = replace(address)?;
        if traps.contains(&address) {
            return Err(TAKEN);
        }
        if can_move(replaced.word) { Ok(replaced) } else { Err(UNMOVABLE) }
    };
    for &site in &entries {
        let mut entry = at_entry(site);
        if let Ok(entry) = &mut entry
            && let Some(Ok(exit)) = found.returns.get_mut(&entry.address)
        {
            entry.is_shared = true;
            exit.is_shared = true;
        }
        found.entries.insert(site, entry);
    }
    found
}

/// The code ranges that [`find`] would patch. This works on any host architecture.
pub(crate) fn footprints(
    file: &object::File<'_>,
    wanted: &[WantedFunction<'_>],
) -> FunctionWindows<Footprint> {
    let footprint = |window| Footprint { window, ..Footprint::default() };
    find(file, &[], wanted).map(
        |site, entry| footprint(site..entry.address + LENGTH),
        |site, exit| footprint(site..if exit.is_shared { site } else { site + LENGTH }),
    )
}

/// Whether `address` may be a jump table's target. We assume so if its function has an indirect
/// branch at which the stack depth is the same as at `address`.
fn may_be_in_table(functions: &Functions<'_>, address: u64) -> bool {
    let depth = |at: u64| functions.depth_at(at).map(|it| it.1);
    let transfers = functions.at(address).map_or(&[][..], |it| &it.transfers);
    let mut indirect = transfers.iter().filter(|it| matches!(it.1, Transfer::Indirect { .. }));
    indirect.any(|&(branch, _)| depth(branch) == depth(address))
}

/// Whether the instruction is `bti`, `paciasp` or `pacibsp`.
fn is_landing_pad(word: u32) -> bool {
    word & !0xc0 == 0xd503_241f || word & !0x40 == 0xd503_233f
}

/// Whether the instruction can be moved to a trampoline without needing a spare register.
fn can_move(word: u32) -> bool {
    let is_system_call = word & 0xffe0_001c == 0xd400_0000;
    let is_jump_target = word & !0xc0 == 0xd503_241f;
    match decode(word, 0) {
        Instruction::Call { .. }
        | Instruction::CallRegister { .. }
        | Instruction::CallSigned
        | Instruction::LoadLiteral { .. } => false,
        _ => !(is_system_call || is_jump_target || is_trap(word)),
    }
}
