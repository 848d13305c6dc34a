//! Our own file format. `docs/formats.md` specifies it.
//!
//! A header is followed by checksummed blocks of whole records. Many numbers are stored as deltas
//! from earlier records, so a file must be read from its start.

mod reader;
mod wire;
mod writer;

pub(crate) use reader::{RecordingReader, read};
pub use writer::Recorder;

use crate::event::{Args, Scalar, ThreadState};

pub(crate) const MAGIC: &[u8; 8] = b"SDTTRACE";
const VERSION: u32 = 1;

/// The maximum size of a block in bytes. A record must fit in one block.
const MAX_BLOCK: usize = 32 << 20;
const MAX_ARGS: usize = 4096;
pub(crate) const MAX_FRAMES: usize = 65_536;
/// The longest value that `form::REPEAT` may repeat, so that a small file cannot expand hugely.
const MAX_REPEAT: usize = 256;

/// Record types. Each record starts with one of these, as a varint.
mod tag {
    pub(super) const END: u64 = 0;
    pub(super) const QUALITY: u64 = 1;
    pub(super) const KIND: u64 = 2;
    pub(super) const THREAD: u64 = 3;
    pub(super) const LOST: u64 = 4;
    pub(super) const FORK: u64 = 5;
    pub(super) const EXEC: u64 = 6;
    pub(super) const COMM: u64 = 7;
    pub(super) const EXIT: u64 = 8;
    pub(super) const MAP: u64 = 9;
    /// SWITCH, SIGNAL and KILLED records do not update the base time for the next record's delta.
    pub(super) const SWITCH: u64 = 10;
    pub(super) const SIGNAL: u64 = 11;
    pub(super) const KILLED: u64 = 12;
    /// Marks the next hit's stack as truncated.
    pub(super) const STACK_CUT: u64 = 13;
    /// Lists the `Topic` of each gap and note in the next `QUALITY` record.
    pub(super) const TOPICS: u64 = 14;
    /// A record that starts with a subtype from `extended`, since no tags are left below `HIT`.
    pub(super) const EXTENDED: u64 = 15;
    /// A hit's tag is `HIT + 2 * kind`, plus 1 if it is a "general" hit (see `mod form`).
    pub(super) const HIT: u64 = 16;
}

mod extended {
    /// A `What::Stop` event. It does not update the base time for the next record's delta.
    pub(super) const STOP: u64 = 0;
    pub(super) const COSTS: u64 = 1;
    pub(super) const PROVENANCE: u64 = 2;
    /// A `What::Unwound` event. It does not update the base time either.
    pub(super) const UNWOUND: u64 = 3;
}

mod flag {
    pub(super) const DISTORTED: u64 = 1;
    pub(super) const STOPPED: u64 = 2;
    pub(super) const HAS_SWITCHES: u64 = 4;
    pub(super) const MARKS_CUT_STACKS: u64 = 8;
}

/// A context switch record stores the thread's state as an index into this list.
const STATES: [ThreadState; 3] =
    [ThreadState::Running, ThreadState::Runnable, ThreadState::Blocked];

/// The type tag written before each value of a "general" hit. A hit is general if it has a stack,
/// or if any value is not a number of its field's declared type.
mod form {
    pub(super) const SIGNED: u64 = 0;
    pub(super) const UNSIGNED: u64 = 1;
    pub(super) const F32: u64 = 2;
    pub(super) const F64: u64 = 3;
    pub(super) const POINTER: u64 = 4;
    pub(super) const STR: u64 = 5;
    pub(super) const CUT_STR: u64 = 6;
    pub(super) const BYTES: u64 = 7;
    pub(super) const UNREADABLE: u64 = 8;
    pub(super) const REPEAT: u64 = 9;
}

/// The arguments of a kind's previous hit, against which its next hit is encoded and decoded.
#[derive(Debug)]
struct History {
    /// Each field's type, and its value in the last hit that was stored as plain numbers.
    plain: Vec<(Scalar, u64)>,
    /// The arguments of the last hit that was stored with a `form` tag on each value.
    general: Args,
}

impl History {
    fn new(kind: &crate::event::Kind) -> Self {
        Self {
            plain: kind.fields.iter().map(|field| (Scalar::new(field.ty), 0)).collect(),
            general: Args::default(),
        }
    }
}
