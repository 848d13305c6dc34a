//! Records a command's system calls from perf events that we open ourselves.
//!
//! Each field of a sample costs the target time, twice for every call, and `perf record` cannot be
//! talked out of its own. Here a sample is a time and the tracepoint's bytes, and only an entry has
//! registers. Whatever this does not cover, or the kernel refuses, is left to `perf record`.

mod events;
mod pids;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, getrlimit};

use super::hits::Hits;
use super::tracefs::Tracepoint;
use crate::capture::target::Target;
use crate::error::{During, Result};
use crate::event::Stream;
use crate::read::perfdata::{Decoder, Reframer};
use crate::sys::perf_event;
use crate::sys::perf_ring::Ring;
use crate::sys::procfs;
use crate::sys::time_namespace::ClockOffset;
use crate::units::Nanos;
use pids::PidFiller;

/// The longest wait between two looks at the rings, in milliseconds.
const PAUSE: u8 = 10;

/// Events that are recording.
#[derive(Debug)]
pub(super) struct Direct {
    /// One for each processor, with its number.
    rings: Vec<(u32, Ring)>,
    /// Each tracepoint on each processor, with the id of its format.
    events: Vec<(u64, File)>,
    /// The size of each ring.
    capacity: u64,
    reframer: Reframer,
}

impl Direct {
    /// `pid` must have one thread and no children. No tracepoint may have a period, as
    /// `sched_stat_runtime` does.
    pub(super) fn arm(pid: u32, tracepoints: &[&Tracepoint], capacity: u64) -> io::Result<Self> {
        let processors = perf_event::online_cpus()?;
        // Leave descriptors for the rest of this process. `perf record`, the fallback, can raise
        // its own limit.
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let fits = (processors.len() * (tracepoints.len() + 1)) as u64 <= limit / 2;
        if !fits {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // `common_pid` in a tracepoint's record is the host's id, so a PID namespace needs
        // PERF_SAMPLE_TID.
        let with_task = !procfs::has_host_pids();
        let ring = |cpu: u32| Ok((cpu, Ring::new(events::tracker(pid, cpu)?, capacity)?));
        let rings: Vec<(u32, Ring)> =
            processors.into_iter().map(ring).collect::<io::Result<_>>()?;
        let mut events = Vec::new();
        for (cpu, ring) in &rings {
            for tracepoint in tracepoints {
                let event = events::tracepoint(tracepoint, with_task, pid, *cpu, ring.event())?;
                events.push((tracepoint.format.id, event));
            }
        }
        let reframer = Reframer::new(tracepoints.iter().map(|it| it.format.id), with_task);
        Ok(Self { rings, events, capacity, reframer })
    }

    /// Moves events to the stream, until the target is over.
    pub(super) fn run<'a>(
        mut self,
        hits: Hits<'a>,
        target: &mut Target,
        is_done: &mut dyn FnMut(bool) -> bool,
        stream: &mut Stream<'_>,
    ) -> Result<Hits<'a>> {
        let owners = PidFiller::new(hits, target.pid());
        let mut decoder = Decoder::live(owners, self.capacity, ClockOffset::read()?);
        let mut records = Vec::new();
        let mut has_tasks = true;
        loop {
            let is_over = is_done(target.is_over()?);
            let now = Nanos::now();
            for (cpu, ring) in &mut self.rings {
                ring.take(&mut records);
                self.reframer.add(*cpu, &records)?;
                self.reframer.feed(&mut decoder, stream)?;
            }
            self.reframer.end_round();
            self.reframer.feed(&mut decoder, stream)?;
            if is_over {
                break;
            }
            decoder.advance(now, stream)?;
            has_tasks &= self.wait(target, has_tasks);
        }
        let trackers = self.rings.iter().map(|(_, ring)| (Reframer::TRACKER, ring.event()));
        for (id, event) in trackers.chain(self.events.iter().map(|(id, event)| (*id, event))) {
            self.reframer
                .add_total(id, events::lost(event).during(|| "cannot count the lost events")?);
        }
        self.reframer.feed(&mut decoder, stream)?;
        Ok(decoder.finish(stream)?.1.finish(stream).into_hits())
    }

    /// Ends early when a ring is half full. Returns false if the events have no task left, as after
    /// a set-user-ID program starts: from then on the rings would end every wait at once.
    fn wait(&self, target: &Target, has_tasks: bool) -> bool {
        let rings = self.rings.iter().filter(|_| has_tasks).map(|(_, ring)| ring.event().as_fd());
        let mut fds: Vec<PollFd<'_>> =
            rings.chain(target.fd()).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = poll(&mut fds, PAUSE);
        !fds.iter().any(|fd| fd.revents().is_some_and(|it| it.contains(PollFlags::POLLHUP)))
    }
}
