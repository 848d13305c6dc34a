//! Makes hits of samples that have only numbers, as those of most markers do.
//!
//! Each such event has a hit of its own, in which a sample changes only what can differ.

use super::attr::Attr;
use super::bytes::u64_at;
use super::format::{Format, Number};
use super::packed::Origin;
use crate::event::{Event, KindId, What};
use crate::units::Nanos;

pub(crate) struct Template {
    hit: Event,
    numbers: Vec<Number>,
}

impl Template {
    /// `None` if samples have anything but the numbers of `format`.
    pub(super) fn new(kind: KindId, attr: &Attr, format: &Format) -> Option<Self> {
        if !attr.has_only_raw() {
            return None;
        }
        let numbers: Vec<Number> =
            format.columns.iter().map(|column| column.number).collect::<Option<_>>()?;
        let mut hit = Event::new(Nanos(0), 0, 0, What::Hit(kind));
        for number in &numbers {
            hit.args.push_bits(number.scalar, 0);
        }
        Some(Self { hit, numbers })
    }

    /// The hit for a packed sample, unless that is too short.
    #[inline(always)]
    pub(super) fn fill(&mut self, time: Nanos, packed: &[u8]) -> Option<&Event> {
        let (start, rest) = packed.split_first_chunk::<{ Origin::SIZE + 4 }>()?;
        let (origin, mut size) = Origin::unpack(start)?;
        let raw = rest.get(..size.u32()? as usize)?;
        self.hit.time = time;
        self.hit.pid = origin.pid;
        self.hit.tid = origin.tid;
        self.hit.cpu = origin.cpu;
        for (bits, number) in self.hit.args.bits_mut().zip(&self.numbers) {
            *bits = number.scalar.bits_of_high(u64_at(raw, number.word_offset as usize)?);
        }
        Some(&self.hit)
    }
}
