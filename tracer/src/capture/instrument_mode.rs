//! The two modes of `--instrument`, and the hook library that each one preloads.

use std::fmt;

/// The mode in which the hooks record calls, in a program built with `-finstrument-functions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Instrument {
    /// Records are small and never dropped: the program waits when its buffer is full.
    Fast,
    /// Records include call sites. The program never waits: overflow is dropped and counted.
    Verbose,
}

impl Instrument {
    pub(super) fn library(self) -> &'static [u8] {
        match self {
            Self::Fast => include_bytes!(concat!(env!("OUT_DIR"), "/fast.so")),
            Self::Verbose => include_bytes!(concat!(env!("OUT_DIR"), "/verbose.so")),
        }
    }

    /// The default ring size. It is larger in verbose mode, whose records are bigger and are
    /// dropped if the ring fills.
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
