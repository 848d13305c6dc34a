//! Unwinds user stacks with `.eh_frame`, and validates stacks that came from frame pointers.
//!
//! A walk never guesses. Where the next frame is not certain, it stops and marks the stack as cut,
//! and a note gives the reason.

mod tables;

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::arch::unwind::{FramePointer, FrameRegisters, Method, ReadWord};
use crate::event::{Context, Event, Location, MappedFile, Quality, Stream, Topic, What};
use crate::symbols;
use crate::units::Address;
use tables::{Rule, Tables};

const MAX_FRAMES: usize = 1024;
/// The name of the mapping that holds the kernel's uretprobe trampoline.
const RETURN_TRAMPOLINE: &str = "[uprobes]";

/// Why a walk stopped before the thread's start.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Cut {
    /// No unwind table covers the code. The text names the file and the reason.
    NoTable(Rc<str>),
    UnknownCode,
    Unreadable,
    CopyTooShort,
    /// perf's copy of the stack stopped at a non-resident page, which the kernel won't fault in.
    AbsentPage,
    ReturnProbe,
    TooDeep,
    FramePointers,
}

impl Cut {
    fn explain(&self) -> String {
        match self {
            Self::NoTable(why) => why.to_string(),
            Self::UnknownCode => "at a return address in no known code".to_owned(),
            Self::Unreadable => "at a frame that cannot be read".to_owned(),
            Self::CopyTooShort => {
                "where perf's copy of the stack does; raise --stack-size, or use --backend ptrace"
                    .to_owned()
            }
            Self::AbsentPage => {
                "at a page that perf cannot copy, because it was never touched or is \
                 swapped out; use --backend ptrace"
                    .to_owned()
            }
            Self::ReturnProbe => {
                "at a function whose return is probed under perf; probe its entry \
                 with fn: too, or use --backend ptrace"
                    .to_owned()
            }
            Self::TooDeep => format!("at the limit of {MAX_FRAMES} frames"),
            Self::FramePointers => "or skip callers, in code without frame pointers".to_owned(),
        }
    }
}

pub(crate) trait StackMemory {
    fn word(&mut self, address: u64) -> Option<u64>;

    /// Whether perf's copy of the stack filled its whole buffer. `None` if this is not a copy.
    fn is_full_copy(&self) -> Option<bool> {
        None
    }
}

type Found = Result<(Rc<Tables>, Rule), Cut>;

/// Unwinds the stacks of one stream of events. It caches each file's tables and each rule.
#[derive(Default)]
pub(crate) struct Unwinder {
    files: HashMap<MappedFile, Result<Rc<Tables>, Cut>>,
    rules: HashMap<Location, Found>,
    /// Return addresses saved at function entry, before a uretprobe overwrites them. The keys are
    /// the thread id, then the caller's stack pointer. The value is (function, return address).
    entries: HashMap<u32, HashMap<u64, (u64, u64)>>,
    noted: HashSet<Cut>,
}

impl Unwinder {
    /// Appends the user stack of `hit`, whose thread had `registers`.
    pub(crate) fn walk(
        &mut self,
        stream: &mut Stream<'_>,
        hit: &mut Event,
        registers: FrameRegisters,
        memory: &mut dyn StackMemory,
    ) {
        let mut is_past_end = false;
        let is_full_copy = memory.is_full_copy();
        let mut read = |address: u64| {
            let word = memory.word(address);
            is_past_end = word.is_none() && address >= registers.stack_pointer;
            word
        };
        let cut = match self.follow(stream.context(), hit, registers, &mut read) {
            Err(Cut::Unreadable) if is_past_end => Some(match is_full_copy {
                Some(true) => Cut::CopyTooShort,
                Some(false) => Cut::AbsentPage,
                None => Cut::Unreadable,
            }),
            result => result.err(),
        };
        self.mark(hit, cut, stream.quality());
    }

    fn follow(
        &mut self,
        cx: &Context,
        hit: &mut Event,
        mut frame: FrameRegisters,
        read: &mut ReadWord<'_>,
    ) -> Result<(), Cut> {
        hit.stack.push(Address(frame.pc));
        let mut location = cx.locate(hit.pid, Address(frame.pc)).ok_or(Cut::UnknownCode)?;
        for depth in 0..MAX_FRAMES {
            let (tables, rule) = self.rule(cx, location)?;
            if rule.method == Method::Outermost {
                return Ok(());
            }
            let mut caller = tables.step(rule, frame, read).ok_or(Cut::Unreadable)?;
            // The stack grows down, so the caller's frame must be at a higher address. A signal
            // frame is exempt, because the handler may run on an alternate stack.
            if !frame.is_below(&caller) && !rule.is_signal_frame {
                return Err(Cut::Unreadable);
            }
            let is_trampoline = |at: Location| cx.file(at).path == *RETURN_TRAMPOLINE;
            if cx.locate(hit.pid, Address(caller.pc)).is_some_and(is_trampoline) {
                caller.pc = self.true_return(hit.tid, rule, caller).ok_or(Cut::ReturnProbe)?;
            } else if depth == 0 && rule.address == rule.function {
                let entries = self.entries.entry(hit.tid).or_default();
                entries.insert(caller.stack_pointer, (rule.function, caller.pc));
            }
            // Return addresses are looked up one byte earlier. A signal frame holds the interrupted
            // pc instead, so add one to cancel that out.
            let address = caller.pc.wrapping_add(u64::from(rule.is_signal_frame));
            location =
                cx.locate(hit.pid, Address(address.wrapping_sub(1))).ok_or(Cut::UnknownCode)?;
            hit.stack.push(Address(address));
            frame = caller;
        }
        Err(Cut::TooDeep)
    }

    fn true_return(&self, tid: u32, rule: Rule, caller: FrameRegisters) -> Option<u64> {
        let &(function, address) = self.entries.get(&tid)?.get(&caller.stack_pointer)?;
        (function == rule.function).then_some(address)
    }

    /// Validates a stack that came from frame pointers. Drops the frames that cannot be trusted,
    /// and marks the stack as cut unless it has every frame down to the thread's start.
    pub(crate) fn check(&mut self, stream: &mut Stream<'_>, hit: &mut Event) {
        stream.quality().marks_cut_stacks = true;
        let Some(first) = hit.stack.iter().position(|&it| !symbols::is_kernel(it)) else { return };
        let cx = stream.context();
        // If even the first frame is in no known mapping, no frame can be checked.
        if cx.locate(hit.pid, hit.stack[first]).is_none() {
            hit.stack_cut = true;
            return;
        }
        let mut is_whole = false;
        let mut has_holes = false;
        for at in first..hit.stack.len() {
            let address = Address(hit.stack[at].0.wrapping_sub(u64::from(at > first)));
            let Some(location) = cx.locate(hit.pid, address) else {
                hit.stack.truncate(at);
                break;
            };
            // Accept code without unwind tables, such as JIT code: frame pointers are all it has.
            let Ok((_, rule)) = self.rule(cx, location) else { continue };
            is_whole = rule.method == Method::Outermost;
            has_holes |= rule.frame_pointer == FramePointer::Untouched && !is_whole;
            if is_whole || rule.frame_pointer == FramePointer::Reused {
                hit.stack.truncate(at + 1);
                break;
            }
        }
        self.mark(hit, (has_holes || !is_whole).then_some(Cut::FramePointers), stream.quality());
    }

    /// Marks the stack as cut when it cannot be unwound at all, as in a 32-bit process.
    pub(crate) fn give_up(&mut self, stream: &mut Stream<'_>, hit: &mut Event) {
        self.mark(hit, Some(Cut::Unreadable), stream.quality());
    }

    /// Call this for each event that is not a hit, so that stale return addresses are dropped.
    pub(crate) fn other(&mut self, event: &Event) {
        match event.what {
            // The lost events may include a later function entry, so saved addresses may be stale.
            What::Lost { .. } => self.entries.clear(),
            What::Exit | What::Exec(_) => drop(self.entries.remove(&event.tid)),
            _ => {}
        }
    }

    fn mark(&mut self, hit: &mut Event, cut: Option<Cut>, quality: &mut Quality) {
        quality.marks_cut_stacks = true;
        hit.stack_cut = cut.is_some();
        if let Some(cut) = cut.filter(|cut| !self.noted.contains(cut)) {
            let topic =
                if let Cut::NoTable(_) = cut { Topic::NoUnwindTable } else { Topic::CutStacks };
            let place = cut.explain();
            quality.note(topic.says(format!("some stacks end early {place}")).listed_as(place));
            self.noted.insert(cut);
        }
    }

    fn rule(&mut self, cx: &Context, location: Location) -> Found {
        let look_up = || {
            let file = cx.file(location);
            let no_table =
                |why: &str| Cut::NoTable(format!("in {}: {why}", file.path.display()).into());
            if symbols::is_anonymous(&file.path) {
                return Err(no_table(
                    "it is no file, and so has no unwind tables; try --unwind fp",
                ));
            }
            let load = || Tables::load(file).map(Rc::new).map_err(|error| no_table(error.cause()));
            let tables = self.files.entry(file.clone()).or_insert_with(load).clone()?;
            let Some(rule) = tables.rule(location.offset) else {
                return Err(no_table("no unwind table covers that code; try --unwind fp"));
            };
            Ok((tables, rule))
        };
        self.rules.entry(location).or_insert_with(look_up).clone()
    }
}
