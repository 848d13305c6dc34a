//! The event types that all back ends and readers produce, and that all analyses consume.

mod args;
mod context;
mod cost;
mod crash;
mod instrument;
mod kind;
mod provenance;
mod quality;
mod remark;
mod stream;
mod value;

use std::path::PathBuf;

pub use args::Args;
pub(crate) use args::Scalar;
pub use context::Context;
pub(crate) use context::{Location, MapsId};
pub(crate) use cost::{Costs, HitCost, ProbeType};
pub(crate) use crash::add_crash;
#[cfg(traceable)]
pub(crate) use crash::copy_crashes;
pub use crash::excuse_crashes;
pub(crate) use crash::report_crashes;
pub(crate) use instrument::Hook;
pub use kind::{Field, Kind, KindId, Origin, cost_of_copying};
pub(crate) use kind::{SYS_ENTER, SYS_EXIT};
pub(crate) use provenance::Provenance;
pub(crate) use quality::could_be_ours;
pub use quality::{Quality, Status, cut_off_at, is_trapped};
pub(crate) use remark::{Remark, Topic, interrupted_wait};
pub use stream::Sink;
pub(crate) use stream::Stream;
pub use value::{Type, Value};

use crate::units::{Address, FileOffset, Nanos};

/// One thing that happened. Sources refill a single `Event`, so clone it to keep it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// When it happened.
    pub time: Nanos,
    /// The process, or 0 where the source does not say.
    pub pid: u32,
    /// The thread, or 0 where the source does not say.
    pub tid: u32,
    /// The CPU that it happened on, or `None` if the source does not say.
    pub cpu: Option<u32>,
    /// What happened.
    pub what: What,
    /// A hit's arguments, one for each field of its [`Kind`].
    pub args: Args,
    /// A hit's call stack if requested, innermost first. Callers appear as return addresses.
    pub stack: Vec<Address>,
    /// Whether `stack` may be incomplete, as when unwinding stopped before the outermost frame.
    pub stack_cut: bool,
}

impl Event {
    /// Creates an event with no CPU number, arguments or stack.
    pub fn new(time: Nanos, pid: u32, tid: u32, what: What) -> Self {
        let args = Args::default();
        Self { time, pid, tid, cpu: None, what, args, stack: Vec::new(), stack_cut: false }
    }

    /// The kind of a hit; `None` for every other event.
    #[inline]
    pub fn kind(&self) -> Option<KindId> {
        match self.what {
            What::Hit(kind) => Some(kind),
            _ => None,
        }
    }
}

/// What an [`Event`] reports.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum What {
    /// A marker, function or tracepoint was reached.
    Hit(KindId),
    /// Events were dropped, somewhere between this event's time and `until`.
    Lost {
        /// How many events were dropped, or 0 if the source does not know the number.
        count: u64,
        /// The end of the period in which events were dropped.
        until: Nanos,
    },
    /// This event's thread was just created, in a new process if `pid` differs from `parent_pid`.
    Fork {
        /// The parent process.
        parent_pid: u32,
        /// The parent thread.
        parent_tid: u32,
    },
    /// The process called `exec`, so its old mappings are gone. The string is its new command name.
    Exec(String),
    /// The thread's command name changed to this string.
    Comm(String),
    /// The thread ended.
    Exit,
    /// The process mapped code, replacing any earlier mapping at those addresses.
    Map(Box<Mapping>),
    /// A context switch put the thread in this state.
    Switch(ThreadState),
    /// A signal was delivered to the thread.
    Signal {
        /// Its number.
        number: i32,
        /// Its `si_code`.
        code: i32,
    },
    /// A signal is killing the process. This holds the signal's number, if the source knows it.
    Killed(Option<i32>),
    /// A call will never return, because an exception, a panic or `longjmp` left it. Only jump and
    /// ptrace report this, for the functions that have a `ret:` probe.
    Unwound {
        /// The name of the hit that will not come, such as `ret:parse`.
        name: Box<str>,
        /// When the call began, which is the time of its `fn:` hit.
        entered: Nanos,
    },
    /// The tracer resumed the thread after a ptrace stop, such as for a trap, a signal or a fork.
    ///
    /// With the jump back end, a stop that produces hits is reported as two `Stop` events. The
    /// first precedes the hits and has their timestamp. The second covers the rest of the stop.
    /// The stop at a thread's exit is reported as it begins, just before [`Self::Exit`].
    Stop {
        /// How long the thread stayed stopped after the tracer saw the stop.
        length: Nanos,
        /// An estimate of the extra time that the thread or the tracer spent waiting for a CPU
        /// during the thread's recent stops. It is 0 unless the machine is busy.
        queued: Nanos,
        /// An upper bound for `queued`: all the time since their last reported stops that the
        /// thread waited for a CPU, and that the tracer could not have answered a stop. Waits in
        /// the last millisecond may be reported with a later stop. If a stop is reported as two
        /// events, the second carries this value.
        max_queued: Nanos,
    },
}

/// A thread's scheduling state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadState {
    /// It is on a processor.
    Running,
    /// It was preempted, and waits for a processor.
    Runnable,
    /// It gave up its processor to wait for something.
    Blocked,
}

/// A range of a process's addresses, and the file that is mapped there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// The first address.
    pub start: Address,
    /// One past the last address.
    pub end: Address,
    /// Where `start` lies in the file.
    pub offset: FileOffset,
    /// The file, or a name such as `[vdso]`.
    pub file: MappedFile,
}

/// A file that a process mapped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MappedFile {
    /// The file's path at the time it was mapped.
    pub path: PathBuf,
    /// The file's GNU build id, or empty.
    pub build_id: Vec<u8>,
}
