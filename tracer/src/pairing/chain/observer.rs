//! The callbacks through which a chain reports its pairs, and its unpaired starts and ends.

use std::fmt;

use super::steps::ChainRole;
use crate::error::Result;
use crate::event::{Context, Event};
use crate::pairing::Unpaired;
use crate::units::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Why {
    NoEnd,
    EndLost,
    OverLimit,
    Exited,
    Unwound,
    NoStart,
    StartLost,
    StartOverLimit,
    UnreadableKey,
}

impl Why {
    /// The name of this reason in JSON output.
    pub(crate) fn code(self) -> &'static str {
        match self {
            Self::NoEnd => "no_end",
            Self::NoStart => "no_start",
            Self::EndLost | Self::StartLost => "lost",
            Self::OverLimit | Self::StartOverLimit => "over_limit",
            Self::Exited => "exited",
            Self::Unwound => "unwound",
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
            Self::Unwound => f.write_str("an exception or longjmp left its call"),
            Self::NoStart => f.write_str("no start was open"),
            Self::StartLost => f.write_str("its start may be among or before lost events"),
            Self::StartOverLimit => f.write_str("its start may have been dropped at the limit"),
            Self::UnreadableKey => f.write_str("its key is unreadable"),
        }
    }
}

/// Receives the pairs, and the starts and ends that have no partner.
pub(crate) trait Observer {
    /// The data that the observer stores with each open start.
    type Kept;

    /// Called once for each `ChainRole`, before the first hit with that role.
    fn role(&mut self, _role: &ChainRole) -> Result<()> {
        Ok(())
    }

    /// Called once for each selected hit, before the hit is paired.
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

    /// Called instead of `paired` for a nested pair, when only the outermost pairs are wanted.
    fn inner(&mut self, _start: Self::Kept) {}

    /// Called for a start that will never pair. `at_least` is how long it was seen to be open.
    fn unpaired_start(&mut self, link: usize, start: Self::Kept, at_least: Nanos, why: Why);

    fn unpaired_end(&mut self, _link: usize, _role: &ChainRole, _end: &Event, _why: Why) {}
}
