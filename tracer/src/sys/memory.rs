//! The system's page size.

use nix::unistd::{SysconfVar, sysconf};

use crate::arch;

pub(crate) fn page_size() -> u64 {
    let size = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();
    size.and_then(|bytes| u64::try_from(bytes).ok()).unwrap_or(arch::MIN_PAGE_SIZE)
}
