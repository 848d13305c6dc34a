//! Which code the threads of a running process are in, so that no jump is planted under one.

use foldhash::HashSet;

use crate::capture::agent::thread::ThreadState;
use crate::capture::agent::threads::Threads;
use crate::sys::procfs;
use crate::sys::ptrace::Tracee;

/// How much of a stack is searched. A signal stack can lie in a much larger mapping.
const MAX_STACK: u64 = 8 << 20;

/// The addresses in unpatched code that threads are at, or that are on their stacks, since a signal
/// handler may return to one. Returns None if we cannot tell, as when a thread is running.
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
