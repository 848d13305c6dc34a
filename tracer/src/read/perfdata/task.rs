//! Parses perf's sideband records: PERF_RECORD_FORK, _COMM, _EXIT, _MMAP and _SWITCH.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::attr::{Words, task_id};
use super::bytes::{Bytes, text, until_nul};
use super::record::{self, Record};
use crate::event::{MappedFile, Mapping, ThreadState, What};
use crate::units::{Address, FileOffset};

/// The `misc` bit that means PERF_RECORD_MISC_COMM_EXEC, _MMAP_DATA or _FORK_EXEC, by record type.
const SPECIAL: u16 = 1 << 13;
const KERNEL: u16 = 1;
const USER: u16 = 2;
const HAS_BUILD_ID: u16 = 1 << 14;

pub(super) struct Change {
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(super) what: What,
    pub(super) details: Option<MapDetails>,
}

/// The fields of PERF_RECORD_MMAP2 that [`Mapping`] does not hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MapDetails {
    pub(crate) inode: u64,
    pub(crate) writable: bool,
    pub(crate) shared: bool,
}

pub(super) fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(until_nul(bytes)).into()
}

/// Whether `record` is one of the sideband records that [`parse`] should turn into an event.
pub(super) fn is_change(record: Record<'_>) -> bool {
    match record.kind {
        record::COMM | record::EXIT | record::SWITCH | record::SWITCH_CPU_WIDE => true,
        record::FORK => record.misc & SPECIAL == 0,
        record::MMAP | record::MMAP2 => matches!(record.misc & (SPECIAL | 7), KERNEL | USER),
        _ => false,
    }
}

fn state_after(switch: Record<'_>) -> ThreadState {
    const SWITCH_OUT: u16 = 1 << 13;
    const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    match (switch.misc & SWITCH_OUT, switch.misc & SWITCH_OUT_PREEMPT) {
        (0, _) => ThreadState::Running,
        (_, 0) => ThreadState::Blocked,
        _ => ThreadState::Runnable,
    }
}

/// Parses a record that [`is_change`] accepted. Returns `None` if the record is too short.
pub(super) fn parse(record: Record<'_>, trailer: &Words) -> Option<Change> {
    if let record::SWITCH | record::SWITCH_CPU_WIDE = record.kind {
        let (pid, tid) = trailer.task(trailer.of(record.body));
        return Some(Change { pid, tid, what: What::Switch(state_after(record)), details: None });
    }
    let mut body = Bytes(record.body);
    let pid = task_id(body.u32()?);
    let mut tid = task_id(body.u32()?);
    let mut details = None;
    let what = match record.kind {
        record::COMM if record.misc & SPECIAL != 0 => What::Exec(text(body.0)),
        record::COMM => What::Comm(text(body.0)),
        record::FORK | record::EXIT => {
            let parent_pid = std::mem::replace(&mut tid, task_id(body.u32()?));
            let parent_tid = task_id(body.u32()?);
            match record.kind {
                record::FORK => What::Fork { parent_pid, parent_tid },
                _ => What::Exit,
            }
        }
        _ => {
            let start = body.u64()?;
            let length = body.u64()?;
            let offset = body.u64()?;
            let mut build_id = Vec::new();
            if record.kind == record::MMAP2 {
                let identity = body.take(32)?;
                if record.misc & HAS_BUILD_ID == 0 {
                    let inode = Bytes(&identity[8..]).u64()?;
                    let writable = Bytes(&identity[24..]).u32()? & libc::PROT_WRITE as u32 != 0;
                    let shared = Bytes(&identity[28..]).u32()? & libc::MAP_SHARED as u32 != 0;
                    details = Some(MapDetails { inode, writable, shared });
                } else {
                    build_id.extend(&identity[4..][..identity[0].min(20).into()]);
                }
            }
            What::Map(Box::new(Mapping {
                start: Address(start),
                end: Address(start.saturating_add(length)),
                offset: FileOffset(offset),
                file: MappedFile { path: path(body.0), build_id },
            }))
        }
    };
    // perf records the kernel's mappings under pid -1. Restore it, as `task_id` turned it into 0.
    let is_kernels = matches!(what, What::Map(_)) && record.misc & 7 == KERNEL;
    Some(Change { pid: if is_kernels { u32::MAX } else { pid }, tid, what, details })
}
