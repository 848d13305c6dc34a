//! The compact form in which records are stored while they wait to be sorted.
//!
//! | Tag | Bytes |
//! |---|---|
//! | an attr index | a sample's [`Origin`], then the bytes after its fixed fields |
//! | an attr index with [`NOT_SAMPLE`] set | the whole record |
//! | [`GAP`] | the number of lost events, and the time at which the loss ended |
//!
//! Fixed fields, such as the id and time, make up most of a USDT marker's sample. Dropping them
//! cuts the memory for sorting by a third, and avoids many page faults.

use super::bytes::Bytes;

/// The tag bit that marks a record as not a sample. An index in `Catalog::attrs` never has it set.
pub(super) const NOT_SAMPLE: u16 = 1 << 15;
pub(super) const GAP: u16 = u16::MAX;

const NO_CPU: u32 = u32::MAX;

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

    pub(super) fn unpack(bytes: &[u8]) -> Option<(Self, Bytes<'_>)> {
        let mut bytes = Bytes(bytes);
        let pid = bytes.u32()?;
        let tid = bytes.u32()?;
        let cpu = Some(bytes.u32()?).filter(|&cpu| cpu != NO_CPU);
        Some((Self { pid, tid, cpu }, bytes))
    }
}
