//! Decides which open starts can no longer pair after an exit, an exec, id reuse or lost events.
//!
//! | Event | Open starts that it ends |
//! |---|---|
//! | loss | every open start |
//! | exit, or reuse of an id | those whose key is specific to that thread or process |
//! | exec | with [`AtExec::End`], those whose key is specific to the process or its threads |

use foldhash::HashMap;

use super::engine::{Pairer, Unpaired};
use super::key::Key;
use super::stacks::Start;
use crate::event::{Event, What};
use crate::units::Nanos;

/// Whether a key ties its open spans to a thread, to a process, or to neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The key includes `@tid`, so a start belongs to one thread.
    Thread,
    /// The key includes `@pid` but not `@tid`, so a start belongs to one process.
    Process,
    /// Any thread can end the span, so a start survives its thread's exit or exec.
    Anywhere,
}

impl Scope {
    /// Works out a key's scope. `has(name)` must say whether the key has a part with that name.
    pub fn of_key(has: impl Fn(&str) -> bool) -> Self {
        match (has("@tid"), has("@pid")) {
            (true, _) => Self::Thread,
            (false, true) => Self::Process,
            (false, false) => Self::Anywhere,
        }
    }
}

/// What `exec` does to the open starts of its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtExec {
    /// Open starts stay open across `exec`, and can pair with an end event in the new program.
    Survive,
    /// Open spans are abandoned, because the old program's stack is gone. Used for function calls.
    End,
}

/// The thread that started a span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
}

impl Owner {
    /// The thread of `event`.
    #[inline]
    pub fn of(event: &Event) -> Self {
        Self { pid: event.pid, tid: event.tid }
    }
}

/// Which open starts can no longer pair.
#[derive(Clone, Copy)]
pub enum Cutoff<'a> {
    /// Events were lost. This covers every open start, and any new start before `until`.
    Loss {
        /// The end of the period in which events were lost.
        until: Nanos,
    },
    /// The starts whose key is this thread id.
    Thread(u32),
    /// The starts whose owner satisfies this predicate.
    Owners(&'a dyn Fn(Owner) -> bool),
}

/// Works out which open spans an exit, exec, fork or loss cuts off, given their keys' scope.
#[derive(Debug)]
pub struct Lifetimes {
    scope: Scope,
    at_exec: AtExec,
    /// Whether the key is the thread id alone, so that a thread's starts can be found at its exit.
    is_keyed_by_tid: bool,
    /// The time of each exit since the last scan. Unless the key is just the thread id, finding a
    /// thread's open spans takes a full scan, so we put that off until an id is reused.
    exits: HashMap<u32, Nanos>,
}

/// The default suits function calls: they are keyed by thread id, and end at `exec`.
impl Default for Lifetimes {
    fn default() -> Self {
        Self::by_tid(AtExec::End)
    }
}

impl Lifetimes {
    /// Makes a tracker for keys of the given scope.
    pub fn new(scope: Scope, at_exec: AtExec) -> Self {
        Self { scope, at_exec, is_keyed_by_tid: false, exits: HashMap::default() }
    }

    /// Makes a tracker for starts whose key is `Key::number(tid)`.
    pub(crate) fn by_tid(at_exec: AtExec) -> Self {
        Self { is_keyed_by_tid: true, ..Self::new(Scope::Thread, at_exec) }
    }

    pub(crate) fn scope(&self) -> Scope {
        self.scope
    }

    /// When `owner`'s thread exited, or its process under `Scope::Process`. `None` if not seen.
    pub(crate) fn exit_of(&self, owner: Owner) -> Option<Nanos> {
        self.exits.get(&if self.scope == Scope::Process { owner.pid } else { owner.tid }).copied()
    }

    /// Handles an exit, exec, fork or loss event. Calls `cut` if the event cuts off open spans.
    pub fn event(&mut self, event: &Event, cut: impl FnOnce(Cutoff<'_>, &Self)) {
        let Owner { pid, tid } = Owner::of(event);
        let owns_starts =
            self.scope == Scope::Thread || (self.scope == Scope::Process && pid == tid);
        match event.what {
            What::Lost { until, .. } => cut(Cutoff::Loss { until }, self),
            _ if !owns_starts => {}
            What::Exec(_) => {
                if self.at_exec == AtExec::End {
                    cut(Cutoff::Owners(&|owner| owner.pid == pid), self);
                }
                // A thread that calls `exec` takes the leader's id, so forget that id's exit.
                self.exits.remove(&tid);
            }
            // Some sources report no exits, so a fork that reuses an id also ends that id's starts.
            What::Exit | What::Fork { .. } if self.is_keyed_by_tid => {
                cut(Cutoff::Thread(tid), self)
            }
            What::Exit => drop(self.exits.insert(tid, event.time)),
            What::Fork { .. } if !self.exits.contains_key(&tid) => {}
            // A thread id was reused. Abandon the open spans of all exited threads in one scan.
            What::Fork { .. } if self.scope == Scope::Thread => {
                cut(Cutoff::Owners(&|owner| self.exits.contains_key(&owner.tid)), self);
                self.exits.clear();
            }
            // Cut off only this pid, since others in `exits` may outlive their main thread.
            What::Fork { .. } => {
                cut(Cutoff::Owners(&|owner| owner.pid == pid), self);
                self.exits.remove(&pid);
            }
            _ => {}
        }
    }
}

impl Cutoff<'_> {
    /// Abandons the open starts in `pairer` that this cutoff affects, passing each to `unpaired`.
    pub fn apply<T>(
        self,
        pairer: &mut Pairer<T>,
        owner: impl Fn(&T) -> Owner,
        mut unpaired: impl FnMut(&Key, Start<T>, Unpaired),
    ) {
        match self {
            Self::Loss { until } => pairer.lose(until, unpaired),
            Self::Owners(ends) => pairer.abandon_if(|start| ends(owner(&start.data)), unpaired),
            Self::Thread(tid) => {
                let key = Key::number(tid.into());
                while let Some(start) = pairer.abandon(&key) {
                    unpaired(&key, start, Unpaired::Abandoned);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORK: What = What::Fork { parent_pid: 1, parent_tid: 1 };

    /// Whether a span started by thread 11 of process 10 is still open after `events`.
    fn survives(mut lifetimes: Lifetimes, events: &[(u32, u32, What)]) -> bool {
        let mut pairer = Pairer::default();
        pairer.start(&Key::number(11), Nanos(0), Owner { pid: 10, tid: 11 }, |_, _, _| {});
        for (pid, tid, what) in events {
            let event = Event::new(Nanos(1), *pid, *tid, what.clone());
            lifetimes.event(&event, |cutoff, _| cutoff.apply(&mut pairer, |&it| it, |_, _, _| {}));
        }
        pairer.end(&Key::number(11)).is_some()
    }

    #[test]
    fn each_event_ends_the_starts_of_its_own_scope() {
        let thread_reused = [(10, 11, What::Exit), (10, 11, FORK)];
        let process_reused = [(10, 11, What::Exit), (10, 10, What::Exit), (10, 10, FORK)];
        let exec = [(10, 10, What::Exec("new".into()))];
        let loss = [(0, 0, What::Lost { count: 1, until: Nanos(2) })];
        let outcomes = |scope, at_exec| {
            [&thread_reused[..], &process_reused, &exec, &loss]
                .map(|events| survives(Lifetimes::new(scope, at_exec), events))
        };
        assert_eq!(outcomes(Scope::Thread, AtExec::Survive), [false, false, true, false]);
        assert_eq!(outcomes(Scope::Thread, AtExec::End), [false, false, false, false]);
        assert_eq!(outcomes(Scope::Process, AtExec::Survive), [true, false, true, false]);
        assert_eq!(outcomes(Scope::Anywhere, AtExec::End), [true, true, true, false]);
        assert!(!survives(Lifetimes::by_tid(AtExec::Survive), &thread_reused[..1]));
    }
}
