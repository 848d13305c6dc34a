//! One step of a stack walk, by DWARF call frame information.

use std::sync::Arc;

use framehop::Unwinder as _;
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, LittleEndian, Register, RegisterRule,
    UnwindExpression, UnwindTableRow, X86_64,
};

use super::registers::Registers;

/// Asks perf for the registers that a walk needs, and for those that give a system call's ABI.
pub(crate) const PERF_REGISTERS: &str = "--user-regs=cx,bp,sp,ip";

pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;
/// Reads a word of the stack.
pub(crate) type ReadWord<'a> = dyn FnMut(u64) -> Option<u64> + 'a;

/// The registers that a walk needs, as they are in one frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameRegisters {
    pub(crate) pc: u64,
    pub(crate) stack_pointer: u64,
    frame_pointer: u64,
}

impl FrameRegisters {
    pub(crate) fn of(registers: &Registers) -> Self {
        Self {
            pc: registers.pc(),
            stack_pointer: registers.stack_pointer(),
            frame_pointer: registers.frame_pointer(),
        }
    }

    /// From a perf sample. `get` takes a register's bit in `sample_regs_user`.
    pub(crate) fn of_sample(get: impl Fn(u32) -> Option<u64>) -> Option<Self> {
        const PERF_REG_X86_BP: u32 = 6;
        const PERF_REG_X86_SP: u32 = 7;
        const PERF_REG_X86_IP: u32 = 8;
        Some(Self {
            pc: get(PERF_REG_X86_IP)?,
            stack_pointer: get(PERF_REG_X86_SP)?,
            frame_pointer: get(PERF_REG_X86_BP)?,
        })
    }

    fn get(&self, register: Register) -> Option<u64> {
        match register {
            X86_64::RA => Some(self.pc),
            X86_64::RSP => Some(self.stack_pointer),
            X86_64::RBP => Some(self.frame_pointer),
            _ => None,
        }
    }
}

/// What a function has done with the frame pointer, at one of its instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FramePointer {
    /// It points to the function's own frame.
    Own,
    /// It is still the caller's, so a walk by frame pointers skips that caller.
    Untouched,
    /// It may hold anything.
    Reused,
}

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// There is no caller: the thread starts here.
    Outermost,
    /// By offsets from the stack or frame pointer, with [`Stepper::step`].
    Offsets,
    /// With [`evaluate`], as in a signal's frame and on a realigned stack. framehop reads no memory
    /// in an expression, and would fall back on the frame pointer without a word.
    Expressions,
}

pub(crate) fn classify(row: &UnwindTableRow<usize>) -> (Method, FramePointer) {
    let saved = row.register(X86_64::RBP);
    let is_untouched = matches!(saved, None | Some(RegisterRule::SameValue));
    let (is_plain, frame_pointer) = match (row.cfa(), &saved) {
        (CfaRule::RegisterAndOffset { register: X86_64::RBP, offset }, _) => {
            (*offset == 16 && saved == Some(RegisterRule::Offset(-16)), FramePointer::Own)
        }
        (CfaRule::RegisterAndOffset { register: X86_64::RSP, offset }, _) => {
            // framehop counts in words.
            let is_in_words = |offset: i64| offset % 8 == 0;
            let is_saved = matches!(saved, Some(RegisterRule::Offset(at)) if is_in_words(at));
            let state = if is_untouched { FramePointer::Untouched } else { FramePointer::Reused };
            (is_in_words(*offset) && (is_untouched || is_saved), state)
        }
        _ if is_untouched => (false, FramePointer::Untouched),
        // GCC realigns the stack under a frame pointer, and copies the return address above it.
        _ => (false, FramePointer::Own),
    };
    let method = match row.register(X86_64::RA) {
        None | Some(RegisterRule::Undefined) => Method::Outermost,
        Some(RegisterRule::Offset(-8)) if is_plain => Method::Offsets,
        Some(_) => Method::Expressions,
    };
    (method, frame_pointer)
}

/// framehop's cache of rules, which all files share.
#[derive(Default)]
pub(crate) struct Cache(CacheX86_64);

/// Steps through the frames of one file.
pub(crate) struct Stepper(UnwinderX86_64<Arc<[u8]>>);

impl Stepper {
    /// `module` has the file's addresses as linked.
    pub(crate) fn new(module: framehop::Module<Arc<[u8]>>) -> Self {
        let mut unwinder = UnwinderX86_64::new();
        unwinder.add_module(module);
        Self(unwinder)
    }

    /// The caller's registers, for a frame at `address` as linked.
    pub(crate) fn step(
        &self,
        address: u64,
        frame: FrameRegisters,
        cache: &mut Cache,
        read: &mut ReadWord<'_>,
    ) -> Option<FrameRegisters> {
        let mut registers =
            UnwindRegsX86_64::new(frame.pc, frame.stack_pointer, frame.frame_pointer);
        let address = framehop::FrameAddress::InstructionPointer(address);
        let mut read = |at: u64| read(at).ok_or(());
        let pc = self.0.unwind_frame(address, &mut registers, &mut cache.0, &mut read).ok()??;
        Some(FrameRegisters { pc, stack_pointer: registers.sp(), frame_pointer: registers.bp() })
    }
}

/// The caller's registers, by any `row` of `section`.
pub(crate) fn evaluate(
    section: &gimli::EhFrame<Slice<'_>>,
    row: &UnwindTableRow<usize>,
    encoding: Encoding,
    frame: FrameRegisters,
    read: &mut ReadWord<'_>,
) -> Option<FrameRegisters> {
    let run = |expression: &UnwindExpression<usize>, cfa: Option<u64>, read: &mut ReadWord<'_>| {
        run_expression(expression.get(section).ok()?.evaluation(encoding), cfa, frame, read)
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            frame.get(*register)?.checked_add_signed(*offset)?
        }
        CfaRule::Expression(expression) => run(expression, None, read)?,
    };
    let mut restore = |register: Register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => frame.get(register),
        Some(RegisterRule::Offset(offset)) => read(cfa.checked_add_signed(offset)?),
        Some(RegisterRule::Expression(at)) => run(&at, Some(cfa), read).and_then(&mut *read),
        Some(RegisterRule::ValExpression(value)) => run(&value, Some(cfa), read),
        Some(RegisterRule::Register(other)) => frame.get(other),
        Some(_) => None,
    };
    let pc = restore(X86_64::RA)?;
    Some(FrameRegisters { pc, stack_pointer: cfa, frame_pointer: restore(X86_64::RBP)? })
}

fn run_expression(
    mut evaluation: gimli::Evaluation<Slice<'_>>,
    cfa: Option<u64>,
    frame: FrameRegisters,
    read: &mut ReadWord<'_>,
) -> Option<u64> {
    /// A damaged table can hold a loop.
    const MAX_OPERATIONS: u32 = 100;
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate().ok()?;
    while state != EvaluationResult::Complete {
        let resumed = match state {
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(gimli::Value::Generic(frame.get(register)?))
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
