//! Creates the preload library and the arena as memfds, so that nothing is left on disk.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};

use crate::capture::mapped::HOOKS_NAME;
use crate::capture::shm::arena::{Rings, Sizes};
use crate::capture::shm::clock::Clock;
use crate::capture::shm::layout::PATH_PLACEHOLDER;
use crate::error::{Error, Result};
use crate::sys::time_namespace::ClockOffset;

/// The size in bytes of a thread's first ring. A thread that fills it moves to a larger one.
const FIRST_RING: u64 = 32 << 10;

pub(super) struct Shared {
    pub(super) rings: Arc<Rings>,
    pub(super) library_path: PathBuf,
    /// Keeps the memfds open. The program opens them through our `/proc/PID/fd`, and inherits none.
    _files: [File; 2],
}

fn memory_file(name: &str) -> Result<(File, PathBuf)> {
    let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    // Get our pid from `/proc`, which may belong to an outer PID namespace where it differs.
    let own = Path::new("/proc").join(fs::read_link("/proc/self")?);
    let path = own.join("fd").join(file.as_raw_fd().to_string());
    Ok((file, path))
}

impl Shared {
    pub(super) fn new(library: &[u8], ring_bytes: u64, clock: Clock) -> Result<Self> {
        let sizes = Sizes::new(FIRST_RING, ring_bytes);
        // Check RLIMIT_FSIZE first, since exceeding it would kill us with SIGXFSZ.
        if getrlimit(Resource::RLIMIT_FSIZE)?.0 < sizes.bytes() as u64 {
            return Err(Error::new(format!("it is a sparse file of {} bytes", sizes.bytes()))
                .with_remedy("raise `ulimit -f`, or give a smaller -m"));
        }
        let (arena, arena_path) = memory_file("sdt-trace-arena")?;
        fcntl(&arena, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        let rings = Rings::in_file(&arena, sizes).map_err(|error| {
            Error::from(error).with_remedy("raise `ulimit -v`, or give a smaller -m")
        })?;
        rings.arena().first_words.store(sizes.first, Relaxed);
        rings.arena().large_words.store(sizes.large, Relaxed);
        rings.arena().cycles.store((clock == Clock::Cycles).into(), Relaxed);
        rings.arena().clock_offset.store(ClockOffset::read()?.0.cast_unsigned(), Relaxed);

        let (mut copy, library_path) = memory_file(HOOKS_NAME)?;
        let at = library.windows(PATH_PLACEHOLDER.len()).position(|text| text == PATH_PLACEHOLDER);
        let (before, rest) = library.split_at(at.expect("the library holds the placeholder"));
        let path = [arena_path.as_os_str().as_encoded_bytes(), b"\0"].concat();
        copy.write_all(&[before, &path, &rest[path.len()..]].concat())?;
        Ok(Self { rings: Arc::new(rings), library_path, _files: [arena, copy] })
    }
}
