//! Fills in the pid of samples that carry only a tid, from PERF_RECORD_FORK and PERF_RECORD_COMM.

use foldhash::HashMap;

use crate::capture::perf::hits::Hits;
use crate::error::Result;
use crate::event::{Event, Stream, What};
use crate::read::perfdata::MapDetails;
use crate::read::perfdata::{Catalog, Consumer, Sample};
use crate::sys::procfs;

pub(super) struct PidFiller<'a> {
    hits: Hits<'a>,
    /// By thread.
    processes: HashMap<u32, u32>,
}

impl<'a> PidFiller<'a> {
    pub(super) fn new(hits: Hits<'a>, first: u32) -> Self {
        Self { hits, processes: HashMap::from_iter([(first, first)]) }
    }

    pub(super) fn into_hits(self) -> Hits<'a> {
        self.hits
    }
}

impl Consumer for PidFiller<'_> {
    #[inline]
    fn sample(
        &mut self,
        catalog: &Catalog,
        sample: Sample<'_>,
        event: &mut Event,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        if event.pid == 0 {
            // A thread is unknown only if its PERF_RECORD_FORK was lost, and that loss is reported.
            let look_up = || procfs::process(event.tid).unwrap_or(0);
            event.pid = *self.processes.entry(event.tid).or_insert_with(look_up);
        }
        self.hits.sample(catalog, sample, event, stream)
    }

    fn other(
        &mut self,
        catalog: &Catalog,
        event: &mut Event,
        details: Option<MapDetails>,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        match event.what {
            // A thread that calls `exec` takes the id of the first one, which has exited by then.
            What::Fork { .. } | What::Exec(_) => self.processes.insert(event.tid, event.pid),
            What::Exit => self.processes.remove(&event.tid),
            _ => None,
        };
        self.hits.other(catalog, event, details, stream)
    }
}
