//! Decodes the records that trampolines write to the rings, and turns them into hits.

use super::call_record;
use super::matcher::{Matcher, Step, Waiter, set_kind};
use super::record::{self, tag};
use super::stack::StackCopy;
use crate::arch;
use crate::arch::unwind::FrameRegisters;
use crate::capture::extras::Unwind;
use crate::capture::open_calls::Frame;
use crate::capture::shm::drain::Part;
use crate::capture::shm::layout::SLOTS;
use crate::capture::shm::merge::{Decode, PRIVATE, Record};
use crate::capture::walk::Walk;
use crate::error::Result;
use crate::event::{Args, Event, Kind, KindId, Scalar, Stream, Type, What};
use crate::units::Nanos;
use crate::unwind::Unwinder;

const DAMAGED: &str = "the program wrote over a buffer of hits, and part of that was skipped";

struct Layout {
    kind: KindId,
    types: Vec<Type>,
    scalars: Vec<Scalar>,
    is_entry: bool,
}

impl Layout {
    /// Consumes the arguments at the start of `words`. Returns `None` if the record is corrupt.
    #[inline(always)]
    fn read_arguments(
        &self,
        is_general: bool,
        words: &mut &[u64],
        buffer: &mut Vec<u8>,
        args: &mut Args,
    ) -> Option<()> {
        args.clear();
        if is_general {
            return self.read_general(words, buffer, args);
        }
        for (&scalar, &bits) in self.scalars.iter().zip(words.split_off(..self.scalars.len())?) {
            args.push_bits(scalar, bits);
        }
        Some(())
    }

    #[inline(never)]
    fn read_general(
        &self,
        words: &mut &[u64],
        buffer: &mut Vec<u8>,
        args: &mut Args,
    ) -> Option<()> {
        self.types.iter().try_for_each(|&ty| record::read_argument(words, ty, buffer, args))
    }
}

pub(in crate::capture) struct Decoder {
    /// The record layout of each kind, indexed by the id that the agent gave the kind.
    layouts: Vec<Layout>,
    /// The pid and tid of the thread that owns each ring, indexed by the ring's slot.
    owners: Vec<[u32; 2]>,
    stacks: Vec<StackCopy>,
    method: Unwind,
    unwinder: Unwinder,
    buffer: Vec<u8>,
    event: Event,
    matcher: Matcher,
    /// Reusable events, for decoding the hits in a function entry or exit record.
    hits: Vec<Event>,
}

impl Decoder {
    pub(in crate::capture) fn new(method: Unwind) -> Self {
        Self {
            layouts: Vec::new(),
            owners: vec![[0; 2]; SLOTS],
            stacks: (0..SLOTS).map(|_| StackCopy::default()).collect(),
            method,
            unwinder: Unwinder::default(),
            buffer: Vec::new(),
            event: Event::new(Nanos(0), 0, 0, What::Exit),
            matcher: Matcher::default(),
            hits: Vec::new(),
        }
    }

    #[inline]
    fn read_hit(&mut self, record: Record<'_>, stream: &mut Stream<'_>) -> Option<()> {
        let Record { time, slot, tag, mut words } = record;
        let mut tag = tag as u8;
        let first = *words.split_off_first()?;
        let layout = self.layouts.get(first as u32 as usize)?;
        let event = &mut self.event;
        event.time = time;
        [event.pid, event.tid] = self.owners[slot];
        event.stack.clear();
        event.stack_cut = false;
        if tag & tag::HAS_STACK != 0 {
            tag -= tag::HAS_STACK;
            let frame = FrameRegisters::read(&mut words)?;
            let mut stack = self.stacks[slot].live(frame.stack_pointer);
            let walk = Walk { method: self.method, frame, at_entry: layout.is_entry };
            walk.run(&mut self.unwinder, stream, event, &mut stack);
        }
        set_kind(event, layout.kind);
        event.cpu = arch::time::processor((first >> 32) as u32);
        layout.read_arguments(
            tag == tag::GENERAL,
            &mut words,
            &mut self.buffer,
            &mut event.args,
        )?;
        (matches!(tag, tag::PLAIN | tag::GENERAL) && words.is_empty()).then_some(())
    }

    /// Reads the record of a function's entry or exit into `self.hits`. Returns the call's frame,
    /// one word per waiting `ret:` probe, and the number of hits. `None` if the record is damaged.
    #[inline]
    fn read_call<'r>(
        &mut self,
        record: Record<'r>,
        stream: &mut Stream<'_>,
    ) -> Option<(Frame, &'r [u64], usize)> {
        let Record { time, slot, tag, mut words } = record;
        let first = *words.split_off_first()?;
        let has_stack = tag as u8 & tag::HAS_STACK != 0;
        let registers = if has_stack { Some(FrameRegisters::read(&mut words)?) } else { None };
        let frame = call_record::read_frame(&mut words)?;
        let waiters = words.split_off(..first as u32 as usize)?;
        let mut count = 0;
        while let Some(&word) = words.split_off_first() {
            if count == self.hits.len() {
                self.hits.push(self.event.clone());
            }
            let layout = self.layouts.get(word as u32 as usize)?;
            let hit = &mut self.hits[count];
            count += 1;
            hit.time = time;
            [hit.pid, hit.tid] = self.owners[slot];
            hit.cpu = arch::time::processor((first >> 32) as u32);
            set_kind(hit, layout.kind);
            hit.stack.clear();
            hit.stack_cut = false;
            let is_general = word & call_record::IS_GENERAL != 0;
            layout.read_arguments(is_general, &mut words, &mut self.buffer, &mut hit.args)?;
            if word & call_record::HAS_STACK != 0 {
                let at_site = registers?;
                let mut stack = self.stacks[slot].live(at_site.stack_pointer);
                // For a return, start the stack walk in the caller's frame.
                let at_entry = layout.is_entry;
                let frame = if at_entry { at_site } else { at_site.after_return(frame.returns_to) };
                let walk = Walk { method: self.method, frame, at_entry };
                walk.run(&mut self.unwinder, stream, hit, &mut stack);
            }
        }
        Some((frame, waiters, count))
    }

    #[inline]
    fn call(&mut self, record: Record<'_>, stream: &mut Stream<'_>) -> Result<()> {
        let Some((frame, waiters, count)) = self.read_call(record, stream) else {
            return self.damaged(record.time, record.slot, stream);
        };
        for &word in waiters {
            let kind = |id: u32| self.layouts.get(id as usize).map(|layout| layout.kind);
            let Some(waiter) = Waiter::read(word, kind) else {
                return self.damaged(record.time, record.slot, stream);
            };
            self.matcher.enter(self.owners[record.slot], record.time, frame, waiter, stream)?;
        }
        let hits = &mut self.hits[..count];
        if record.tag as u8 & !tag::HAS_STACK == tag::EXIT {
            return self.matcher.exit(frame, hits, stream);
        }
        hits.iter().try_for_each(|hit| stream.emit(hit))
    }

    #[cold]
    fn damaged(&mut self, time: Nanos, slot: usize, stream: &mut Stream<'_>) -> Result<()> {
        let [pid, tid] = self.owners[slot];
        self.stacks[slot].forget();
        stream.quality().gap(DAMAGED);
        stream.emit(&Event::new(time, pid, tid, What::Lost { count: 0, until: time }))
    }
}

impl Decode for Decoder {
    fn is_private(&self, kind: &Kind) -> bool {
        Step::is_kind(kind)
    }

    fn event(&mut self, event: &Event, stream: &mut Stream<'_>) -> Result<()> {
        if event.kind() != Some(PRIVATE) {
            return self.matcher.event(event, stream);
        }
        let kind = |id: u32| self.layouts.get(id as usize).map(|layout| layout.kind);
        let step = Step::read(&event.args, kind).expect("the agent sends whole steps");
        self.matcher.step(step, event, stream)
    }

    fn define(&mut self, kind: &Kind, id: KindId) {
        let types: Vec<Type> = kind.fields.iter().map(|field| field.ty).collect();
        let scalars = types.iter().copied().map(Scalar::new).collect();
        let is_entry = !kind.is_marker && kind.name.starts_with("fn:");
        self.layouts.push(Layout { kind: id, types, scalars, is_entry });
    }

    #[inline]
    fn record(&mut self, record: Record<'_>, stream: &mut Stream<'_>) -> Result<()> {
        let Record { time, slot, tag, words } = record;
        match (tag as u8, words) {
            (tag::THREAD, &[pid, tid, top]) => {
                self.owners[slot] = [pid as u32, tid as u32];
                self.stacks[slot] = StackCopy::new(top);
                Ok(())
            }
            (tag::STACK_LINES, _) => match self.stacks[slot].update(words) {
                Some(()) => Ok(()),
                None => self.damaged(time, slot, stream),
            },
            (tag, _) if matches!(tag & !tag::HAS_STACK, tag::ENTRY | tag::EXIT) => {
                self.call(record, stream)
            }
            _ => match self.read_hit(record, stream) {
                Some(()) => stream.emit(&self.event),
                None => self.damaged(time, slot, stream),
            },
        }
    }

    fn end_part(&mut self, time: Nanos, part: &Part, stream: &mut Stream<'_>) -> Result<()> {
        if part.damaged { self.damaged(time, part.slot, stream) } else { Ok(()) }
    }
}
