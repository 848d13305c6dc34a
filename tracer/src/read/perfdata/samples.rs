//! Reads a series of samples from one processor's buffer, which is nearly all of any perf.data.
//!
//! What they have in common is checked once, and the rest is read from fixed places. A sample that
//! is unusual in any way ends the series, and is left to the decoder.

use super::attr::{Offsets, task_ids};
use super::bytes::u64_at;
use super::catalog::Catalog;
use super::packed::Origin;
use super::record::SAMPLE;
use crate::read::order::Block;
use crate::units::Nanos;

/// Any `u8` is the offset of a word within this many bytes, so no read needs a bounds check.
const HEAD: usize = u8::MAX as usize + 8;

/// A direct-mapped cache from sample id to event. Ids are consecutive, so this spares nearly every
/// look-up.
pub(super) struct RecentIds([(u64, u16); 64]);

impl RecentIds {
    pub(super) fn new() -> Self {
        Self([(0, 0); 64])
    }

    #[inline]
    pub(super) fn index(&mut self, catalog: &Catalog, id: Option<u64>) -> Option<u16> {
        let id = id.unwrap_or(0);
        let entry = &mut self.0[id as usize % 64];
        if entry.0 != id {
            *entry = (id, catalog.index(Some(id))?);
        }
        Some(entry.1)
    }
}

/// What [`read_series`] took.
#[derive(Clone, Copy, Debug)]
pub(super) struct Series {
    /// In bytes of the input.
    pub(super) size: usize,
    pub(super) cpu: u32,
    pub(super) last_time: Nanos,
}

#[inline(always)]
fn word(head: &[u8; HEAD], offset: u8) -> u64 {
    u64_at(head, offset.into()).unwrap_or(0)
}

/// Adds the samples that start `bytes` to `block`, while their processor stays the same and their
/// time does not go back. `offsets` are those of every event in `catalog`.
#[inline(never)]
pub(super) fn read_series(
    bytes: &[u8],
    offsets: Offsets,
    catalog: &Catalog,
    ids: &mut RecentIds,
    block: &mut Block,
) -> Option<Series> {
    let cpu = word(bytes.first_chunk()?, offsets.cpu) as u32;
    let mut last_time = Nanos(0);
    let mut rest = bytes;
    while let Some(head) = rest.first_chunk() {
        let header = word(head, 0);
        let time = Nanos(word(head, offsets.time));
        if header as u32 != SAMPLE || word(head, offsets.cpu) as u32 != cpu || time < last_time {
            break;
        }
        let Some((record, after)) = rest.split_at_checked((header >> 48) as usize) else { break };
        let Some(data) = record.get(offsets.end.into()..) else { break };
        let Some(index) = ids.index(catalog, offsets.id.map(|at| word(head, at))) else { break };
        let (pid, tid) = task_ids(word(head, offsets.thread));
        let origin = Origin { pid, tid, cpu: Some(cpu) };
        block.push(time, index, [origin.pack().as_flattened(), data]);
        last_time = time;
        rest = after;
    }
    let size = bytes.len() - rest.len();
    (size > 0).then_some(Series { size, cpu, last_time })
}
