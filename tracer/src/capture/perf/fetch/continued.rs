//! Joins the records of a hit that is too large for one.
//!
//! A record holds under 2 KiB, and no fetch argument takes its length from another. So a site with
//! a counted value has further probes, its *continuations*, which each copy more of it. The kernel
//! runs the probes of an address from the last defined to the first. Records in any other order are
//! not joined.

use foldhash::HashMap;

use super::Fetches;

/// A record's number lies above its site's, in the first field.
const RECORD_SHIFT: u32 = 24;

/// The continuations that have come for one hit.
struct Partial {
    site: usize,
    /// The lowest record so far.
    record: usize,
    chunks: Vec<u8>,
}

/// What each thread's next hit will need.
#[derive(Default)]
pub(in crate::capture::perf) struct Continuations {
    by_thread: HashMap<u32, Partial>,
    joined: Vec<u8>,
}

impl Continuations {
    /// The first field of a record.
    pub(in crate::capture::perf) fn tag(site: usize, record: usize) -> usize {
        record << RECORD_SHIFT | site
    }

    /// The site and the record that `tag` stands for.
    pub(in crate::capture::perf) fn untag(tag: usize) -> (usize, usize) {
        (tag % (1 << RECORD_SHIFT), tag >> RECORD_SHIFT)
    }

    /// Takes a record of the thread `tid`. Record 0 is the hit itself, and gives all its chunks.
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

    /// After a loss, the next record may belong to another hit.
    pub(in crate::capture::perf) fn clear(&mut self) {
        self.by_thread.clear();
    }
}
