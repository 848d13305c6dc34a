//! Decodes the records that trampolines write into hits.

use super::record::{self, tag};
use crate::arch;
use crate::capture::shm::drain::Part;
use crate::capture::shm::layout::SLOTS;
use crate::capture::shm::merge::{Decode, Record};
use crate::error::Result;
use crate::event::{Event, Kind, KindId, Scalar, Stream, Type, What};
use crate::units::Nanos;

const DAMAGED: &str = "the program wrote over a buffer of hits, and part of that was skipped";

/// What the records of one kind hold.
struct Layout {
    kind: KindId,
    types: Vec<Type>,
    scalars: Vec<Scalar>,
}

pub(in crate::capture) struct Decoder {
    /// The record layout of each kind, indexed by the id that the agent gave the kind.
    layouts: Vec<Layout>,
    /// The pid and tid of the thread that has each slot.
    owners: Vec<[u32; 2]>,
    buffer: Vec<u8>,
    event: Event,
}

impl Decoder {
    pub(in crate::capture) fn new() -> Self {
        let event = Event::new(Nanos(0), 0, 0, What::Exit);
        Self { layouts: Vec::new(), owners: vec![[0; 2]; SLOTS], buffer: Vec::new(), event }
    }

    /// Fills in the kind, processor and arguments of a hit. `None` if its record is damaged.
    #[inline]
    fn read_hit(&mut self, tag: u8, mut words: &[u64]) -> Option<()> {
        let first = *words.split_off_first()?;
        let layout = self.layouts.get(first as u32 as usize)?;
        let event = &mut self.event;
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
    fn damaged(&self, time: Nanos, slot: usize, stream: &mut Stream<'_>) -> Result<()> {
        let [pid, tid] = self.owners[slot];
        stream.quality().gap(DAMAGED);
        stream.emit(&Event::new(time, pid, tid, What::Lost { count: 0, until: time }))
    }
}

impl Decode for Decoder {
    fn define(&mut self, kind: &Kind, id: KindId) {
        let types: Vec<Type> = kind.fields.iter().map(|field| field.ty).collect();
        let scalars = types.iter().copied().map(Scalar::new).collect();
        self.layouts.push(Layout { kind: id, types, scalars });
    }

    #[inline]
    fn record(&mut self, record: Record<'_>, stream: &mut Stream<'_>) -> Result<()> {
        let Record { time, slot, tag, words } = record;
        if let (tag::THREAD, &[pid, tid]) = (tag as u8, words) {
            self.owners[slot] = [pid as u32, tid as u32];
            return Ok(());
        }
        if self.read_hit(tag as u8, words).is_none() {
            return self.damaged(time, slot, stream);
        }
        self.event.time = time;
        [self.event.pid, self.event.tid] = self.owners[slot];
        stream.emit(&self.event)
    }

    fn end_part(&mut self, time: Nanos, part: &Part, stream: &mut Stream<'_>) -> Result<()> {
        if part.damaged { self.damaged(time, part.slot, stream) } else { Ok(()) }
    }
}
