//! The size of each processor's ring buffer, within the memory that this process may lock.

use std::io;

use nix::sys::resource::{Resource, getrlimit};

use crate::error::{Error, Result};
use crate::sys::capabilities::Capability;
use crate::sys::memory::page_size;
use crate::sys::perf_event;
use crate::sys::perf_ring::Ring;

/// The default buffer size per CPU. With many CPUs, it is reduced to fit `DEFAULT_TOTAL`.
const DEFAULT: u64 = 16 << 20;
const DEFAULT_TOTAL: u64 = 256 << 20;
/// The default size is multiplied by this when each sample carries a copy of the stack.
const GROWTH_FOR_STACKS: u64 = 4;
/// The bytes that a user may lock per processor, under the default `kernel.perf_event_mlock_kb`.
const USER_ALLOWANCE: u64 = 512 << 10;
const LARGEST: u64 = 1 << 30;

/// Picks the buffer size: `requested` rounded to a power of two, or the largest default that fits.
pub(super) fn capacity(requested: Option<u64>, copies_stacks: bool) -> Result<u64> {
    let cpus = perf_event::online_cpus().unwrap_or_else(|_| vec![0]);
    let page = page_size();
    let default = (DEFAULT_TOTAL / (cpus.len() as u64).next_power_of_two()).clamp(1 << 20, DEFAULT);
    let default = if copies_stacks { default * GROWTH_FOR_STACKS } else { default };
    let mut size = requested.unwrap_or(default).clamp(page, LARGEST).next_power_of_two();
    if Capability::IpcLock.is_held() {
        return Ok(size);
    }
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
    if requested.is_none() {
        // Try to fit in RLIMIT_MEMLOCK alone, since another run may use up `USER_ALLOWANCE`.
        let share = (limit / cpus.len() as u64).saturating_sub(page).max(USER_ALLOWANCE);
        size = size.min(1 << share.ilog2());
    }
    loop {
        match try_mapping(&cpus, size) {
            Ok(()) => return Ok(size),
            Err(_) if requested.is_none() && size > page => size /= 2,
            Err(error) => return Err(cannot_lock(size, limit, &error)),
        }
    }
}

fn try_mapping(cpus: &[u32], size: u64) -> io::Result<()> {
    let map =
        |&cpu: &u32| Ring::new(perf_event::open(perf_event::disabled_dummy(), 0, Some(cpu))?, size);
    cpus.iter().map(map).collect::<io::Result<Vec<Ring>>>().map(drop)
}

fn cannot_lock(size: u64, limit: u64, error: &io::Error) -> Error {
    Error::unavailable(format!(
        "perf cannot lock a buffer of {} KiB for each CPU: {error}; this process lacks \
         CAP_IPC_LOCK, and `ulimit -l` is {} KiB",
        size >> 10,
        limit >> 10
    ))
    .with_remedy("give a smaller -m, raise that limit, or use --backend ptrace")
}
