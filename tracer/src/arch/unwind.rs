//! Unwinds one stack frame, using DWARF call frame information (CFI).

use gimli::{
    AArch64, CfaRule, EhFrame, Encoding, EndianSlice, EvaluationResult, LittleEndian, Register,
    RegisterRule, UnwindExpression, UnwindTableRow, X86_64,
};

use super::frame::AARCH64_ADDRESS_MASK;
pub(crate) use super::frame::FrameRegisters;
use super::isa::Isa;

pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Reads a word of the stack.
pub(crate) type ReadWord<'a> = dyn FnMut(u64) -> Option<u64> + 'a;

/// How a function is using the frame pointer register at a given instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FramePointer {
    /// The frame pointer points to the function's own frame.
    Own,
    /// The register still holds the caller's value, so a walk by frame pointers skips the caller.
    Untouched,
    /// The function uses the register for something else, so it may hold anything.
    Reused,
}

/// How to unwind from a stack frame to its caller's frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// There is no caller: the thread starts here.
    Outermost,
    Offsets(Offsets),
    /// The CFI rules need full evaluation, as in a signal frame or on a realigned stack.
    Expressions,
}

/// CFI rules that are plain offsets, as nearly all are. They can be cached, since applying them
/// does not need `.eh_frame`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offsets {
    isa: Isa,
    /// Whether `cfa` counts from the frame pointer, and not from the stack pointer.
    is_from_frame_pointer: bool,
    cfa: i64,
    /// Where the caller's frame pointer and the return address are saved, relative to the CFA.
    frame_pointer: Option<i64>,
    return_address: i64,
}

/// The innermost frame of a perf sample. `get` reads a register by its `sample_regs_user` bit.
pub(crate) fn frame_of_sample(
    isa: Isa,
    get: impl Fn(u32) -> Option<u64>,
) -> Option<FrameRegisters> {
    let ([pc, sp, fp], link) = match isa {
        // PERF_REG_X86_IP, _SP and _BP.
        Isa::X86_64 => ([8, 7, 6], None),
        // PERF_REG_ARM64_PC, _SP and _X29, and then _LR.
        Isa::Aarch64 => ([32, 31, 29], get(30)),
    };
    Some(FrameRegisters { pc: get(pc)?, stack_pointer: get(sp)?, frame_pointer: get(fp)?, link })
}

fn registers(isa: Isa) -> [Register; 3] {
    match isa {
        Isa::X86_64 => [X86_64::RSP, X86_64::RBP, X86_64::RA],
        Isa::Aarch64 => [AArch64::SP, AArch64::X29, AArch64::X30],
    }
}

#[inline]
fn without_signature(isa: Isa, address: u64) -> u64 {
    if isa == Isa::Aarch64 { address & AARCH64_ADDRESS_MASK } else { address }
}

pub(crate) fn section(isa: Isa, data: &[u8]) -> EhFrame<Slice<'_>> {
    let mut section = EhFrame::new(data, LittleEndian);
    section.set_address_size(8);
    if isa == Isa::Aarch64 {
        section.set_vendor(gimli::Vendor::AArch64);
    }
    section
}

pub(crate) fn method(isa: Isa, row: &UnwindTableRow<usize>) -> Method {
    let [stack_pointer, frame_pointer, return_address] = registers(isa);
    let return_address = match row.register(return_address) {
        Some(RegisterRule::Offset(at)) => at,
        Some(RegisterRule::Undefined) => return Method::Outermost,
        // On x86-64, no rule means no caller. On aarch64 it means that x30 has the return address.
        None if isa == Isa::X86_64 => return Method::Outermost,
        _ => return Method::Expressions,
    };
    let saved_at = match row.register(frame_pointer) {
        None | Some(RegisterRule::SameValue) => None,
        Some(RegisterRule::Offset(at)) => Some(at),
        Some(_) => return Method::Expressions,
    };
    match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset }
            if register == stack_pointer || register == frame_pointer =>
        {
            Method::Offsets(Offsets {
                isa,
                is_from_frame_pointer: register == frame_pointer,
                cfa: offset,
                frame_pointer: saved_at,
                return_address,
            })
        }
        _ => Method::Expressions,
    }
}

pub(crate) fn frame_pointer(isa: Isa, row: &UnwindTableRow<usize>) -> FramePointer {
    use RegisterRule::{Offset, SameValue};
    let [_, saved, link] = registers(isa).map(|register| row.register(register));
    let base = match row.cfa() {
        CfaRule::RegisterAndOffset { register, .. } => Some(*register),
        CfaRule::Expression(_) => None,
    };
    match (isa, saved, link) {
        (Isa::X86_64, ..) if base == Some(X86_64::RBP) => FramePointer::Own,
        (_, None | Some(SameValue), _) => FramePointer::Untouched,
        // In a function that realigns the stack, GCC still builds a normal frame at rbp.
        (Isa::X86_64, ..) if base != Some(X86_64::RSP) => FramePointer::Own,
        // x29 and x30 saved side by side form a frame record.
        (Isa::Aarch64, Some(Offset(at)), Some(Offset(next))) if next.checked_sub(at) == Some(8) => {
            FramePointer::Own
        }
        _ => FramePointer::Reused,
    }
}

#[inline]
pub(crate) fn apply(
    offsets: Offsets,
    frame: FrameRegisters,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<FrameRegisters> {
    let base =
        if offsets.is_from_frame_pointer { frame.frame_pointer } else { frame.stack_pointer };
    let cfa = base.checked_add_signed(offsets.cfa)?;
    let frame_pointer = match offsets.frame_pointer.map(|at| cfa.wrapping_add_signed(at)) {
        // A slot below the stack pointer may be unreadable. It was popped, so the register will do.
        Some(slot) if slot < frame.stack_pointer => read(slot).unwrap_or(frame.frame_pointer),
        Some(slot) => read(slot)?,
        None => frame.frame_pointer,
    };
    let saved = read(cfa.checked_add_signed(offsets.return_address)?)?;
    let pc = without_signature(offsets.isa, saved);
    Some(FrameRegisters { pc, stack_pointer: cfa, frame_pointer, link: None })
}

/// Computes the caller's registers by evaluating `row`, a row of the CFI table in `section`.
pub(crate) fn evaluate(
    isa: Isa,
    section: &EhFrame<Slice<'_>>,
    row: &UnwindTableRow<usize>,
    encoding: Encoding,
    frame: FrameRegisters,
    read: &mut ReadWord<'_>,
) -> Option<FrameRegisters> {
    let [stack_pointer, frame_pointer, return_address] = registers(isa);
    let link = if isa == Isa::X86_64 { Some(frame.pc) } else { frame.link };
    let get = |register: Register| match register {
        _ if register == stack_pointer => Some(frame.stack_pointer),
        _ if register == frame_pointer => Some(frame.frame_pointer),
        _ if register == return_address => link,
        _ => None,
    };
    let run = |it: &UnwindExpression<usize>, cfa: Option<u64>, read: &mut ReadWord<'_>| {
        run_expression(it.get(section).ok()?.evaluation(encoding), cfa, get, read)
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            get(*register)?.checked_add_signed(*offset)?
        }
        CfaRule::Expression(expression) => run(expression, None, read)?,
    };
    let mut restore = |register: Register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => get(register),
        Some(RegisterRule::Offset(offset)) => read(cfa.checked_add_signed(offset)?),
        Some(RegisterRule::Expression(at)) => run(&at, Some(cfa), read).and_then(&mut *read),
        Some(RegisterRule::ValExpression(value)) => run(&value, Some(cfa), read),
        Some(RegisterRule::Register(other)) => get(other),
        Some(_) => None,
    };
    Some(FrameRegisters {
        pc: without_signature(isa, restore(return_address)?),
        stack_pointer: cfa,
        frame_pointer: restore(frame_pointer)?,
        link: None,
    })
}

fn run_expression(
    mut evaluation: gimli::Evaluation<Slice<'_>>,
    cfa: Option<u64>,
    get: impl Fn(Register) -> Option<u64>,
    read: &mut ReadWord<'_>,
) -> Option<u64> {
    /// Limits the evaluation, because a corrupt DWARF expression can loop forever.
    const MAX_OPERATIONS: u32 = 100;
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate().ok()?;
    while state != EvaluationResult::Complete {
        let resumed = match state {
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(gimli::Value::Generic(get(register)?))
            }
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(gimli::Value::Generic(read(address)?))
            }
            _ => return None,
        };
        state = resumed.ok()?;
    }
    match evaluation.as_result().last()?.location {
        gimli::Location::Address { address } => Some(address),
        _ => None,
    }
}
