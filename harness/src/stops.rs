//! When the tracer stopped the program, and so by how much a span may be too long.

use sdt_tracer::internal::is_trapped;
use sdt_tracer::{Nanos, What};

use crate::sandbox::Observed;

/// The longest that we assume one stop takes. It is usually under 100 µs, but the tracer may have
/// to wait for a CPU.
const MAX_STOP: Nanos = Nanos(1_000_000);

/// The times at which the program was stopped, in order. Both lists are empty if the back end never
/// stops it.
#[derive(Default)]
pub(crate) struct Stops {
    brief: Vec<Nanos>,
    /// Stops at an exec or mmap. They have no time limit, as the tracer reads and arms a new file.
    unbounded: Vec<Nanos>,
}

impl Stops {
    pub(crate) fn of(run: &Observed) -> Self {
        let mut stops = Self::default();
        if !run.is_distorted() {
            return stops;
        }
        let quality = run.cx.quality();
        let kinds = run.cx.kinds().iter();
        let does_stop: Vec<bool> =
            kinds.map(|kind| quality.distorted || is_trapped(quality, &kind.name)).collect();
        for event in &run.events {
            match event.what {
                What::Hit(kind) if !does_stop[kind.index()] => {}
                What::Exec(_) | What::Map(_) => stops.unbounded.push(event.time),
                _ => stops.brief.push(event.time),
            }
        }
        stops
    }

    /// A lower bound on how long the span between these times would have taken untraced. Stops of
    /// every thread are subtracted, because the span's thread may have waited for a stopped one.
    pub(crate) fn shortest_span(&self, start: Nanos, end: Nanos) -> Nanos {
        let within = |times: &[Nanos]| {
            let after = times.partition_point(|&time| time <= end);
            after.saturating_sub(times.partition_point(|&time| time < start)) as u64
        };
        if within(&self.unbounded) > 0 {
            return Nanos(0);
        }
        end.since(start).since(Nanos(MAX_STOP.0 * within(&self.brief)))
    }
}
