//! System calls, as the two tracepoints that the kernel would give.

use nix::errno::Errno;

use super::engine::{Engine, Phase};
use super::fetch::StoppedThread;
use super::thread::Thread;
use crate::arch::syscall::EXIT_ABI;
use crate::capture::plan::Plan;
use crate::event::{Field, Kind, SYS_ENTER, SYS_EXIT, Type, Value, What};
use crate::sys::ptrace::Syscall;
use crate::syscall::Number;

/// The kinds for entry and exit, each if `plan` asks for it.
pub(super) fn kinds(plan: &Plan) -> [Option<Kind>; 2] {
    let numbered =
        |name: &'static str, ty| (0..6).map(move |at| Field::new(format!("{name}{at}"), ty));
    let id = Field::new("id", Type::Signed(8));
    let arch = Field::new("arch", Type::Unsigned(4));
    let enter = [id.clone()]
        .into_iter()
        .chain(numbered("args", Type::Unsigned(8)))
        .chain([arch.clone()])
        .chain(numbered("str", Type::Str));
    let mut exit = vec![id, Field::new("ret", Type::Signed(8))];
    exit.extend(EXIT_ABI.map(|_| arch));
    [Kind::new(SYS_ENTER, enter.collect()), Kind::new(SYS_EXIT, exit)]
        .map(|kind| plan.tracepoints.iter().any(|spec| spec.matches(&kind.name)).then_some(kind))
}

impl Engine<'_> {
    /// The loader closes each library once it has mapped it. Arming it then comes before its IFUNC
    /// resolvers run, which the next call of `_dl_debug_state` may not.
    pub(super) fn on_loader_syscall(&mut self, thread: &Thread) {
        let is_close = || {
            thread.tracee.registers().is_some_and(|it| {
                it.syscall_number() == libc::SYS_close && it.syscall_result() == 0
            })
        };
        if thread.is_in_loader && self.phase == Phase::Tracing && is_close() {
            let space = &mut *thread.space.borrow_mut();
            space.refresh(thread.tracee, &mut self.objects, &mut self.out);
            self.plant_new_jumps(thread, space, None);
        }
    }

    pub(super) fn on_syscall(&mut self, thread: &mut Thread) {
        let tracee = thread.tracee;
        let call = match tracee.syscall() {
            Ok(call) => call,
            Err(Errno::ESRCH) => return,
            Err(_) => return self.out.gap("system calls under ptrace need Linux 5.3 or later"),
        };
        let (kind, id) = match call {
            Syscall::Enter { id, .. } => {
                (self.syscall_kinds[0], *thread.syscall.insert(id.cast_signed()))
            }
            // After `rt_sigreturn` the registers no longer hold the call's number.
            Syscall::Exit { .. } => match thread.syscall.take() {
                Some(id) => (self.syscall_kinds[1], id),
                None => return,
            },
        };
        // Until its `exec`, a command runs our code.
        let is_ours = self.phase == Phase::AtGate && id != libc::SYS_execve;
        let Some(kind) = kind.filter(|_| !is_ours) else { return };
        thread.read_stat(&mut self.out);
        let space = thread.space.borrow();
        let event = &mut self.out.event;
        event.args.push(Value::Signed(id));
        match call {
            Syscall::Exit { result } => {
                event.args.push(Value::Signed(result.cast_signed()));
                if let Some(arch) = EXIT_ABI {
                    event.args.push(Value::Unsigned(arch.into()));
                }
            }
            Syscall::Enter { arch, args, .. } => {
                for &arg in args.iter() {
                    event.args.push(Value::Unsigned(arg));
                }
                event.args.push(Value::Unsigned(arch.into()));
                let text = Number { arch, id: id as i32 }.text_args();
                for (at, arg) in args.into_iter().enumerate() {
                    event.args.push(match text >> at & 1 {
                        1 => space.memory.string(tracee, arg, &mut self.buffer),
                        _ => Value::Unreadable("it is not text"),
                    });
                }
            }
        }
        if let Some(registers) = self.plan.stack.then(|| tracee.registers()).flatten() {
            let stopped = StoppedThread { tracee, registers: &registers, memory: &space.memory };
            super::stack::take(&mut self.out, self.plan.extras.unwind, &stopped, false);
        }
        self.out.emit(What::Hit(kind));
    }
}
