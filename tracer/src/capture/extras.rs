//! What a run captures besides hits, and how it walks stacks.

use std::sync::Arc;

use super::instrument_mode::Instrument;
use super::remote::Remote;
use crate::units::Nanos;

/// The most of a stack that a perf sample can hold.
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

/// Which hits need their stack. perf copies it only for those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum StackScope {
    #[default]
    All,
    /// All but the entries and exits of system calls.
    NoSyscalls,
    SyscallEntries,
    /// Only the hits of `ret:` probes.
    Returns,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    /// The calls of a program built with `-finstrument-functions`.
    pub(crate) instrument: Option<Instrument>,
    /// Whether to skip system calls' path strings, whose tracepoints are slow to close.
    pub(crate) skip_paths: bool,
    pub(crate) stack: bool,
    /// Context switches, where the back end can see them.
    pub(crate) switches: bool,
    /// Signals that are delivered, and deaths by signal.
    pub(crate) signals: bool,
    pub(crate) unwind: Unwind,
    pub(crate) stack_scope: StackScope,
    /// How many bytes of the stack perf copies for [`Unwind::Tables`], if the user says.
    pub(crate) stack_copy: Option<u32>,
    /// See [`super::call_at_stops`].
    pub(crate) at_stop: Option<fn(Nanos)>,
    /// Set in a live test.
    pub(crate) remote: Option<Arc<Remote>>,
}
