//! Unwinds user stacks with `.eh_frame`, and validates stacks that came from frame pointers.
//!
//! A walk never guesses. Where the next frame is not certain, it stops and marks the stack as cut,
//! and a note gives the reason.

mod cut;
mod rules;
mod tables;

use foldhash::{HashMap, HashSet};

use crate::arch::unwind::{self, FramePointer, FrameRegisters, Method};
use crate::event::{Context, Event, Quality, Stream, Topic, What};
use crate::symbols;
use crate::units::Address;
use cut::{Cut, MAX_FRAMES};
use rules::Rules;

pub(crate) trait StackMemory {
    fn word(&mut self, address: u64) -> Option<u64>;

    /// Whether perf's copy of the stack filled its whole buffer. `None` if this is not a copy.
    fn is_full_copy(&self) -> Option<bool> {
        None
    }
}

/// Unwinds the call stacks in one event stream. It caches unwind tables and rules.
#[derive(Default)]
pub(crate) struct Unwinder {
    rules: Rules,
    /// Return addresses that we saved at function entry, before a uretprobe overwrote them. It maps
    /// a thread id, then the caller's stack pointer, to (function address, return address).
    entries: HashMap<u32, HashMap<u64, (u64, u64)>>,
    noted: HashSet<Cut>,
}

impl Unwinder {
    pub(crate) fn walk(
        &mut self,
        stream: &mut Stream<'_>,
        hit: &mut Event,
        registers: FrameRegisters,
        memory: &mut impl StackMemory,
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
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Cut> {
        let maps = cx.maps_id(hit.pid);
        hit.stack.push(Address(frame.pc));
        let code = self.rules.at(cx, hit.pid, maps, Address(frame.pc));
        let mut found = code.found.as_ref().ok_or(Cut::UnknownCode)?;
        for depth in 0..MAX_FRAMES {
            let (tables, rule) = found.as_ref().map_err(Cut::clone)?;
            let caller = match rule.method {
                Method::Outermost => return Ok(()),
                Method::Offsets(offsets) => unwind::apply(offsets, frame, read),
                Method::Expressions => tables.evaluate(rule.address, frame, read),
            };
            let Some(mut caller) = caller else { return Err(Cut::Unreadable) };
            // The stack grows down, so the caller's frame must be at a higher address. A signal
            // frame is exempt, because the handler may run on an alternate stack.
            if !frame.is_below(&caller) && !rule.is_signal_frame {
                return Err(Cut::Unreadable);
            }
            let function = rule.function;
            let is_at_entry = depth == 0 && rule.address == function;
            // Return addresses are looked up one byte back, to land inside the call. A signal frame
            // holds the exact interrupted pc, so add one to cancel that subtraction.
            let mut address = caller.pc.wrapping_add(u64::from(rule.is_signal_frame));
            let mut code = self.rules.at(cx, hit.pid, maps, Address(address.wrapping_sub(1)));
            if code.precedes_return_probe {
                let saved = self.entries.get(&hit.tid).and_then(|it| it.get(&caller.stack_pointer));
                (_, address) = *saved.filter(|it| it.0 == function).ok_or(Cut::ReturnProbe)?;
                caller.pc = address;
                code = self.rules.at(cx, hit.pid, maps, Address(address.wrapping_sub(1)));
            } else if is_at_entry {
                let entries = self.entries.entry(hit.tid).or_default();
                entries.insert(caller.stack_pointer, (function, caller.pc));
            }
            let Some(next) = &code.found else { return Err(Cut::UnknownCode) };
            found = next;
            hit.stack.push(Address(address));
            frame = caller;
        }
        Err(Cut::TooDeep)
    }

    /// Validates a stack that came from frame pointers. Drops the frames that cannot be trusted,
    /// and marks the stack as truncated unless it has every frame up to the thread's outermost one.
    pub(crate) fn check(&mut self, stream: &mut Stream<'_>, hit: &mut Event) {
        stream.quality().marks_cut_stacks = true;
        let Some(first) = hit.stack.iter().position(|&it| !symbols::is_kernel(it)) else { return };
        let cx = stream.context();
        // If even the first frame is outside every known mapping, we cannot check any frame.
        if cx.locate(hit.pid, hit.stack[first]).is_none() {
            hit.stack_cut = true;
            return;
        }
        let maps = cx.maps_id(hit.pid);
        let mut is_whole = false;
        let mut has_holes = false;
        for at in first..hit.stack.len() {
            let address = Address(hit.stack[at].0.wrapping_sub(u64::from(at > first)));
            let Some(found) = &self.rules.at(cx, hit.pid, maps, address).found else {
                hit.stack.truncate(at);
                break;
            };
            // Accept a frame with no unwind table, as in JIT code: we have no way to check it.
            let Ok((_, rule)) = found else { continue };
            is_whole = rule.method == Method::Outermost;
            has_holes |= rule.frame_pointer == FramePointer::Untouched && !is_whole;
            if is_whole || rule.frame_pointer == FramePointer::Reused {
                hit.stack.truncate(at + 1);
                break;
            }
        }
        self.mark(hit, (has_holes || !is_whole).then_some(Cut::FramePointers), stream.quality());
    }

    /// Marks the stack as truncated when it cannot be unwound at all, as in a 32-bit process.
    pub(crate) fn give_up(&mut self, stream: &mut Stream<'_>, hit: &mut Event) {
        self.mark(hit, Some(Cut::Unreadable), stream.quality());
    }

    /// Drops saved return addresses that `event` makes stale. Call it for every event but a hit.
    pub(crate) fn other(&mut self, event: &Event) {
        match event.what {
            // A lost entry event may have made any saved return address stale, so drop them all.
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
}
