//! Decides how to resume a stopped thread. This is pure logic, with no system calls.

use crate::sys::ptrace::Stop;

/// What the agent as a whole is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Threads are being seized. No breakpoint may be set until all are traced.
    Attaching,
    /// Every thread is being stopped and held, so that jumps can be planted.
    Holding,
    /// The command that we launched has not yet called `exec`.
    AtGate,
    Tracing,
    /// The breakpoints have been removed, and each thread is detached as soon as that is safe.
    Detaching,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Needs {
    /// The thread must stop at each system call.
    pub(super) syscalls: bool,
    /// The thread must stop on entry to the handler of the signal being delivered.
    pub(super) handler: bool,
    /// A live test wants the thread to stay paused at its hit.
    pub(super) pause: bool,
    /// Why the thread cannot be detached yet. It is `None` if it can, or if we are not detaching.
    pub(super) obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// A signal that we caused is pending. If we detached now, it would kill the program.
    OwnSignal,
    /// The thread is entering a system call, which would be interrupted if we detached now.
    SyscallEntry,
    /// Our memory must be unmapped first, by system calls injected at a PTRACE_EVENT_STOP.
    Mappings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resume {
    /// Resume with PTRACE_SYSCALL if `to_syscall` is set, and otherwise with PTRACE_CONT.
    Run {
        to_syscall: bool,
    },
    /// Like `Run`, but after PTRACE_INTERRUPT, so that the thread stops again at once.
    Interrupt {
        to_syscall: bool,
    },
    /// Deliver the signal with PTRACE_SINGLESTEP, to stop at its handler's first instruction.
    StepIntoHandler,
    /// Use PTRACE_LISTEN, because job control has stopped the thread.
    Listen,
    /// Leave the thread stopped until we release it.
    Hold,
    Detach,
}

pub(super) fn decide(phase: Phase, stop: Stop, needs: Needs) -> Resume {
    let is_paused = matches!(stop, Stop::Paused | Stop::Group);
    match (phase, needs.obstacle) {
        (Phase::Detaching, Some(Obstacle::OwnSignal)) => Resume::Run { to_syscall: true },
        (Phase::Detaching, Some(Obstacle::SyscallEntry)) => Resume::Interrupt { to_syscall: true },
        (Phase::Detaching, Some(Obstacle::Mappings)) if !is_paused => {
            Resume::Interrupt { to_syscall: false }
        }
        (Phase::Detaching, _) => Resume::Detach,
        (Phase::Holding, _) if is_paused => Resume::Hold,
        (Phase::Holding, _) => Resume::Interrupt { to_syscall: needs.syscalls },
        _ if needs.pause => Resume::Hold,
        _ if needs.handler => Resume::StepIntoHandler,
        _ if stop == Stop::Group => Resume::Listen,
        _ => Resume::Run { to_syscall: needs.syscalls },
    }
}

#[cfg(test)]
mod tests {
    use super::Phase::*;
    use super::Resume::*;
    use super::*;

    const SIGNAL: Stop = Stop::Signal(libc::SIGUSR1);
    const NOTHING: Needs = Needs { syscalls: false, handler: false, pause: false, obstacle: None };
    const SYSCALLS: Needs = Needs { syscalls: true, ..NOTHING };
    const PAUSE: Needs = Needs { pause: true, ..NOTHING };
    const HANDLER: Needs = Needs { handler: true, ..SYSCALLS };

    #[test]
    fn each_phase_resumes_as_the_table_says() {
        let blocked_by = |obstacle| Needs { obstacle: Some(obstacle), ..NOTHING };
        let table = [
            (Tracing, SIGNAL, NOTHING, Run { to_syscall: false }),
            (Tracing, Stop::Syscall, SYSCALLS, Run { to_syscall: true }),
            (Tracing, Stop::Paused, NOTHING, Run { to_syscall: false }),
            (Tracing, SIGNAL, HANDLER, StepIntoHandler),
            (Tracing, Stop::Group, SYSCALLS, Listen),
            (Tracing, SIGNAL, PAUSE, Hold),
            (Detaching, SIGNAL, PAUSE, Detach),
            (Attaching, Stop::Paused, SYSCALLS, Run { to_syscall: true }),
            (Attaching, Stop::Group, NOTHING, Listen),
            (AtGate, Stop::Syscall, SYSCALLS, Run { to_syscall: true }),
            (Holding, Stop::Paused, NOTHING, Hold),
            (Holding, Stop::Group, NOTHING, Hold),
            (Holding, Stop::Fork, NOTHING, Interrupt { to_syscall: false }),
            (Holding, SIGNAL, HANDLER, Interrupt { to_syscall: true }),
            (Detaching, SIGNAL, HANDLER, Detach),
            (Detaching, Stop::Group, NOTHING, Detach),
            (Detaching, Stop::Syscall, SYSCALLS, Detach),
            (Detaching, Stop::Paused, blocked_by(Obstacle::OwnSignal), Run { to_syscall: true }),
            (Detaching, Stop::Group, blocked_by(Obstacle::OwnSignal), Run { to_syscall: true }),
            (
                Detaching,
                Stop::Syscall,
                blocked_by(Obstacle::SyscallEntry),
                Interrupt { to_syscall: true },
            ),
            (Detaching, SIGNAL, blocked_by(Obstacle::Mappings), Interrupt { to_syscall: false }),
            (Detaching, Stop::Paused, blocked_by(Obstacle::Mappings), Detach),
            (Detaching, Stop::Group, blocked_by(Obstacle::Mappings), Detach),
        ];
        for (phase, stop, needs, expected) in table {
            assert_eq!(decide(phase, stop, needs), expected, "{phase:?}, {stop:?}, {needs:?}");
        }
    }
}
