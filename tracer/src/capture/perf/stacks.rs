//! What `perf record` needs to take call stacks.

use crate::capture::extras::Unwind;
use crate::capture::plan::Plan;
use crate::event::Quality;

pub(super) fn by_frame_pointers(plan: &Plan) -> bool {
    plan.stack && plan.extras.unwind == Unwind::FramePointers
}

/// Whether each sample holds a copy of the stack, and so is hundreds of times as large.
pub(super) fn are_copied(plan: &Plan) -> bool {
    plan.stack && plan.extras.unwind == Unwind::Tables
}

pub(super) fn flags(plan: &Plan) -> Vec<String> {
    let method = match plan.extras.unwind {
        _ if !plan.stack => return Vec::new(),
        Unwind::Tables => format!("dwarf,{}", plan.extras.stack_copy),
        Unwind::FramePointers => "fp".to_owned(),
    };
    vec![format!("--call-graph={method}"), "--user-callchains".to_owned()]
}

/// After the run: names the copies as the likely cause of any loss.
pub(super) fn explain_loss(plan: &Plan, quality: &mut Quality) {
    if are_copied(plan) && quality.lost > 0 {
        quality.note(format!(
            "each hit copies {} KiB of stack; a smaller --stack-size or --unwind fp takes less \
             room, and --backend ptrace loses nothing",
            plan.extras.stack_copy.div_ceil(1024)
        ));
    }
}
