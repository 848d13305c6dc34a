//! Checks, before arming, whether the probes could harm the target.
//!
//! A uretprobe replaces the return address on the stack, which breaks unwinding. The kernel also
//! mistakes a stack switch for a `longjmp`, and discards the real return address.

use std::time::Duration;

use nix::time::ClockId;

use super::strings;
use crate::arch::Operand;
use crate::arch::abi::may_fault;
use crate::capture::plan::{Plan, Probe};
use crate::elf::MID_MEMALIGN;
use crate::spec::Class;
use crate::sys::kernel;

/// Symbols whose presence shows that a file uses exceptions, Rust panics or coroutines.
const UNSAFE_SYMBOLS: [&str; 7] = [
    "__cxa_throw",
    "__gxx_personality_v0",
    "rust_eh_personality",
    "_Unwind_GetLanguageSpecificData",
    "swapcontext",
    "setcontext",
    "jump_fcontext",
];
/// Functions that never call back into the program, so a return probe on them is safe.
const ALLOCATORS: [&str; 10] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "aligned_alloc",
    "memalign",
    "posix_memalign",
    "valloc",
    "pvalloc",
    MID_MEMALIGN,
];
/// Substrings of the names of libc functions that run callbacks or switch stacks.
const CALLING_BACK: [&str; 8] =
    ["context", "qsort", "search", "once", "ftw", "iterate", "scandir", "dlopen"];

fn can_be_left(probe: &Probe) -> bool {
    let function = probe.kind.name.trim_start_matches("ret:");
    match probe.class {
        Class::Return if probe.file.is_c_runtime() => {
            CALLING_BACK.iter().any(|it| function.contains(it))
        }
        Class::Return => !ALLOCATORS.contains(&function),
        _ => false,
    }
}

fn first_return(plan: &Plan) -> Option<&str> {
    let probe = plan.probes.iter().find(|probe| probe.class == Class::Return)?;
    Some(&probe.kind.name)
}

/// The reason, if any, why `--backend auto` must not choose perf for this plan.
pub(super) fn for_auto(plan: &Plan) -> Option<String> {
    of_any_return(plan).or_else(|| of_fault_checks(plan))
}

/// Warns if an operand's fault check, which is a string fetch, could overrun a kernel buffer.
fn of_fault_checks(plan: &Plan) -> Option<String> {
    if strings::is_kernel_fixed() {
        return None;
    }
    let is_checked = |operand: &Operand| matches!(operand, Operand::Memory(it) if may_fault(it));
    let probe =
        plan.probes.iter().find(|it| it.fetches.iter().any(|it| is_checked(&it.operand)))?;
    Some(format!(
        "an argument of {} could overrun a buffer of this kernel (CVE-2024-50067), which takes \
         --backend perf",
        probe.kind.name
    ))
}

/// Returns why `auto` must avoid perf, if the plan has any uretprobe. Hand-written stack switching
/// breaks uretprobes and no symbol reveals it, so `auto` treats them all as unsafe.
fn of_any_return(plan: &Plan) -> Option<String> {
    let name = first_return(plan)?;
    Some(format!("perf changes return addresses for {name}, which takes --backend perf"))
}

/// Whether this kernel has CVE-2025-21834: on x86-64 a uretprobe returns through a system call, and
/// the program's seccomp filter may reject that call.
fn filters_uretprobes(version: [u32; 3]) -> bool {
    ([6, 11, 0]..[6, 12, 14]).contains(&version) || ([6, 13, 0]..[6, 13, 3]).contains(&version)
}

pub(super) fn of_returns(plan: &Plan) -> Option<String> {
    let name = first_return(plan)?;
    let is_filtered = cfg!(target_arch = "x86_64") && filters_uretprobes(kernel::version());
    of_unwinding(plan).or_else(|| {
        is_filtered.then(|| {
            format!("under perf on this kernel, {name} can crash a program with a seccomp filter")
        })
    })
}

/// Warns if the clock is too coarse for us to detect perf's occasional duplicate samples.
pub(super) fn of_clock() -> Option<String> {
    let tick = Duration::from(ClockId::CLOCK_MONOTONIC.res().ok()?);
    (tick >= Duration::from_micros(1)).then(|| {
        format!(
            "the clock ticks only every {tick:?}, so the few hits in a million that perf writes \
             twice count twice; --backend ptrace is exact"
        )
    })
}

fn of_unwinding(plan: &Plan) -> Option<String> {
    let probe = plan.probes.iter().find(|probe| can_be_left(probe))?;
    let mut files = plan.files.iter().filter(|file| !file.is_c_runtime());
    let (file, what) = files.find_map(|file| {
        Some((file, if file.is_go() { "Go's movable stacks" } else { file.uses(&UNSAFE_SYMBOLS)? }))
    })?;
    Some(format!(
        "under perf, {} can crash a program that unwinds or switches stacks, and {} uses {what}",
        probe.kind.name,
        file.path().display()
    ))
}

#[cfg(test)]
mod tests {
    use super::filters_uretprobes;

    #[test]
    fn only_kernels_without_the_fix_filter_uretprobes() {
        assert!([[6, 11, 0], [6, 12, 13], [6, 13, 2]].into_iter().all(filters_uretprobes));
        assert!(![[6, 10, 9], [6, 12, 14], [6, 13, 3]].into_iter().any(filters_uretprobes));
    }
}
