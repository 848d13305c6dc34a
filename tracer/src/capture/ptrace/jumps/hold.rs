//! Plants jumps in running processes. All their threads are stopped meanwhile.

use std::rc::Rc;

use foldhash::HashSet;

use crate::arch::jump::Window;
use crate::capture::ptrace::engine::{Engine, Phase};
use crate::capture::ptrace::inject::Injector;
use crate::capture::ptrace::space::Space;
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::Tracee;
use crate::units::Nanos;

/// A thread may wait for one that we hold, as a vfork parent does. So all are let go now and then.
const HOLD_TIMEOUT: Nanos = Nanos(300_000_000);
const TRIES: u32 = 3;
/// How much of a stack is searched. A signal stack can lie in a much larger mapping.
const MAX_STACK: u64 = 8 << 20;

impl Engine<'_> {
    /// Stops every thread that can be stopped, until [`Self::release_threads`].
    pub(in crate::capture::ptrace) fn hold_threads(&mut self) {
        let all_held = |engine: &Self| engine.threads.values().all(|thread| thread.is_held);
        self.phase = Phase::Holding;
        for _ in 0..TRIES {
            self.release_threads();
            self.interrupt_threads();
            self.serve_until(HOLD_TIMEOUT, all_held);
            if all_held(self) {
                return;
            }
        }
    }

    pub(in crate::capture::ptrace) fn release_threads(&mut self) {
        let held = self.threads.values_mut().filter(|thread| thread.is_held);
        let held: Vec<(Tracee, bool)> = held
            .map(|thread| {
                thread.is_held = false;
                thread.changes = thread.space.borrow().changes;
                (thread.tracee, thread.suspended)
            })
            .collect();
        for (tracee, is_suspended) in held {
            match is_suspended {
                _ if self.backlog.iter().any(|&(stopped, _)| stopped == tracee) => {}
                true => tracee.listen(),
                false => tracee.resume(0, self.wants_syscalls),
            }
        }
    }

    /// In each address space whose threads are all held.
    pub(in crate::capture::ptrace) fn plant_held_jumps(&mut self) {
        let mut threads: Vec<_> =
            self.threads.values().map(|it| (Rc::clone(&it.space), it.tracee, it.is_held)).collect();
        threads.sort_by_key(|(space, tracee, _)| (Rc::as_ptr(space), tracee.0));
        for members in threads.chunk_by(|one, other| Rc::ptr_eq(&one.0, &other.0)) {
            let space = &mut *members[0].0.borrow_mut();
            let first = members[0].1;
            if space.unpatched.is_empty() {
                continue;
            }
            space.memory.use_thread(first);
            let regions = procfs::regions(first.0).unwrap_or_default();
            let places = members.iter().map(|&(_, tracee, is_held)| {
                is_held.then(|| code_in_use(tracee, space, &regions))?
            });
            let in_use: Option<Vec<HashSet<u64>>> = places.collect();
            let in_use: Option<HashSet<u64>> =
                in_use.map(|all| all.into_iter().flatten().collect());
            let is_idle = |window: &Window, bias: u64| {
                let mut inside = window.boundaries.iter().filter(|&&it| it != window.start);
                in_use
                    .as_ref()
                    .is_some_and(|in_use| !inside.any(|it| in_use.contains(&it.wrapping_add(bias))))
            };
            let changes = space.changes;
            self.plant_jumps(first, space, &is_idle);
            if space.changes != changes {
                Injector { tracee: first, space, backlog: &mut self.backlog }.pause_again();
            }
        }
    }
}

/// Where a thread is, and each address of new code on its stack: a signal handler may return there.
fn code_in_use(tracee: Tracee, space: &Space, regions: &[Region]) -> Option<HashSet<u64>> {
    let registers = tracee.registers()?;
    let bottom = registers.stack_pointer() & !7;
    let top = procfs::region_at(regions, bottom)?.end.0.min(bottom + MAX_STACK);
    let mut stack = vec![0; (top - bottom) as usize];
    let length = space.memory.peek(bottom, &mut stack);
    let words = stack[..length].as_chunks().0.iter().copied().map(u64::from_ne_bytes);
    let is_new_code =
        |&address: &u64| space.unpatched.iter().any(|(region, _)| region.contains(address));
    Some(words.chain([registers.pc()]).filter(is_new_code).collect())
}
