//! The one rule for what exit, exec, a reused id and loss do to an open start.
//!
//! | Event | Ends |
//! |---|---|
//! | loss | every open start |
//! | exit, or reuse of an id | the starts that their key ties to that thread or process |
//! | exec | by [`AtExec`]: none, or those that their key ties to the process or its threads |

use foldhash::HashMap;

use super::engine::{Pairer, Unpaired};
use super::key::Key;
use super::stacks::Start;
use crate::event::{Event, What};
use crate::units::Nanos;

/// What a key ties its starts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The key has `@tid`.
    Thread,
    /// The key has `@pid`, and not `@tid`.
    Process,
    /// Any thread can end the start, so only loss concerns it.
    Anywhere,
}

impl Scope {
    /// The scope of a key, given whether it has a part of some name.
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
    /// They can pair with an end in the new program: for `delay`, `pair`, contracts and `execve`.
    Survive,
    /// They end with the old program's stack: for function calls.
    End,
}

/// The thread that opened a start.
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
    /// All of them, and those that come before `until`.
    Loss {
        /// The end of the time in which events were lost.
        until: Nanos,
    },
    /// Those whose key is this thread's id.
    Thread(u32),
    /// Those for whose owner the function returns true.
    Owners(&'a dyn Fn(Owner) -> bool),
}

/// Turns the events of tasks into [`Cutoff`]s, for one kind of key.
#[derive(Debug)]
pub struct Lifetimes {
    scope: Scope,
    at_exec: AtExec,
    /// Whether the key is the thread id alone, so that a thread's starts can be found at its exit.
    is_keyed_by_tid: bool,
    /// For other keys, finding a thread's starts takes a scan, which waits until an id is reused.
    /// These are the times of the exits since the last scan.
    exits: HashMap<u32, Nanos>,
}

/// For the calls of a thread, which end when it runs another program.
impl Default for Lifetimes {
    fn default() -> Self {
        Self::by_tid(AtExec::End)
    }
}

impl Lifetimes {
    /// For any key.
    pub fn new(scope: Scope, at_exec: AtExec) -> Self {
        Self { scope, at_exec, is_keyed_by_tid: false, exits: HashMap::default() }
    }

    /// For starts whose key is `Key::number` of their thread.
    pub(crate) fn by_tid(at_exec: AtExec) -> Self {
        Self { is_keyed_by_tid: true, ..Self::new(Scope::Thread, at_exec) }
    }

    pub(crate) fn scope(&self) -> Scope {
        self.scope
    }

    /// When the thread or process that a start is tied to ended, if its starts are still open.
    pub(crate) fn exit_of(&self, owner: Owner) -> Option<Nanos> {
        self.exits.get(&if self.scope == Scope::Process { owner.pid } else { owner.tid }).copied()
    }

    /// Takes an event that is not a hit, and calls `cut` if it ends open starts.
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
                // A thread that calls `exec` takes over the id of its leader, which has just ended.
                self.exits.remove(&tid);
            }
            // A fork with this id ends them too, because some sources give no exits.
            What::Exit | What::Fork { .. } if self.is_keyed_by_tid => {
                cut(Cutoff::Thread(tid), self)
            }
            What::Exit => drop(self.exits.insert(tid, event.time)),
            What::Fork { .. } if !self.exits.contains_key(&tid) => {}
            // One scan serves all threads that have ended.
            What::Fork { .. } if self.scope == Scope::Thread => {
                cut(Cutoff::Owners(&|owner| self.exits.contains_key(&owner.tid)), self);
                self.exits.clear();
            }
            // Only this process, because another may have outlived its first thread.
            What::Fork { .. } => {
                cut(Cutoff::Owners(&|owner| owner.pid == pid), self);
                self.exits.remove(&pid);
            }
            _ => {}
        }
    }
}

impl Cutoff<'_> {
    /// Gives up the starts of `pairer` that this ends.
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

    /// Whether a start of thread 11 in process 10 is still open after `events`.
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
