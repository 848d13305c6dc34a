//! Decodes the records that trampolines write into hits.

use super::record::{self, tag};
use super::stack::StackCopy;
use crate::arch;
use crate::arch::unwind::FrameRegisters;
use crate::capture::extras::Unwind;
use crate::capture::shm::drain::Part;
use crate::capture::shm::layout::SLOTS;
use crate::capture::shm::merge::{Decode, Record};
use crate::capture::walk::Walk;
use crate::error::Result;
use crate::event::{Event, Kind, KindId, Scalar, Stream, Type, What};
use crate::units::Nanos;
use crate::unwind::Unwinder;

const DAMAGED: &str = "the program wrote over a buffer of hits, and part of that was skipped";

/// What the records of one kind hold.
struct Layout {
    kind: KindId,
    types: Vec<Type>,
    scalars: Vec<Scalar>,
    is_entry: bool,
}

pub(in crate::capture) struct Decoder {
    /// The record layout of each kind, indexed by the id that the agent gave the kind.
    layouts: Vec<Layout>,
    /// The pid and tid of the thread that has each slot.
    owners: Vec<[u32; 2]>,
    /// The stack of the thread that has each slot.
    stacks: Vec<StackCopy>,
    method: Unwind,
    unwinder: Unwinder,
    buffer: Vec<u8>,
    event: Event,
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
        }
    }

    /// Fills in the event from the record of a hit. `None` if the record is damaged.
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
        event.what = What::Hit(layout.kind);
        event.cpu = arch::time::processor((first >> 32) as u32);
        event.args.clear();
        if tag == tag::PLAIN && words.len() == layout.scalars.len() {
            for (&scalar, &bits) in layout.scalars.iter().zip(words) {
                event.args.push_bits(scalar, bits);
            }
            return Some(());
        }
        for &wanted in &layout.types {
            record::read_argument(&mut words, wanted, &mut self.buffer, &mut event.args)?;
        }
        (tag == tag::GENERAL && words.is_empty()).then_some(())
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
