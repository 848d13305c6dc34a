//! Finds the instructions by which control leaves a function, so that its exits can be listed.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::depths::EMPTY;
use super::ifunc;
use super::proof::Proof;
use crate::arch::exits::{Code, Transfer};
use crate::arch::unwind_tables::Depth;

pub(super) struct Transfers<'a> {
    pub(super) proof: &'a Proof<'a>,
    /// Maps an IFUNC resolver to the functions that it may choose, or to `None` to skip the IFUNC.
    pub(super) resolve: &'a dyn Fn(u64) -> Option<Vec<u64>>,
}

impl Code for Transfers<'_> {
    const EMPTY: Depth = EMPTY;

    fn depth_at(&self, address: u64) -> Option<(usize, Depth)> {
        let (at, function) = self.proof.functions.at(address)?;
        if function.has_disguised_jump || self.proof.sections.is_in_plt(address) {
            return None;
        }
        // Give up if a landing pad may lie in another FDE, since we would miss that FDE's returns.
        if self.proof.functions.entries[at].lsda.is_some() && !self.proof.knows_landing_pads {
            return None;
        }
        Some((at, self.proof.functions.depths(at)?.at(address)))
    }

    fn transfers(&self, fde: usize) -> Vec<(u64, Transfer)> {
        let code = &self.proof.functions.entries[fde].code;
        let indirect_jumps =
            self.proof.functions.decoded(fde).map_or(&[][..], |it| &it.indirect_jumps);
        let mut transfers = Vec::new();
        let mut last = Instruction::default();
        for instruction in self.proof.sections.instructions(code) {
            let address = instruction.ip();
            let target = instruction.near_branch_target();
            let is_jump = instruction.op0_kind() == OpKind::NearBranch64
                && instruction.mnemonic() != Mnemonic::Call;
            let choices = ifunc::resolver(self.proof, &instruction).and_then(self.resolve);
            transfers.extend(choices.iter().flatten().map(|&it| (address, Transfer::Jump(it))));
            match instruction.flow_control() {
                _ if choices.is_some() => {}
                FlowControl::Return => transfers.push((address, Transfer::Return)),
                _ if indirect_jumps.binary_search(&address).is_ok() => {
                    let is_like_switch = is_like_switch(&last, &instruction);
                    transfers.push((address, Transfer::Indirect { is_like_switch }));
                }
                FlowControl::IndirectBranch => transfers.push((address, Transfer::ThroughGot)),
                _ if is_jump && !code.contains(&target) => {
                    transfers.push((address, Transfer::Jump(target)));
                }
                _ => {}
            }
            if instruction.mnemonic() != Mnemonic::Nop || last.is_invalid() {
                last = instruction;
            }
        }
        if falls_through(&last) {
            let mut after = self.proof.sections.instructions(&(code.end..u64::MAX));
            let next = after.find(|it| it.mnemonic() != Mnemonic::Nop);
            if next.is_none_or(|it| it.mnemonic() != Mnemonic::Int3) {
                transfers.push((last.ip(), Transfer::FallThrough(next.map_or(0, |it| it.ip()))));
            }
        }
        transfers
    }

    fn detached_parts(&self) -> Vec<(u64, Depth)> {
        let mut parts = Vec::new();
        for (at, entry) in self.proof.functions.entries.iter().enumerate() {
            if !self.proof.references.callers.contains_key(&entry.code.start)
                && !self.proof.sections.is_in_plt(entry.code.start)
                && let Some(depth) = self.proof.functions.tables.first_depth(entry)
                && depth != EMPTY
                && self.proof.parents(at).is_err()
            {
                parts.push((entry.code.start, depth));
            }
        }
        parts
    }
}

/// Whether control can run past a function's `last` instruction. A final call never returns.
fn falls_through(last: &Instruction) -> bool {
    !matches!(last.mnemonic(), Mnemonic::Call | Mnemonic::Hlt | Mnemonic::Int3)
        && !matches!(
            last.flow_control(),
            FlowControl::Return
                | FlowControl::UnconditionalBranch
                | FlowControl::IndirectBranch
                | FlowControl::Exception
        )
}

/// Whether `jump` looks like a `switch`: its target comes from an `add`, or from a fixed table.
fn is_like_switch(previous: &Instruction, jump: &Instruction) -> bool {
    if jump.op0_kind() == OpKind::Register {
        previous.mnemonic() == Mnemonic::Add && previous.op0_register() == jump.op0_register()
    } else {
        jump.memory_base() == Register::None && jump.memory_index() != Register::None
    }
}
