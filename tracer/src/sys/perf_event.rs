//! Wraps `perf_event_open`, and tests which of its features the kernel supports.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use nix::errno::Errno;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

fn attributes(class: u32, config: u64) -> perf_event_attr {
    let size = size_of::<perf_event_attr>() as u32;
    perf_event_attr { type_: class, config, size, ..Default::default() }
}

/// The attributes of a software dummy event that is never enabled.
pub(crate) fn disabled_dummy() -> perf_event_attr {
    let mut attr = attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
    attr.set_disabled(1);
    attr
}

/// The attributes of a tracepoint event that samples every hit. It starts disabled, and is enabled
/// on `exec`, so that the kernel arms no uprobe in files that the task has already mapped.
pub(crate) fn disabled_tracepoint(id: u64) -> perf_event_attr {
    let mut attr = attributes(abi::PERF_TYPE_TRACEPOINT, id);
    attr.sample_period = 1;
    attr.sample_type = abi::PERF_SAMPLE_RAW.into();
    attr.set_disabled(1);
    attr.set_enable_on_exec(1);
    attr
}

/// Opens an event on task `pid`, or on this thread if `pid` is 0. It is never system-wide.
pub(crate) fn open(mut attr: perf_event_attr, pid: u32, cpu: Option<u32>) -> io::Result<File> {
    let pid = pid.try_into().map_err(io::Error::other)?;
    let cpu = cpu.map_or(-1, u32::cast_signed);
    // SAFETY: `attr.size` does not exceed the struct's real size, and `attr` outlives the call.
    let fd = unsafe { perf_event_open(&mut attr, pid, cpu, -1, abi::PERF_FLAG_FD_CLOEXEC.into()) };
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(Errno::result(fd)?) })
}

pub(crate) fn enable(event: &File) -> io::Result<()> {
    // SAFETY: PERF_EVENT_IOC_ENABLE takes an integer argument, so no memory is accessed.
    let result = unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) };
    Ok(Errno::result(result).map(drop)?)
}

/// Whether the kernel allows PERF_SAMPLE_READ on an inherited event. Linux does from 6.12 on.
pub(crate) fn inherits_sample_read() -> bool {
    let mut attr = disabled_dummy();
    attr.sample_period = 1;
    attr.sample_type = (abi::PERF_SAMPLE_READ | abi::PERF_SAMPLE_TID).into();
    attr.set_inherit(1);
    open(attr, 0, None).is_ok()
}

pub(crate) fn online_cpus() -> io::Result<Vec<u32>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")?;
    parse_ranges(&list).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

fn parse_ranges(list: &str) -> Option<Vec<u32>> {
    let mut all = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        all.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::parse_ranges;

    #[test]
    fn a_list_of_processors_may_have_holes() {
        assert_eq!(parse_ranges("0-2,5,8-9\n"), Some(vec![0, 1, 2, 5, 8, 9]));
        assert_eq!(parse_ranges("\n"), None);
    }
}
