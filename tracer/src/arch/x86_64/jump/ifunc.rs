//! Finds the functions that an IFUNC can resolve to, if the file under analysis defines it.

use foldhash::HashSet;
use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::proof::Proof;

const MAX_STEPS: usize = 4096;

/// The resolver of the IFUNC that `jump` reaches through the GOT or the PLT, if there is one.
pub(super) fn resolver(proof: &Proof<'_>, jump: &Instruction) -> Option<u64> {
    let target = jump.near_branch_target();
    let through_slot = if jump.mnemonic() != Mnemonic::Call && proof.sections.is_in_plt(target) {
        let mut stub = proof.sections.instructions(&(target..u64::MAX));
        stub.find(|it| it.mnemonic() != Mnemonic::Endbr64)?
    } else {
        *jump
    };
    if through_slot.code() != Code::Jmp_rm64 || !through_slot.is_ip_rel_memory_operand() {
        return None;
    }
    proof.references.resolvers.get(&through_slot.ip_rel_memory_address()).copied()
}

/// The functions that the ifunc `resolver` may return, found from its `lea` instructions. Returns
/// `None` if it may return anything else.
pub(super) fn choices(proof: &Proof<'_>, resolver: u64) -> Option<Vec<u64>> {
    let mut factory = InstructionInfoFactory::new();
    let mut choices: Vec<u64> = Vec::new();
    // Each item is an address to visit, and a mask of the registers that hold a `lea` result.
    let mut pending: Vec<(u64, u16)> = vec![(resolver, 0)];
    let mut seen: HashSet<(u64, u16)> = HashSet::default();
    while let Some((address, holders)) = pending.pop() {
        if !seen.insert((address, holders)) {
            continue;
        }
        let instruction = proof.sections.instructions(&(address..u64::MAX)).next()?;
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let holds = |register: Register| register.is_gpr64() && holders & bit(register) != 0;
        match instruction.flow_control() {
            _ if seen.len() > MAX_STEPS => return None,
            FlowControl::Return if holds(Register::RAX) => {}
            FlowControl::UnconditionalBranch => pending.push((target, holders)),
            FlowControl::ConditionalBranch => pending.extend([(target, holders), (next, holders)]),
            FlowControl::Next => {
                let used = factory.info(&instruction).used_registers().iter();
                let written =
                    used.filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead));
                let mut after = written.fold(holders, |rest, it| rest & !bit(it.register()));
                let (to, from) = (instruction.op0_register(), instruction.op1_register());
                let is_choice =
                    instruction.code() == Code::Lea_r64_m && instruction.is_ip_rel_memory_operand();
                let is_copy = instruction.op0_kind() == OpKind::Register
                    && holds(from)
                    && (instruction.mnemonic() == Mnemonic::Mov
                        || (is_conditional_move(&instruction) && holds(to)));
                if is_choice {
                    choices.push(instruction.ip_rel_memory_address());
                }
                if is_choice || is_copy {
                    after |= bit(to);
                }
                pending.push((next, after));
            }
            _ => return None,
        }
    }
    // Drop addresses of data, such as the CPU feature table that a resolver reads.
    choices.retain(|it| proof.sections.code.contains(it));
    choices.sort_unstable();
    choices.dedup();
    Some(choices)
}

fn bit(register: Register) -> u16 {
    if register.is_gpr() { 1 << register.full_register().number() } else { 0 }
}

fn is_conditional_move(instruction: &Instruction) -> bool {
    instruction.condition_code() != iced_x86::ConditionCode::None
        && instruction.op1_kind() == OpKind::Register
}
