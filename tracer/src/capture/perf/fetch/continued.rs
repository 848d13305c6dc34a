//! Joins the perf records of a hit that is too large for a single record.
//!
//! A record holds under 2 KiB, and a fetch argument's length must be constant. So a site with a
//! variable-length value gets extra probes, its *continuations*, which each copy more of the value.
//! The kernel runs the probes at one address from the last defined to the first, and we join
//! records only if they arrive in that order.

use foldhash::HashMap;

use super::Fetches;

/// A record's first field has the site number in this many low bits, and the record number above.
const RECORD_SHIFT: u32 = 24;

/// The extra records that have arrived so far for one hit.
struct Partial {
    site: usize,
    /// The lowest record number seen so far. Records arrive in descending order.
    record: usize,
    chunks: Vec<u8>,
}

/// Buffers the continuation records of each thread's hit until its main record, number 0, arrives.
#[derive(Default)]
pub(in crate::capture::perf) struct Continuations {
    by_thread: HashMap<u32, Partial>,
    joined: Vec<u8>,
}

impl Continuations {
    pub(in crate::capture::perf) fn tag(site: usize, record: usize) -> usize {
        record << RECORD_SHIFT | site
    }

    pub(in crate::capture::perf) fn untag(tag: usize) -> (usize, usize) {
        (tag % (1 << RECORD_SHIFT), tag >> RECORD_SHIFT)
    }

    /// Adds a record from thread `tid`. Record 0 arrives last, and yields the joined chunks.
    #[inline]
    pub(in crate::capture::perf) fn join(
        &mut self,
        tid: u32,
        (site, record): (usize, usize),
        fetches: &Fetches,
        raw: &[u8],
    ) -> Option<&[u8]> {
        if fetches.chunks.is_empty() {
            return Some(&[]);
        }
        let later = self.by_thread.remove(&tid);
        let later = later.filter(|later| (later.site, later.record) == (site, record + 1));
        self.joined.clear();
        fetches.copy_chunks(raw, &mut self.joined);
        if let Some(later) = &later {
            self.joined.extend(&later.chunks);
        }
        if record == 0 {
            return Some(&self.joined);
        }
        if later.is_some() || record + 1 == fetches.records() {
            self.by_thread.insert(tid, Partial { site, record, chunks: self.joined.clone() });
        }
        None
    }

    /// Forgets partial hits. Call it after a loss, as the next record may belong to another hit.
    pub(in crate::capture::perf) fn clear(&mut self) {
        self.by_thread.clear();
    }
}
