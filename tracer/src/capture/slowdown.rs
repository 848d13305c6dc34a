//! Warns when tracing is likely to cause a large slowdown in a running process, such as a server.

use super::backend::BackendRef;
use super::extras::Unwind;
use super::plan::Plan;
use crate::spec::Class;

/// With this many functions armed, some are likely to be called very often.
const MANY_FUNCTIONS: usize = 100;
/// Functions that nearly every busy program calls all the time.
const HOT_FUNCTIONS: [&str; 4] = ["malloc", "calloc", "realloc", "free"];

const TRY_JUMP: &str = "--backend jump is far cheaper, but patches the running code";

/// Returns a warning with a cheaper alternative, if `backend` would slow the process badly.
pub(super) fn warning(plan: &Plan, backend: BackendRef) -> Option<String> {
    let can = backend.capabilities;
    let backend = backend.name;
    let (cause, cheaper) = if can.uses_ptrace && plan.wants_syscalls() {
        let cheaper = "as root, --backend perf takes them without a stop";
        (format!("under {backend}, every system call stops its thread twice"), cheaper)
    } else if !can.sound_times {
        (format!("under {backend}, every hit stops its thread"), TRY_JUMP)
    } else if can.uses_ptrace {
        return None;
    } else if plan.stack && plan.extras.unwind == Unwind::Tables {
        let cheaper = "--unwind fp or a smaller --stack-size is cheaper";
        (format!("under {backend}, hits copy their thread's stack"), cheaper)
    } else {
        (format!("under {backend}, every call of {} traps", busy_functions(plan)?), TRY_JUMP)
    };
    Some(format!("{cause}, which can slow a busy process badly; {cheaper}"))
}

/// Describes the armed functions, if they are likely to be called very often.
fn busy_functions(plan: &Plan) -> Option<String> {
    let entries = plan.probes.iter().filter(|probe| probe.class == Class::Entry);
    let names: Vec<&str> = entries.map(|it| it.kind.name.trim_start_matches("fn:")).collect();
    if names.len() >= MANY_FUNCTIONS {
        return Some(format!("{} functions", names.len()));
    }
    names.into_iter().find(|name| HOT_FUNCTIONS.contains(name)).map(String::from)
}
