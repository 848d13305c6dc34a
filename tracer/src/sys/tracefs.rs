//! Mounts tracefs without changing anyone else's mounts.

use std::fs::File;
use std::io;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statfs::{TRACEFS_MAGIC, statfs};

const PLACE: &std::ffi::CStr = c"/sys/kernel/tracing";

const NONE: Option<&std::ffi::CStr> = None;

/// Unshares the mount namespace, and mounts tracefs if it is missing. It does not allocate.
///
/// Returns whether the calling thread now has a private mount namespace.
fn enter() -> nix::Result<bool> {
    let private = unshare(CloneFlags::CLONE_NEWNS)
        .and_then(|()| mount(NONE, c"/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE));
    if !statfs(PLACE).is_ok_and(|found| found.filesystem_type() == TRACEFS_MAGIC) {
        private?;
        mount(Some(c"tracefs"), PLACE, Some(c"tracefs"), MsFlags::empty(), NONE)?;
    }
    Ok(private.is_ok())
}

/// Sets up the mounts of a forked child that is about to exec perf. It does not allocate.
///
/// We mount tracefs privately, because perf would otherwise mount it for the whole machine. We hide
/// `/proc/kallsyms`, because perf spends most of its startup reading symbols that we never use.
pub(super) fn mount_for_perf() -> nix::Result<()> {
    if enter()? {
        let _ = mount(Some(c"/dev/null"), c"/proc/kallsyms", NONE, MsFlags::MS_BIND, NONE);
    }
    Ok(())
}

/// Opens the root of tracefs.
pub(crate) fn open() -> io::Result<File> {
    // Mount in a temporary thread, to leave our namespace as it is. The open file keeps the mount.
    let thread = std::thread::Builder::new().spawn(|| {
        enter()?;
        File::open(&*PLACE.to_string_lossy())
    });
    thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
