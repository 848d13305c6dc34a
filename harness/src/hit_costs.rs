//! Bounds the time that hits added to a span. `stops.rs` does the same for stops.

use std::sync::OnceLock;

use sdt_tracer::internal::{backend_named, cost_of_copying, measure_marker_cost};
use sdt_tracer::{Error, Nanos, Result};

use crate::sandbox::Observed;

/// The cost of a hit is measured in a tight loop, and a cold cache makes it several times higher.
/// So allow each hit this many times as much.
const FACTOR: u64 = 5;

/// The cost is measured at first use, because that runs a program and few contracts need it.
pub(crate) struct HitCosts<'a> {
    run: &'a Observed,
    totals: OnceLock<Result<Vec<Nanos>>>,
}

impl<'a> HitCosts<'a> {
    pub(crate) fn of(run: &'a Observed) -> Self {
        Self { run, totals: OnceLock::new() }
    }

    /// At index `n`, an upper bound on the cost of the run's first `n` hits.
    pub(crate) fn totals(&self) -> Result<&[Nanos], &Error> {
        self.totals.get_or_init(|| self.measure()).as_deref()
    }

    fn measure(&self) -> Result<Vec<Nanos>> {
        let cx = &self.run.cx;
        let backend = cx.quality().backend.as_deref().and_then(backend_named);
        let measured = backend.map(measure_marker_cost).transpose()?.unwrap_or_default();
        let cost = Nanos(measured.0 * FACTOR);
        let mut total = Nanos(0);
        let mut totals = vec![total];
        for event in &self.run.events {
            let Some(kind) = event.kind() else { continue };
            total = total.plus(cost).plus(cost_of_copying(cost, cx.kind(kind), &event.args));
            totals.push(total);
        }
        Ok(totals)
    }
}
