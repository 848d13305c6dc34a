//! Finds out beforehand whether return probes could crash the target.
//!
//! A uretprobe replaces the return address on the stack. An unwinder cannot get past that, and the
//! kernel takes a switch of stacks for a `longjmp` and forgets the true address.

use crate::capture::plan::{Plan, Probe};
use crate::elf::MID_MEMALIGN;
use crate::spec::Class;

/// Symbols that show exceptions, Rust's panics or coroutines.
const UNSAFE_SYMBOLS: [&str; 7] = [
    "__cxa_throw",
    "__gxx_personality_v0",
    "rust_eh_personality",
    "_Unwind_GetLanguageSpecificData",
    "swapcontext",
    "setcontext",
    "jump_fcontext",
];
/// These return without running any code of the program's.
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
/// Parts of the names of the C library's functions that call back into the program, or leave it.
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

pub(super) fn of_returns(plan: &Plan) -> Option<String> {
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
