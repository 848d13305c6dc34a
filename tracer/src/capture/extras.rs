//! Settings for what a run captures besides hits, and for how it walks stacks.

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
    /// By unwind tables, which nearly all code has. For this, perf copies the stack at each hit.
    #[default]
    Tables,
    /// By frame pointers: cheaper, but only for code that is built with them.
    FramePointers,
}

/// Which hits get a call stack. Capturing a stack makes a hit far more costly.
#[derive(Clone, Debug, Default)]
pub(crate) enum StackScope {
    #[default]
    All,
    Only(Vec<Spec>),
    /// Only entries to the system calls that can wait on a futex.
    FutexCalls,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    /// How to record the calls of a `-finstrument-functions` program, or `None` to not record them.
    pub(crate) instrument: Option<Instrument>,
    /// Whether to omit the paths of system calls, whose tracepoints are slow to close.
    pub(crate) skip_paths: bool,
    pub(crate) stack: bool,
    pub(crate) measures_costs: bool,
    /// Whether to capture context switches, if the back end is able to.
    pub(crate) switches: bool,
    pub(crate) needs_switches: bool,
    /// The ring size in bytes for the jump back end. A buffer size from the user overrides it.
    pub(crate) ring_size: Option<u64>,
    /// Whether to capture delivered signals and deaths by signal.
    pub(crate) signals: bool,
    pub(crate) unwind: Unwind,
    pub(crate) stack_scope: StackScope,
    /// How many bytes of stack perf copies for [`Unwind::Tables`]. `None` means the default.
    pub(crate) stack_copy: Option<u32>,
    /// A function to call at each hit that stops its thread: see [`super::call_at_stops`].
    pub(crate) at_stop: Option<fn(Nanos)>,
    /// The channel on which a live test sends commands to the back end. `None` in other runs.
    pub(crate) remote: Option<Arc<Remote>>,
}
