//! What a run captures besides hits, and how it walks stacks.

use std::sync::Arc;

use super::instrument_mode::Instrument;
use super::remote::Remote;
use crate::spec::Spec;
use crate::units::Nanos;

/// The largest stack copy, in bytes, that a perf sample can hold.
pub(crate) const MAX_STACK_COPY: u32 = 65_528;

/// How the call stack of a hit is found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unwind {
    /// By the unwind tables, which nearly all code has. perf then copies the stack at each hit.
    #[default]
    Tables,
    /// By frame pointers: cheaper, but only for code that is built with them.
    FramePointers,
}

/// Which hits need their stack. It is taken only for those, since it makes a hit far more costly.
#[derive(Clone, Debug, Default)]
pub(crate) enum StackScope {
    #[default]
    All,
    /// The hits that one of these specs names.
    Only(Vec<Spec>),
    /// Only entries to the system calls that can wait on a futex.
    FutexCalls,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    /// How to record the calls of a `-finstrument-functions` program. `None` records none.
    pub(crate) instrument: Option<Instrument>,
    /// Whether to skip system calls' path strings, whose tracepoints are slow to close.
    pub(crate) skip_paths: bool,
    pub(crate) stack: bool,
    /// Whether to measure the cost of a hit before the target runs.
    pub(crate) measures_costs: bool,
    /// Whether to capture context switches, where the back end can see them.
    pub(crate) switches: bool,
    /// Whether the run is useless without context switches.
    pub(crate) needs_switches: bool,
    /// The size in bytes of each ring under jump, unless a buffer size is given.
    pub(crate) ring_size: Option<u64>,
    /// Whether to capture delivered signals and deaths by signal.
    pub(crate) signals: bool,
    pub(crate) unwind: Unwind,
    pub(crate) stack_scope: StackScope,
    /// How many bytes of stack perf copies for [`Unwind::Tables`]. `None` means the default.
    pub(crate) stack_copy: Option<u32>,
    /// A function to call at each hit that stops its thread: see [`super::call_at_stops`].
    pub(crate) at_stop: Option<fn(Nanos)>,
    /// The channel for a live test's orders. It is `None` in any other run.
    pub(crate) remote: Option<Arc<Remote>>,
}
