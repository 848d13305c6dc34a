//! What a chain tells of its pairs, and of the starts and ends that have no partner.

use std::fmt;

use super::steps::ChainRole;
use crate::error::Result;
use crate::event::{Context, Event};
use crate::pairing::Unpaired;
use crate::units::Nanos;

/// Why a start or an end has no partner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Why {
    NoEnd,
    EndLost,
    OverLimit,
    Exited,
    NoStart,
    StartLost,
    StartOverLimit,
    UnreadableKey,
}

impl Why {
    /// Its name in JSON.
    pub(crate) fn code(self) -> &'static str {
        match self {
            Self::NoEnd => "no_end",
            Self::NoStart => "no_start",
            Self::EndLost | Self::StartLost => "lost",
            Self::OverLimit | Self::StartOverLimit => "over_limit",
            Self::Exited => "exited",
            Self::UnreadableKey => "unreadable_key",
        }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoEnd => Unpaired::NoEnd.fmt(f),
            Self::EndLost => Unpaired::Lost.fmt(f),
            Self::OverLimit => Unpaired::OverLimit.fmt(f),
            Self::Exited => f.write_str("its thread ended"),
            Self::NoStart => f.write_str("no start was open"),
            Self::StartLost => f.write_str("its start may be among or before lost events"),
            Self::StartOverLimit => f.write_str("its start may have been dropped at the limit"),
            Self::UnreadableKey => f.write_str("its key is unreadable"),
        }
    }
}

/// Receives the pairs, and the starts and ends that have no partner.
pub(crate) trait Observer {
    /// What it keeps with each open start.
    type Kept;

    /// Takes each role before its first hit.
    fn role(&mut self, _role: &ChainRole) -> Result<()> {
        Ok(())
    }

    /// Takes each selected hit once, before it is paired.
    fn hit(&mut self, _cx: &Context, _role: &ChainRole, _event: &Event) {}

    fn open(&mut self, role: &ChainRole, event: &Event) -> Self::Kept;

    fn paired(
        &mut self,
        link: usize,
        start: Self::Kept,
        span: Nanos,
        role: &ChainRole,
        end: &Event,
    );

    /// Takes the start of a pair that is left out, because only the outermost pairs are wanted.
    fn inner(&mut self, _start: Self::Kept) {}

    /// The start is known to have stayed open for `at_least`.
    fn unpaired_start(&mut self, link: usize, start: Self::Kept, at_least: Nanos, why: Why);

    fn unpaired_end(&mut self, _link: usize, _role: &ChainRole, _end: &Event, _why: Why) {}
}
