//! Works out the options that `perf record` needs to capture call stacks.

use super::tracefs::Tracepoint;
use crate::arch;
use crate::capture::extras::{StackScope, Unwind};
use crate::capture::plan::{Plan, Probe};
use crate::event::{Kind, Quality};
use crate::spec::{Class, Spec};
use crate::syscall::Futex;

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

pub(super) fn is_copied_at(plan: &Plan, probe: &Probe) -> bool {
    // A uretprobe overwrites the return address, so copy the stack at the function's entry too. The
    // unwinder needs the original address to unwind later hits inside that call.
    let is_inside_calls = |spec: &Spec| spec.class != Class::Return;
    let saves_return_address = probe.class == Class::Entry
        && plan.wants_returns()
        && matches!(&plan.extras.stack_scope, StackScope::Only(it) if it.iter().any(is_inside_calls));
    are_copied(plan) && (plan.wants_stack(&probe.kind) || saves_return_address)
}

#[derive(Default)]
pub(super) struct EventSettings {
    pub(super) terms: Option<String>,
    /// The argument of `perf record --filter`.
    pub(super) filter: Option<String>,
}

/// The perf events to open on the tracepoint `event`: two if only some samples need a stack.
pub(super) fn terms(plan: &Plan, event: &Tracepoint) -> Vec<EventSettings> {
    let kind = Kind::new(format!("tp:{}", event.name), Vec::new());
    // Tracepoints that the user did not ask for only supply paths or signals, and need no stack.
    let gives_hits = plan.tracepoints.iter().any(|spec| spec.selects(&kind));
    if !(event.copies_stack || (are_copied(plan) && gives_hits && plan.wants_stack(&kind))) {
        return vec![EventSettings::default()];
    }
    let terms = Some(format!("call-graph=dwarf,stack-size={}", copy_size(plan)));
    if !matches!(plan.extras.stack_scope, StackScope::FutexCalls) {
        return vec![EventSettings { terms, filter: None }];
    }
    let futexes = Futex::NUMBERS.map(|number| format!("id == {number}")).join(" || ");
    let others = Futex::NUMBERS.map(|number| format!("id != {number}")).join(" && ");
    vec![
        EventSettings { terms, filter: Some(futexes) },
        EventSettings { terms: None, filter: Some(others) },
    ]
}

fn copy_size(plan: &Plan) -> u32 {
    plan.extras.stack_copy.unwrap_or(32 << 10)
}

pub(super) fn explain_loss(plan: &Plan, quality: &mut Quality) {
    if are_copied(plan) && quality.lost > 0 {
        quality.note(format!(
            "each hit copies {} KiB of stack; a smaller --stack-size or --unwind fp takes less \
             room, and --backend jump loses nothing",
            copy_size(plan).div_ceil(1024)
        ));
    }
}
