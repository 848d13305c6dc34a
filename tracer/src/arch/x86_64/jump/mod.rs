//! Jumps on x86-64: which bytes a jump replaces, the proof that this is safe, and the trampoline.

mod builder;
mod call;
mod depths;
mod function_sites;
mod functions;
mod ifunc;
mod lead_in;
mod proof;
mod references;
mod ring_register;
mod room;
mod sections;
mod sites;
mod trampoline;
mod transfers;
mod window;

use std::arch::x86_64::__cpuid;

pub(crate) use crate::arch::trampoline::{Position, RelayBytes, RingLayout};
pub(crate) use builder::stack::{FRAME_WORDS, SENT_BELOW_STACK_POINTER};
pub(crate) use builder::{AsmResult, Builder, Label};
pub(crate) use function_sites::function_windows;
pub(crate) use ring_register::ring_register_conflict;
pub(crate) use sites::{accepted_windows, windows};
pub(crate) use trampoline::Trampoline;
pub(crate) use window::{JUMP_LENGTH, Window};

/// Names a CPU or kernel feature that trampolines need and this machine lacks, if there is one.
pub(crate) fn missing_feature() -> Option<&'static str> {
    const HWCAP2_FSGSBASE: u64 = 1 << 1;
    const CPUID_RDTSCP: u32 = 1 << 27;
    // SAFETY: the call only reads the auxiliary vector.
    let capabilities = unsafe { libc::getauxval(libc::AT_HWCAP2) };
    if capabilities & HWCAP2_FSGSBASE == 0 {
        return Some("FSGSBASE, which needs Linux 5.9 and a processor that has it");
    }
    (__cpuid(0x8000_0001).edx & CPUID_RDTSCP == 0).then_some("the RDTSCP instruction")
}
