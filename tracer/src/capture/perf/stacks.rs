//! What `perf record` needs to take call stacks.

use super::tracefs::Tracepoint;
use crate::arch;
use crate::capture::extras::{StackScope, Unwind};
use crate::capture::plan::Plan;
use crate::event::{Quality, SYS_ENTER};

pub(super) fn by_frame_pointers(plan: &Plan) -> bool {
    plan.stack && plan.extras.unwind == Unwind::FramePointers
}

/// Whether each sample holds a copy of the stack, and so is hundreds of times as large.
pub(super) fn are_copied(plan: &Plan) -> bool {
    plan.stack && plan.extras.unwind == Unwind::Tables
}

pub(super) fn flags(plan: &Plan) -> &'static [&'static str] {
    match plan.extras.unwind {
        _ if !plan.stack => &[],
        Unwind::Tables => &[arch::syscall::PERF_STACK_REGISTERS, "--user-callchains"],
        Unwind::FramePointers => &["--call-graph=fp", "--user-callchains"],
    }
}

/// The perf event terms that copy the stack into each sample, if `event` needs that.
pub(super) fn terms(plan: &Plan, event: &Tracepoint) -> Option<String> {
    let name = format!("tp:{}", event.name);
    // The other kernel events only add paths and signals, and make no hits.
    let gives_hits =
        event.format.is_probe || plan.tracepoints.iter().any(|spec| spec.matches(&name));
    let is_in_scope = match plan.extras.stack_scope {
        StackScope::All => true,
        StackScope::NoSyscalls => !event.is_raw_call(),
        StackScope::SyscallEntries => name == SYS_ENTER,
        StackScope::Returns => event.format.is_return_probe,
    };
    (are_copied(plan) && gives_hits && is_in_scope)
        .then(|| format!("call-graph=dwarf,stack-size={}", copy_size(plan)))
}

fn copy_size(plan: &Plan) -> u32 {
    plan.extras.stack_copy.unwrap_or(32 << 10)
}

/// Adds a note that suggests smaller stack copies, if the run copied stacks and lost events.
pub(super) fn explain_loss(plan: &Plan, quality: &mut Quality) {
    if are_copied(plan) && quality.lost > 0 {
        quality.note(format!(
            "each hit copies {} KiB of stack; a smaller --stack-size or --unwind fp takes less \
             room, and --backend ptrace loses nothing",
            copy_size(plan).div_ceil(1024)
        ));
    }
}
