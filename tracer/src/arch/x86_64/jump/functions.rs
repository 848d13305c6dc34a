//! Decodes each function of a file when it is first needed.

use std::cell::OnceCell;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::depths;
use super::sections::Sections;
use crate::arch::unwind_tables::{Depths, Entry, UnwindTables};

/// The code of one FDE, decoded from its start.
#[derive(Default)]
pub(super) struct Function {
    /// Where each instruction starts, in order.
    pub(super) instructions: Vec<u64>,
    /// The sorted (target, source) pairs of the direct branches that stay inside the function.
    labels: Vec<(u64, u64)>,
    /// The address of each call instruction, in ascending order.
    pub(super) calls: Vec<u64>,
    /// The sorted targets of the direct jumps that leave the function.
    pub(super) exits: Vec<u64>,
    /// The sorted addresses of its indirect `jmp` instructions, except jumps through the GOT.
    pub(super) indirect_jumps: Vec<u64>,
    /// Whether it jumps by means of a `call` or a `ret`, as a retpoline does.
    pub(super) has_disguised_jump: bool,
    /// Whether its first branch is an unconditional or indirect jump, as in a retpoline thunk.
    pub(super) is_thunk: bool,
    /// Whether an instruction has a constant that points into the function, past its start.
    pub(super) names_own_label: bool,
}

impl Function {
    /// Decodes a function. Fails on an invalid instruction, or a branch into the middle of one.
    pub(super) fn decode(code: &[u8], range: &Range<u64>, got: &[Range<u64>]) -> Option<Self> {
        let mut function = Self::default();
        let is_inside = |address: u64| range.start < address && address < range.end;
        let mut previous = Instruction::default();
        let mut is_straight = true;
        for instruction in Decoder::with_ip(64, code, range.start, DecoderOptions::NONE) {
            if instruction.is_invalid() {
                return None;
            }
            function.instructions.push(instruction.ip());
            let flow = instruction.flow_control();
            let target = instruction.near_branch_target();
            if instruction.op0_kind() == OpKind::NearBranch64 {
                if range.contains(&target) {
                    function.labels.push((target, instruction.ip()));
                } else if flow != FlowControl::Call {
                    function.exits.push(target);
                }
            }
            if instruction.mnemonic() == Mnemonic::Call {
                function.calls.push(instruction.ip());
            }
            let is_computed = match flow {
                FlowControl::IndirectBranch => {
                    let slot = instruction.ip_rel_memory_address();
                    !instruction.is_ip_rel_memory_operand()
                        || !got.iter().any(|it| it.contains(&slot))
                }
                FlowControl::Call => is_inside(target),
                FlowControl::Return => sets_return_address(&previous),
                _ => false,
            };
            if is_computed && flow == FlowControl::IndirectBranch {
                function.indirect_jumps.push(instruction.ip());
            } else {
                function.has_disguised_jump |= is_computed;
            }
            function.is_thunk |=
                is_straight && (is_computed || flow == FlowControl::UnconditionalBranch);
            is_straight &= flow == FlowControl::Next;
            let is_constant = |operand| instruction.try_immediate(operand).is_ok_and(is_inside);
            function.names_own_label |= (0..instruction.op_count()).any(is_constant);
            previous = instruction;
        }
        function.labels.sort_unstable();
        function.exits.sort_unstable();
        function.exits.dedup();
        let is_whole = previous.next_ip() == range.end;
        let is_in_step =
            function.labels.iter().all(|&(label, _)| function.has_instruction_at(label));
        (is_whole && is_in_step).then_some(function)
    }

    pub(super) fn has_computed_jump(&self) -> bool {
        self.has_disguised_jump || !self.indirect_jumps.is_empty()
    }

    pub(super) fn has_instruction_at(&self, address: u64) -> bool {
        self.instructions.binary_search(&address).is_ok()
    }

    /// Whether a direct branch in this function targets `range`, ignoring branches at `excused`.
    pub(super) fn branches_into(&self, range: &Range<u64>, excused: &[u64]) -> bool {
        let labels = &self.labels[self.labels.partition_point(|it| it.0 < range.start)..];
        let mut inside = labels.iter().take_while(|it| it.0 < range.end);
        let exit = self.exits.get(self.exits.partition_point(|&it| it < range.start));
        inside.any(|(_, source)| !excused.contains(source))
            || exit.is_some_and(|&it| it < range.end)
    }
}

fn sets_return_address(instruction: &Instruction) -> bool {
    let is_to_top_of_stack = instruction.op0_kind() == OpKind::Memory
        && instruction.memory_base() == Register::RSP
        && instruction.memory_displacement64() == 0;
    match instruction.mnemonic() {
        Mnemonic::Push => true,
        // `lock or $0, (%rsp)` is gcc's memory barrier, and leaves the return address unchanged.
        Mnemonic::Or => false,
        _ => is_to_top_of_stack,
    }
}

pub(super) struct Functions<'a> {
    sections: &'a Sections<'a>,
    pub(super) tables: UnwindTables<'a>,
    /// The FDEs, sorted by address. A function is identified by its index here.
    pub(super) entries: Vec<Entry>,
    decoded: Vec<OnceCell<Option<Box<Function>>>>,
    depths: Vec<OnceCell<Option<Depths>>>,
}

impl<'a> Functions<'a> {
    pub(super) fn new(tables: UnwindTables<'a>, sections: &'a Sections<'a>) -> Self {
        let mut entries = tables.entries().unwrap_or_default();
        entries.retain(|it| sections.code.contains(&it.code.start) && !it.code.is_empty());
        let decoded = entries.iter().map(|_| OnceCell::new()).collect();
        let depths = entries.iter().map(|_| OnceCell::new()).collect();
        Self { sections, tables, entries, decoded, depths }
    }

    pub(super) fn overlapping(&self, range: &Range<u64>) -> Range<usize> {
        let starting_before =
            |address: u64| self.entries.partition_point(|it| it.code.start < address);
        starting_before(range.start).saturating_sub(1)..starting_before(range.end)
    }

    pub(super) fn containing(&self, address: u64) -> Option<usize> {
        let at = self.entries.partition_point(|it| it.code.start <= address).checked_sub(1)?;
        self.entries[at].code.contains(&address).then_some(at)
    }

    pub(super) fn decoded(&self, at: usize) -> Option<&Function> {
        let code = &self.entries[at].code;
        let decode = || Function::decode(self.sections.bytes(code), code, &self.sections.got);
        self.decoded[at].get_or_init(|| decode().map(Box::new)).as_deref()
    }

    /// The function's stack depths, if its unwind table agrees with its code.
    pub(super) fn depths(&self, at: usize) -> Option<&Depths> {
        let entry = &self.entries[at];
        let is_exact = |it: &Depths| depths::are_exact(it, self.sections.instructions(&entry.code));
        self.depths[at].get_or_init(|| self.tables.depths(entry).filter(is_exact)).as_ref()
    }

    pub(super) fn at(&self, address: u64) -> Option<(usize, &Function)> {
        let at = self.containing(address)?;
        let function = self.decoded(at)?;
        function.has_instruction_at(address).then_some((at, function))
    }
}
