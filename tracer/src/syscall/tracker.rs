//! Pairs each thread's system call entries with their returns.

use foldhash::{HashMap, HashSet};
use syscalls::x86_64::Sysno;

use super::abi::{AARCH64, ARM, I386, X86_64};
use super::{Call, End, Number};
use crate::error::{Error, Result};
use crate::event::{Args, Context, Event, Kind, SYS_ENTER, SYS_EXIT, Value, What};
use crate::pairing::{AtExec, Key, Lifetimes, Owner, Pairer, Start, Unpaired};
use crate::spec::Spec;
use crate::text;
use crate::units::Nanos;

/// What a [`Tracker`] reports. Each call reported as `Entered` is later reported once as `Ended`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step<'a> {
    Entered(&'a Call),
    Ended(&'a Call, End),
}

/// The argument index of each field that we need from a system call event. A missing field has the
/// index `usize::MAX`, so reading it gives an unreadable value.
#[derive(Clone, Copy)]
enum Layout {
    Enter { id: usize, arch: usize, args: [usize; 6], text: Option<[usize; 6]> },
    Exit { id: usize, arch: usize, value: usize },
    Other,
}

impl Layout {
    fn of(kind: &Kind) -> Self {
        let at = |name: &str| kind.field(name).unwrap_or(usize::MAX);
        let six = |prefix: &str| std::array::from_fn(|n| at(&format!("{prefix}{n}")));
        let id = at("id");
        let arch = at("arch");
        match kind.name.as_str() {
            SYS_ENTER => {
                let text = Some(six("str")).filter(|&text| text != [usize::MAX; 6]);
                Self::Enter { id, arch, args: six("args"), text }
            }
            SYS_EXIT => Self::Exit { id, arch, value: at("ret") },
            _ => Self::Other,
        }
    }
}

/// Pairs system call entries with exits. Give it every event, then call [`Self::finish`].
pub(crate) struct Tracker {
    pairer: Pairer<Call>,
    lifetimes: Lifetimes,
    layouts: Vec<Layout>,
    /// The pids of 32-bit processes. We need them when the input does not record each call's ABI.
    narrow: HashSet<u32>,
    /// For each process, the non-leader thread that is in `execve`, if any. A successful `execve`
    /// returns under the leader's thread id.
    execs: HashMap<u32, u32>,
    given_up: Vec<(Call, Unpaired)>,
    latest: Nanos,
    unreadable: u64,
}

impl Default for Tracker {
    fn default() -> Self {
        Self {
            pairer: Pairer::default(),
            lifetimes: Lifetimes::by_tid(AtExec::Survive),
            layouts: Vec::new(),
            narrow: HashSet::default(),
            execs: HashMap::default(),
            given_up: Vec::new(),
            latest: Nanos(0),
            unreadable: 0,
        }
    }
}

impl Tracker {
    pub(crate) fn specs() -> Result<Vec<Spec>> {
        Ok(vec![SYS_ENTER.parse()?, SYS_EXIT.parse()?])
    }

    /// Handles any event, and calls `report` for each system call that the event starts or ends.
    #[inline]
    pub(crate) fn event(
        &mut self,
        cx: &Context,
        event: &Event,
        mut report: impl FnMut(Step<'_>) -> Result<()>,
    ) -> Result<()> {
        self.advance(event.time);
        match &event.what {
            What::Hit(kind) => {
                if kind.index() >= self.layouts.len() {
                    self.layouts.extend(cx.kinds()[self.layouts.len()..].iter().map(Layout::of));
                }
                return match self.layouts[kind.index()] {
                    Layout::Enter { id, arch, args, text } => {
                        let Some(number) = self.number(event, id, arch) else { return Ok(()) };
                        self.enter(event, number, args, text, &mut report)
                    }
                    Layout::Exit { id, arch, value } => {
                        self.leave(event, id, arch, value, &mut report)
                    }
                    Layout::Other => Ok(()),
                };
            }
            // Ignore the exit that some sources report for a thread's old id during its `execve`.
            What::Exit if self.execs.get(&event.pid) == Some(&event.tid) => return Ok(()),
            What::Exec(_) => {
                self.narrow.remove(&event.pid);
                if self.execs.contains_key(&event.pid) {
                    self.cut_off(event.pid);
                }
            }
            What::Fork { parent_pid, .. } if *parent_pid != event.pid => {
                self.execs.remove(&event.pid);
                self.set_narrow(event.pid, self.narrow.contains(parent_pid));
            }
            // Only a 32-bit process has its vDSO in the lowest 4 GiB.
            What::Map(mapping) if mapping.file.path == *"[vdso]" => {
                self.set_narrow(event.pid, mapping.start.0 >> 32 == 0);
            }
            _ => {}
        }
        self.lifetimes.event(event, |cutoff, _| {
            let owner = |call: &Call| Owner { pid: call.pid, tid: call.tid };
            cutoff.apply(&mut self.pairer, owner, keep(&mut self.given_up));
        });
        self.report_given_up(event.time, &mut report)
    }

    /// Call this from `Sink::advance`, so that a call which never returns is timed up to `time`.
    #[inline]
    pub(crate) fn advance(&mut self, time: Nanos) {
        self.latest = self.latest.max(time);
    }

    /// Ends the calls that are still open. Fails if the source has no system calls.
    pub(crate) fn finish(
        &mut self,
        cx: &mut Context,
        mut report: impl FnMut(&Context, Step<'_>) -> Result<()>,
    ) -> Result<()> {
        require_calls(cx)?;
        self.pairer.finish(keep(&mut self.given_up));
        self.report_given_up(self.latest, &mut |step| report(cx, step))?;
        if self.unreadable > 0 {
            let events = text::count(self.unreadable, "system call event");
            cx.quality.gap(format!("left out {events} with no readable `id` or `ret`"));
        }
        if self.pairer.counts().over_limit > 0 {
            cx.quality.gap("too many threads were in a system call at once");
        }
        Ok(())
    }

    fn set_narrow(&mut self, pid: u32, narrow: bool) {
        if narrow {
            self.narrow.insert(pid)
        } else {
            self.narrow.remove(&pid)
        };
    }

    #[inline]
    fn number(&mut self, event: &Event, id: usize, arch: usize) -> Option<Number> {
        let id = integer(event, id);
        self.unreadable += u64::from(id.is_none());
        let is_narrow = || self.narrow.contains(&event.pid);
        let arch = match integer(event, arch).map(|arch| arch as u32) {
            None if is_narrow() => I386,
            None => X86_64,
            // Some sources give the machine's ABI, not the call's. Correct it from the process,
            // since on arm64 a 32-bit process can make only 32-bit calls.
            Some(AARCH64) if is_narrow() => ARM,
            Some(arch) => arch,
        };
        Some(Number { arch, id: id? as i32 })
    }

    fn enter(
        &mut self,
        event: &Event,
        number: Number,
        args: [usize; 6],
        text_fields: Option<[usize; 6]>,
        report: &mut impl FnMut(Step<'_>) -> Result<()>,
    ) -> Result<()> {
        // A thread is in one call at a time, so give up any earlier call that is still open.
        self.cut_off(event.tid);
        self.report_given_up(event.time, report)?;
        let mut text = Args::default();
        if let Some(fields) = text_fields
            && number.text_args() != 0
        {
            for at in fields {
                text.push(event.args.get(at));
            }
        }
        if event.tid != event.pid && is_exec(number) {
            self.execs.insert(event.pid, event.tid);
        }
        let Event { pid, tid, .. } = *event;
        let args = args.map(|at| integer(event, at));
        let call = Call { number, pid, tid, entered: Some(event.time), args, text };
        if !is_probe(number) {
            report(Step::Entered(&call))?;
        }
        self.pairer.start(&Key::number(tid.into()), event.time, call, keep(&mut self.given_up));
        self.report_given_up(event.time, report)
    }

    /// Handles a system call's return. We use the call number from the entry if we saw it, because
    /// the number at the return is -1 after `rt_sigreturn`, and may be in another ABI after
    /// `execve`.
    fn leave(
        &mut self,
        event: &Event,
        id: usize,
        arch: usize,
        value: usize,
        report: &mut impl FnMut(Step<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(value) = integer(event, value).map(u64::cast_signed) else {
            self.unreadable += 1;
            return Ok(());
        };
        let mut key = Key::number(event.tid.into());
        if let Some(&caller) = self.execs.get(&event.pid)
            && (caller == event.tid
                || (event.tid == event.pid && self.pairer.open(&key).is_empty()))
        {
            self.execs.remove(&event.pid);
            key = Key::number(caller.into());
        }
        let call = match self.pairer.end(&key) {
            Some(start) => start.data,
            None => match self.number(event, id, arch) {
                Some(number) if !(value == 0 && is_fork(number)) => {
                    let Event { pid, tid, .. } = *event;
                    Call { number, pid, tid, entered: None, args: [None; 6], text: Args::default() }
                }
                // Skip a child's return from fork or clone, since only the parent made that call.
                _ => return Ok(()),
            },
        };
        if !is_probe(call.number) {
            let value = if call.number.is_narrow() { widen(value) } else { value };
            report(Step::Ended(&call, End { time: event.time, result: Ok(value) }))?;
        }
        Ok(())
    }

    #[inline]
    fn cut_off(&mut self, tid: u32) {
        if let Some(start) = self.pairer.abandon(&Key::number(tid.into())) {
            self.execs.retain(|_, &mut caller| caller != tid);
            self.given_up.push((start.data, Unpaired::Abandoned));
        }
    }

    #[inline]
    fn report_given_up(
        &mut self,
        time: Nanos,
        report: &mut impl FnMut(Step<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut calls = self.given_up.drain(..).filter(|(call, _)| !is_probe(call.number));
        calls.try_for_each(|(call, why)| report(Step::Ended(&call, End { time, result: Err(why) })))
    }
}

fn keep(list: &mut Vec<(Call, Unpaired)>) -> impl FnMut(&Key, Start<Call>, Unpaired) {
    |_, start, why| list.push((start.data, why))
}

#[inline]
fn integer(event: &Event, at: usize) -> Option<u64> {
    Value::as_int(event.args.get(at)).map(|number| number as u64)
}

/// Sign-extends the error code of a 32-bit call, because some sources leave it zero-extended.
fn widen(value: i64) -> i64 {
    if (-4095..0).contains(&(value as i32)) { (value as i32).into() } else { value }
}

/// Whether the call is `uprobe` or `uretprobe`. The kernel's probe trampolines make these calls,
/// not the program, so we hide them.
#[inline]
fn is_probe(number: Number) -> bool {
    matches!(number.native(), Some(Sysno::uprobe | Sysno::uretprobe))
}

fn is_exec(number: Number) -> bool {
    matches!(number.as_native(), Some(Sysno::execve | Sysno::execveat))
}

fn is_fork(number: Number) -> bool {
    matches!(number.as_native(), Some(Sysno::clone | Sysno::clone3 | Sysno::fork | Sysno::vfork))
}

fn require_calls(cx: &Context) -> Result<()> {
    let held = cx.names();
    let lacks = match (held.contains(SYS_ENTER), held.contains(SYS_EXIT)) {
        (true, true) => return Ok(()),
        (true, false) => "no returns from system calls",
        (false, true) => "no entries to system calls",
        (false, false) => "no system calls",
    };
    let mut cause = format!("the input has {lacks}; it holds {}", text::some_of(held));
    cause.extend(cx.quality.gaps.iter().map(|gap| format!("; {gap}")));
    Err(Error::new(cause).with_remedy(
        "record them with `sdt-trace record --syscalls -- CMD`, \
         or with `perf record -e 'raw_syscalls:*' -- CMD`",
    ))
}
