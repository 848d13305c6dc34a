//! What a hit costs. It is unknown for input that names no back end, such as perf.data.

use crate::capture::capabilities;
use crate::event::Quality;
use crate::pairing::chain::Steps;
use crate::render::overhead::HitCost;
use crate::spec::Class;
use crate::units::Nanos;

/// The typical cost of a kernel tracepoint under perf. Unlike a uprobe, it takes no trap.
const TRACEPOINT_COST: Nanos = Nanos(300);

/// The cost of a marker or a function probe.
pub(super) fn of_probe(quality: &Quality) -> Option<HitCost<'_>> {
    let backend = quality.backend.as_deref()?;
    // Distorted times mean that hits stopped the program, which costs as much as under ptrace.
    let like = if quality.distorted { "ptrace" } else { backend };
    Some(HitCost { backend, time: capabilities(like)?.hit_cost })
}

/// The cost of a kernel tracepoint, such as the entry of a system call.
pub(super) fn of_tracepoint(quality: &Quality) -> Option<HitCost<'_>> {
    if quality.distorted {
        return of_probe(quality);
    }
    Some(HitCost { backend: quality.backend.as_deref()?, time: TRACEPOINT_COST })
}

/// The cost of the most expensive kind of event among `steps`.
pub(super) fn of_steps<'a>(steps: &Steps, quality: &'a Quality) -> Option<HitCost<'a>> {
    let is_kernel = steps.steps.iter().flatten().all(|spec| spec.class == Class::Tracepoint);
    if is_kernel { of_tracepoint(quality) } else { of_probe(quality) }
}
