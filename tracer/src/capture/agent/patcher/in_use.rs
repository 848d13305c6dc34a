//! Finds the code that threads are executing, so that we do not overwrite it with a jump.

use foldhash::HashSet;

use crate::capture::agent::thread::ThreadState;
use crate::capture::agent::threads::Threads;
use crate::sys::procfs;
use crate::sys::ptrace::Tracee;

/// The most stack to search. A signal stack may be a small part of a much larger mapping.
const MAX_STACK: u64 = 8 << 20;

/// Returns each program counter and stack word that points into unpatched code. Stack words count
/// because a signal handler may return there. Returns `None` if we cannot tell.
pub(super) fn addresses(threads: &mut Threads, members: &[Tracee]) -> Option<HashSet<u64>> {
    let regions = procfs::regions(members[0].0).unwrap_or_default();
    let mut in_use = HashSet::default();
    for &tracee in members {
        let task = threads.task(tracee)?;
        let unpatched = &task.space.unpatched;
        if unpatched.is_empty() || !matches!(task.thread.state, ThreadState::Held(_)) {
            return None;
        }
        let registers = tracee.registers()?;
        let bottom = registers.stack_pointer() & !7;
        let top = procfs::region_at(&regions, bottom)?.end.0.min(bottom + MAX_STACK);
        let mut stack = vec![0; (top - bottom) as usize];
        let length = task.space.memory.peek(bottom, &mut stack);
        let words = stack[..length].as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        let is_unpatched = |&at: &u64| unpatched.iter().any(|(region, _)| region.contains(at));
        in_use.extend(words.chain([registers.pc()]).filter(is_unpatched));
    }
    Some(in_use)
}
