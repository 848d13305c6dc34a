//! The forms in which records wait to be sorted.
//!
//! | Tag | Bytes |
//! |---|---|
//! | an event's position | a sample's [`Origin`], then what followed its fixed words |
//! | that, with [`NOT_SAMPLE`] | the whole record |
//! | [`GAP`] | the count of lost events, and the time of the loss's end |
//!
//! Fixed words are most of a marker's sample. Without them, two of perf's rounds take a third less
//! memory, and far fewer page faults.

use super::bytes::Bytes;

/// No event's position has this bit.
pub(super) const NOT_SAMPLE: u16 = 1 << 15;
pub(super) const GAP: u16 = u16::MAX;

const NO_CPU: u32 = u32::MAX;

/// Where a sample was taken.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(super) cpu: Option<u32>,
}

impl Origin {
    pub(super) fn pack(self) -> [[u8; 4]; 3] {
        [self.pid, self.tid, self.cpu.unwrap_or(NO_CPU)].map(u32::to_le_bytes)
    }

    /// The one that starts `bytes`, and what follows it.
    pub(super) fn unpack(bytes: &[u8]) -> Option<(Self, Bytes<'_>)> {
        let mut bytes = Bytes(bytes);
        let pid = bytes.u32()?;
        let tid = bytes.u32()?;
        let cpu = Some(bytes.u32()?).filter(|&cpu| cpu != NO_CPU);
        Some((Self { pid, tid, cpu }, bytes))
    }
}
