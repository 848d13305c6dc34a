//! Opens the events of one task on one processor. The task's descendants inherit them.

use std::fs::File;
use std::io::{self, Read};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use crate::arch;
use crate::capture::perf::tracefs::Tracepoint;
use crate::event::SYS_ENTER;
use crate::sys::perf_event;

/// The attributes that all our events share. [`crate::read::perfdata::Reframer`] relies on the
/// sample fields.
fn settings(class: u32, config: u64, fields: u32) -> perf_event_attr {
    let mut attr = perf_event::attributes(class, config);
    attr.sample_period = 1;
    attr.sample_type = (abi::PERF_SAMPLE_TIME | fields).into();
    attr.read_format = abi::PERF_FORMAT_LOST.into();
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
    attr.set_inherit(1);
    attr
}

/// The dummy event for fork, exit, comm and mmap records. It has PERF_SAMPLE_READ: see
/// `PINNING_TRACKER`.
pub(super) fn tracker(pid: u32, cpu: u32) -> io::Result<File> {
    let fields = abi::PERF_SAMPLE_READ | abi::PERF_SAMPLE_TID;
    let mut attr = settings(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into(), fields);
    attr.set_task(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    perf_event::open(attr, pid, Some(cpu))
}

/// An event that writes to the ring of `tracker`.
pub(super) fn tracepoint(
    tracepoint: &Tracepoint,
    with_task: bool,
    pid: u32,
    cpu: u32,
    tracker: &File,
) -> io::Result<File> {
    let fields = abi::PERF_SAMPLE_RAW | if with_task { abi::PERF_SAMPLE_TID } else { 0 };
    let mut attr = settings(abi::PERF_TYPE_TRACEPOINT, tracepoint.format.id, fields);
    if SYS_ENTER.strip_prefix("tp:") == Some(&tracepoint.name) {
        attr.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER);
        attr.sample_regs_user = arch::syscall::PERF_REGISTER_MASK;
    }
    let event = perf_event::open(attr, pid, Some(cpu))?;
    perf_event::set_output(&event, tracker)?;
    Ok(event)
}

/// How many records of an event did not fit its ring.
pub(super) fn lost(mut event: &File) -> io::Result<u64> {
    let mut count_and_lost = [[0; 8]; 2];
    event.read_exact(count_and_lost.as_flattened_mut())?;
    Ok(u64::from_ne_bytes(count_and_lost[1]))
}
