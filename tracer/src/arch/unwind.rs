//! One step of a stack walk, by DWARF call frame information.

use std::sync::Arc;

use framehop::Unwinder as _;
use framehop::aarch64::{CacheAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwinderX86_64};
use gimli::{
    AArch64, CfaRule, EhFrame, Encoding, EndianSlice, EvaluationResult, LittleEndian, Register,
    RegisterRule, UnwindExpression, UnwindTableRow, X86_64,
};

pub(crate) use super::frame::{FramePointer, FrameRegisters, Method, ReadWord};
use super::isa::Isa;
use super::{aarch64, x86_64};

pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// The innermost frame of a perf sample. `get` takes a register's bit in `sample_regs_user`.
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

/// framehop's caches of rules, which all files share. They are large, so made at first use.
#[derive(Default)]
pub(crate) struct Cache {
    x86_64: Option<CacheX86_64>,
    aarch64: Option<CacheAarch64>,
}

/// Steps through the frames of one file.
pub(crate) enum Stepper {
    X86_64(UnwinderX86_64<Arc<[u8]>>),
    Aarch64(UnwinderAarch64<Arc<[u8]>>),
}

impl Stepper {
    /// `module` has the file's addresses as linked.
    pub(crate) fn new(isa: Isa, module: framehop::Module<Arc<[u8]>>) -> Self {
        let mut stepper = match isa {
            Isa::X86_64 => Self::X86_64(UnwinderX86_64::new()),
            Isa::Aarch64 => Self::Aarch64(UnwinderAarch64::new()),
        };
        match &mut stepper {
            Self::X86_64(unwinder) => unwinder.add_module(module),
            Self::Aarch64(unwinder) => unwinder.add_module(module),
        }
        stepper
    }

    pub(crate) fn section<'a>(&self, data: &'a [u8]) -> EhFrame<Slice<'a>> {
        let mut section = EhFrame::new(data, LittleEndian);
        section.set_address_size(8);
        if let Self::Aarch64(_) = self {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        section
    }

    pub(crate) fn classify(&self, row: &UnwindTableRow<usize>) -> (Method, FramePointer) {
        match self {
            Self::X86_64(_) => x86_64::unwind::classify(row),
            Self::Aarch64(_) => aarch64::unwind::classify(row),
        }
    }

    /// The caller's registers, for a frame with [`Method::Offsets`] at `address` as linked.
    pub(crate) fn step(
        &self,
        address: u64,
        frame: FrameRegisters,
        cache: &mut Cache,
        read: &mut ReadWord<'_>,
    ) -> Option<FrameRegisters> {
        match self {
            Self::X86_64(unwinder) => {
                let cache = cache.x86_64.get_or_insert_default();
                x86_64::unwind::step(unwinder, address, frame, cache, read)
            }
            Self::Aarch64(unwinder) => {
                let cache = cache.aarch64.get_or_insert_default();
                aarch64::unwind::step(unwinder, address, frame, cache, read)
            }
        }
    }

    /// The caller's registers, by any `row` of `section`.
    pub(crate) fn evaluate(
        &self,
        section: &EhFrame<Slice<'_>>,
        row: &UnwindTableRow<usize>,
        encoding: Encoding,
        frame: FrameRegisters,
        read: &mut ReadWord<'_>,
    ) -> Option<FrameRegisters> {
        let ([stack_pointer, frame_pointer, return_address], link, mask) = match self {
            Self::X86_64(_) => ([X86_64::RSP, X86_64::RBP, X86_64::RA], Some(frame.pc), u64::MAX),
            Self::Aarch64(_) => (
                [AArch64::SP, AArch64::X29, AArch64::X30],
                frame.link,
                aarch64::unwind::ADDRESS_MASK,
            ),
        };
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
            pc: restore(return_address)? & mask,
            stack_pointer: cfa,
            frame_pointer: restore(frame_pointer)?,
            link: None,
        })
    }
}

fn run_expression(
    mut evaluation: gimli::Evaluation<Slice<'_>>,
    cfa: Option<u64>,
    get: impl Fn(Register) -> Option<u64>,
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
