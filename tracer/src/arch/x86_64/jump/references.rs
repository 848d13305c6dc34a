//! The addresses that code refers to: exactly where it can be decoded, and generously elsewhere.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind};

/// How far from its target a branch with an 8-bit distance can start.
pub(crate) const SHORT_BRANCH_REACH: u64 = 130;

/// What some bytes would refer to, if an instruction started there.
pub(crate) enum Reference {
    /// The target of a call or a jump.
    Branch(u64),
    /// An address that is loaded into a register: of a label, or of a jump table.
    Address(u64),
    /// The same in the large code model, where it counts from the global offset table.
    FromGot(i64),
}

/// An instruction that ends in a 32-bit distance.
#[derive(Clone, Copy)]
enum Form {
    Branch,
    Lea,
    Movabs,
}

impl Form {
    /// From the two bytes before the distance.
    const fn of([before, last]: [u8; 2]) -> Option<Self> {
        match (before, last) {
            // call, jmp, jcc and xbegin.
            (_, 0xe8 | 0xe9) | (0x0f, 0x80..=0x8f) | (0xc7, 0xf8) => Some(Self::Branch),
            // lea DISTANCE(%rip).
            (0x8d, _) if last & 0xc7 == 5 => Some(Self::Lea),
            // The low half is enough, for files of less than 2 GiB.
            (0x48 | 0x49, 0xb8..=0xbf) => Some(Self::Movabs),
            _ => None,
        }
    }
}

/// [`Form::of`] every two bytes. Its branches would be mispredicted at every few bytes of code.
static FORMS: [Option<Form>; 1 << 16] = {
    let mut forms = [None; 1 << 16];
    let mut pair: usize = 0;
    while pair < forms.len() {
        forms[pair] = Form::of((pair as u16).to_le_bytes());
        pair += 1;
    }
    forms
};

/// Tries every byte offset of `code`, which lies at `address`, so it cannot lose step.
pub(crate) fn scan(code: &[u8], address: u64, mut found: impl FnMut(Reference)) {
    for (at, bytes) in code.array_windows::<7>().enumerate() {
        let pair = u16::from_le_bytes([bytes[1], bytes[2]]);
        let Some(form) = FORMS[usize::from(pair)] else { continue };
        let &[prefix, _, _, ref distance @ ..] = bytes;
        let distance = i64::from(i32::from_le_bytes(*distance));
        let target = address.wrapping_add(at as u64 + 7).wrapping_add_signed(distance);
        match form {
            Form::Branch => found(Reference::Branch(target)),
            // Only into a 64-bit register.
            Form::Lea if prefix & 0xf8 == 0x48 => found(Reference::Address(target)),
            Form::Lea => {}
            Form::Movabs => found(Reference::FromGot(distance)),
        }
    }
}

/// Where each two bytes that look like a short branch would go.
pub(crate) fn short_branches(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let pairs = code.array_windows().zip(address + 2..);
    pairs
        .filter(|&(&[opcode, _], _)| matches!(opcode, 0x70..=0x7f | 0xe0..=0xe3 | 0xeb))
        .map(|(&[_, distance], next)| next.wrapping_add_signed(distance.cast_signed().into()))
}

/// A function, decoded from its start.
#[derive(Default)]
pub(crate) struct Function {
    /// Where each instruction starts, in order.
    pub(crate) instructions: Vec<u64>,
    pub(crate) branch_targets: Vec<u64>,
    /// Whatever could be the address of a label or of a table.
    pub(crate) addresses: Vec<u64>,
    pub(crate) has_indirect_jump: bool,
}

impl Function {
    /// `None` unless all of `code` is instructions.
    pub(crate) fn decode(code: &[u8], address: u64) -> Option<Self> {
        let mut function = Self::default();
        for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
            if instruction.is_invalid() {
                return None;
            }
            function.instructions.push(instruction.ip());
            function.has_indirect_jump |= instruction.flow_control() == FlowControl::IndirectBranch;
            if instruction.op0_kind() == OpKind::NearBranch64 {
                function.branch_targets.push(instruction.near_branch64());
            }
            let has_address = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
            if has_address
                && (instruction.mnemonic() == Mnemonic::Lea
                    || !instruction.is_ip_rel_memory_operand())
            {
                function.addresses.push(instruction.memory_displacement64());
            }
            function.addresses.extend(instruction.try_immediate(1));
        }
        function.addresses.sort_unstable();
        function.addresses.dedup();
        Some(function)
    }

    pub(crate) fn has_instruction_at(&self, address: u64) -> bool {
        self.instructions.binary_search(&address).is_ok()
    }
}
