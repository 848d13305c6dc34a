//! Finds the code that threads are executing, so that we do not overwrite it with a jump.

use foldhash::HashSet;

use crate::arch::relocate::MAX_SIZE as DETOUR_SIZE;
use crate::capture::agent::thread::ThreadState;
use crate::capture::agent::threads::Threads;
use crate::capture::mapped;
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::Tracee;

/// The most bytes of stack to scan, because a signal stack may sit inside a much larger mapping.
const MAX_STACK: u64 = 8 << 20;

/// Returns each pc and stack word that points into code that awaits its jumps, or `None` if we
/// cannot tell. Stack words are included because a signal handler may return to such an address.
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
        for address in words.chain([registers.pc()]) {
            if is_unpatched(&address) {
                in_use.insert(address);
            } else if may_be_detour(&regions, address) {
                // The thread may be in a relocated instruction left by an earlier attach. That code
                // contains the address that it jumps back to, so count that address as in use.
                let code = task.space.memory.bytes::<{ DETOUR_SIZE as usize }>(address);
                let targets = code.iter().flat_map(|code| code.array_windows());
                in_use.extend(targets.copied().map(u64::from_ne_bytes).filter(is_unpatched));
            }
        }
    }
    Some(in_use)
}

fn may_be_detour(regions: &[Region], address: u64) -> bool {
    let region = procfs::region_at(regions, address);
    region.is_some_and(|it| it.executable && !it.writable && mapped::is_anonymous(it))
}
