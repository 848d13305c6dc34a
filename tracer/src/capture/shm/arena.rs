//! The library and the arena, as files in memory. Nothing is left of them when we end.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};

use super::clock::Clock;
use super::layout::{Arena, MAX_RECORD, PATH_PLACEHOLDER, SLOTS};
use crate::capture::mapped::HOOKS_NAME;
use crate::error::{Error, Result};

/// A ring must hold the longest record, with room to spare.
const MIN_RING: u64 = (4 * MAX_RECORD * size_of::<u64>()) as u64;
const LARGEST_RING: u64 = 1 << 30;

pub(crate) struct Shared {
    memory: MmapRaw,
    /// Our own copy: the program can write to the arena's.
    ring_words: u32,
    library_path: PathBuf,
    /// The program opens them through `/proc`, so it may close every descriptor of its own.
    _files: [File; 2],
}

fn memory_file(name: &str) -> Result<(File, PathBuf)> {
    let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    // In a PID namespace with an outer `/proc`, this is not what `getpid` says.
    let own = Path::new("/proc").join(fs::read_link("/proc/self")?);
    let path = own.join("fd").join(file.as_raw_fd().to_string());
    Ok((file, path))
}

impl Shared {
    pub(crate) fn new(library: &[u8], ring_bytes: u64, clock: Clock) -> Result<Self> {
        let ring_words = (ring_bytes.clamp(MIN_RING, LARGEST_RING).next_power_of_two() / 8) as u32;
        let bytes = Arena::ring_offset(ring_words, SLOTS);
        // Passing the limit would kill us with SIGXFSZ.
        if getrlimit(Resource::RLIMIT_FSIZE)?.0 < bytes as u64 {
            return Err(Error::new(format!("it is a sparse file of {bytes} bytes"))
                .with_remedy("raise `ulimit -f`, or give a smaller -m"));
        }
        let (arena, arena_path) = memory_file("sdt-trace-arena")?;
        arena.set_len(bytes as u64)?;
        fcntl(&arena, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        let memory = MmapOptions::new().no_reserve_swap().map_raw(&arena).map_err(|error| {
            Error::from(error).with_remedy("raise `ulimit -v`, or give a smaller -m")
        })?;
        memory.advise(memmap2::Advice::DontDump)?;
        memory.advise(memmap2::Advice::DontFork)?;

        let (mut copy, library_path) = memory_file(HOOKS_NAME)?;
        let at = library.windows(PATH_PLACEHOLDER.len()).position(|text| text == PATH_PLACEHOLDER);
        let (before, rest) = library.split_at(at.expect("the library holds the placeholder"));
        let path = [arena_path.as_os_str().as_encoded_bytes(), b"\0"].concat();
        copy.write_all(&[before, &path, &rest[path.len()..]].concat())?;

        let shared = Self { memory, ring_words, library_path, _files: [arena, copy] };
        shared.arena().ring_words.store(ring_words, Relaxed);
        shared.arena().cycles.store((clock == Clock::Cycles).into(), Relaxed);
        Ok(shared)
    }

    pub(crate) fn library_path(&self) -> &Path {
        &self.library_path
    }

    pub(crate) fn arena(&self) -> &Arena {
        // SAFETY: the mapping is aligned and large enough, and any bits are a valid `Arena`.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    /// Locks the robust mutex by which the hooks see the tracer's death. Returns whether that
    /// worked.
    pub(crate) fn lock_for_this_thread(&self) -> bool {
        // SAFETY: only the collector's thread calls this, once, and is joined before we unmap.
        unsafe { self.arena().tracer.lock_for_life() }
    }

    pub(crate) fn ring_words(&self) -> usize {
        self.ring_words as usize
    }

    /// A ring, with the room past its end.
    pub(crate) fn ring(&self, index: usize) -> &[AtomicU64] {
        assert!(index < SLOTS);
        // SAFETY: the mapping holds that many rings, and atomics may change under us.
        unsafe {
            let start = self.memory.as_ptr().add(Arena::ring_offset(self.ring_words, index));
            std::slice::from_raw_parts(start.cast(), self.ring_words() + MAX_RECORD)
        }
    }
}
