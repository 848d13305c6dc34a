//! Allocates the bytes of a file's code to the jumps that we write, so that no two overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic};

use super::proof::Proof;
use super::window::{self, JUMP_LENGTH, Relay, SHORT_JUMP_LENGTH, Window};
use crate::arch::x86_64::code::TRAP;

const TAKEN: &str = "another probe or a marker lies in the 5 bytes that a jump would take";

const LONG: u64 = JUMP_LENGTH as u64;
/// How many bytes at a function's start may be needed for a jump at its entry.
const PROLOGUE: u64 = 9;

pub(super) struct Room<'a> {
    pub(super) proof: &'a Proof<'a>,
    /// The entries of the traced functions. A jump may start at an entry, but not run across one.
    pub(super) entries: BTreeSet<u64>,
    /// The addresses that may need a trap: markers, and tail calls that we cannot follow.
    pub(super) traps: BTreeSet<u64>,
    /// Maps the start of each reserved address range to its end.
    taken: BTreeMap<u64, u64>,
}

impl<'a> Room<'a> {
    /// Creates an allocator in which `markers` and the bytes of `windows` are already reserved.
    pub(super) fn new<'w>(
        proof: &'a Proof<'a>,
        markers: impl Iterator<Item = u64>,
        windows: impl Iterator<Item = &'w Window>,
    ) -> Self {
        let ranges = windows.flat_map(|it| [it.extent(), it.relay_code()]);
        let taken = ranges.filter(|it| !it.is_empty()).map(|it| (it.start, it.end)).collect();
        Self { proof, entries: BTreeSet::new(), traps: markers.collect(), taken }
    }

    fn is_free(&self, range: &Range<u64>) -> bool {
        let previous = self.taken.range(..range.end).next_back();
        previous.is_none_or(|(_, &end)| end <= range.start)
            && self.traps.range(range.clone()).next().is_none()
    }

    fn has_entry(&self, range: &Range<u64>) -> bool {
        self.entries.range(range.clone()).next().is_some()
    }

    /// Reserves the bytes of `window`. Fails if other code may jump into them, or if any byte at or
    /// after the address `from` is already reserved.
    pub(super) fn take(&mut self, window: &Window, from: u64) -> Result<(), &'static str> {
        let extent = window.extent();
        let needed = from..extent.end;
        if (!needed.is_empty() && !self.is_free(&needed)) || self.has_entry(&window.closed()) {
            return Err(TAKEN);
        }
        let redirected = window.moved.iter().filter(|it| window.redirects(it));
        let redirected: Vec<u64> = redirected.map(Instruction::ip).collect();
        self.proof.nothing_else_enters(extent.start, &window.closed(), &redirected)?;
        self.taken.insert(extent.start, extent.end);
        Ok(())
    }

    /// Reserves a relay within reach of `window`'s short jump. Returns false if there is no room.
    pub(super) fn add_relay(&mut self, window: &mut Window) -> bool {
        let next = window.start + SHORT_JUMP_LENGTH as u64;
        let reach = next.saturating_sub(128)..next + 128;
        let found = self.in_padding(&reach).or_else(|| self.by_displacing(&reach, next));
        let Some(relay) = found else { return false };
        self.taken.insert(relay.code.start, relay.code.end);
        window.set_relay(relay);
        true
    }

    /// Yields each nearby function's start, with its instructions and padding around `reach`.
    fn code_near(&self, reach: &Range<u64>) -> impl Iterator<Item = (u64, Vec<Instruction>)> {
        let Proof { sections, functions, .. } = self.proof;
        let near = reach.start.saturating_sub(32)..reach.end + 32;
        functions.overlapping(&near).filter_map(move |at| {
            let (all, code) = (&functions.decoded(at)?.instructions, &functions.entries[at].code);
            let first = *all.get(all.partition_point(|&it| it < near.start))?;
            let next = functions.entries.get(at + 1).map_or(u64::MAX, |it| it.code.start);
            let instructions = sections.instructions(&(first..next.max(code.end).min(near.end)));
            let is_known = |it: &Instruction| it.ip() < code.end || is_padding(it);
            Some((code.start, instructions.take_while(is_known).collect()))
        })
    }

    /// Finds room for a 5-byte jump in unreachable padding after a `ret` or a `jmp`.
    fn in_padding(&self, reach: &Range<u64>) -> Option<Relay> {
        for (_, code) in self.code_near(reach) {
            for (index, last) in code.iter().enumerate().filter(|it| window::always_leaves(it.1)) {
                let padding = code[index + 1..].iter().take_while(|it| is_padding(it));
                let Some(end) = padding.last().map(Instruction::next_ip) else { continue };
                // A thread that hits a trap on a `ret` stops one byte later. A relay must not start
                // there, or the thread would seem to be about to take the relay.
                let first = last.next_ip().max(last.ip() + TRAP.len() as u64 + 1);
                let mut places = (first..end).map(|start| start..start + LONG);
                if let Some(code) = places.find(|it| reach.contains(&it.start) && self.is_free(it))
                    && code.end <= end
                    && self.is_unreached(last.ip(), &(last.next_ip()..code.end))
                {
                    return Some(Relay { jump_at: code.start, code, displaced: Vec::new() });
                }
            }
        }
        None
    }

    /// Makes room for a relay by moving at least ten bytes of instructions to the trampoline. Five
    /// bytes become a jump to the moved code, and the next five hold the relay.
    fn by_displacing(&self, reach: &Range<u64>, near: u64) -> Option<Relay> {
        let mut candidates: Vec<(bool, Relay)> = Vec::new();
        for (function, code) in self.code_near(reach) {
            // Do not displace an entry, a return address or a landing pad: each may need a trap.
            for index in (1..code.len()).filter(|&it| code[it - 1].mnemonic() != Mnemonic::Call) {
                let start = code[index].ip();
                let run = code[index..].iter().take_while(|it| it.ip() < start + 2 * LONG);
                let displaced: Vec<Instruction> =
                    run.take_while(|it| is_plain(it)).copied().collect();
                let code = start..displaced.last().map_or(start, Instruction::next_ip);
                let jump_at = start + LONG;
                if code.end >= jump_at + LONG && reach.contains(&jump_at) && self.is_free(&code) {
                    candidates
                        .push((start < function + PROLOGUE, Relay { code, jump_at, displaced }));
                }
            }
        }
        candidates.sort_by_key(|(is_in_prologue, it)| (*is_in_prologue, it.jump_at.abs_diff(near)));
        candidates.into_iter().map(|(_, relay)| relay).find(|Relay { code, .. }| {
            !self.entries.contains(&code.start)
                && !self.proof.may_be_landing_pad(code.start)
                && self.is_unreached(code.start, &(code.start + 1..code.end))
        })
    }

    fn is_unreached(&self, instruction: u64, closed: &Range<u64>) -> bool {
        !self.has_entry(closed) && self.proof.nothing_enters(instruction, closed).is_ok()
    }
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

fn is_plain(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Next
        && !is_padding(instruction)
        && window::check_movable(instruction).is_ok()
}
