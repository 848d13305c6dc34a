//! The two modes of `--instrument`, and their libraries.

use std::fmt;

/// How the hooks of a program built with `-finstrument-functions` record its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Instrument {
    /// Small records, and none is dropped: the program waits when its buffer is full
    Fast,
    /// Records with call sites, and no waiting: what does not fit is dropped, and counted
    Verbose,
}

impl Instrument {
    pub(super) fn library(self) -> &'static [u8] {
        match self {
            Self::Fast => include_bytes!(concat!(env!("OUT_DIR"), "/fast.so")),
            Self::Verbose => include_bytes!(concat!(env!("OUT_DIR"), "/verbose.so")),
        }
    }

    /// The default ring size. Verbose gets more: its records are larger, and overflow drops them.
    pub(super) fn default_buffer(self) -> u64 {
        match self {
            Self::Fast => 4 << 20,
            Self::Verbose => 32 << 20,
        }
    }
}

impl fmt::Display for Instrument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fast => "fast",
            Self::Verbose => "verbose",
        })
    }
}
