//! Per-process state: the memory shared with the tracer (the arena), and a generation number (the
//! stamp). When the stamp changes, each thread drops what it has cached.

use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use crate::layout::{Arena, PATH_PLACEHOLDER, PageAligned, SLOTS};
use crate::sys::{self, File};

/// Per-process state. MADV_WIPEONFORK zeroes it in a child, even if the fork bypasses libc.
#[repr(C)]
pub(crate) struct Process {
    _page: [PageAligned; 0],
    /// A number that takes a new, unique value after each fork and each `dlclose`.
    pub(crate) stamp: AtomicU64,
    /// The process's serial number in the high 32 bits, and its pid in the low 32 bits.
    identity: AtomicU64,
    unloading: AtomicU32,
    /// How many bytes of address space the rings have gained by growing.
    grown: AtomicUsize,
    memory: [AtomicUsize; SLOTS],
}

pub(crate) static PROCESS: Process = Process {
    _page: [],
    stamp: AtomicU64::new(0),
    identity: AtomicU64::new(0),
    unloading: AtomicU32::new(0),
    grown: AtomicUsize::new(0),
    memory: [const { AtomicUsize::new(0) }; SLOTS],
};

/// The address of the `Memory` that the last thread in slot `index` used, or 0 if there was no such
/// thread. The next thread in that slot reuses it.
pub(crate) fn memory_of_slot(index: usize) -> &'static AtomicUsize {
    // Before 2.35, glibc aligns a library only to a page, which may be less than `PROCESS`
    // declares. Hide the declared alignment from the compiler, which could use it to compute
    // addresses past the first 4 KiB.
    &core::hint::black_box(&PROCESS.memory)[index]
}

static PATH: [u8; 48] = PATH_PLACEHOLDER;
static ARENA: AtomicPtr<Arena> = AtomicPtr::new(ptr::null_mut());
/// RLIMIT_AS at startup. It is not read again, since a later seccomp filter may forbid the call.
static ADDRESS_LIMIT: AtomicUsize = AtomicUsize::new(0);
/// Set when the tracer has died or cannot be reached. The hooks then stop recording.
pub(crate) static DETACHED: AtomicBool = AtomicBool::new(false);
/// `PID` is this process's pid, and `PARENT` its parent's. Unlike `PROCESS`, they survive a fork.
static PID: AtomicU32 = AtomicU32::new(0);
pub(crate) static PARENT: AtomicU32 = AtomicU32::new(0);

/// Returns the arena, mapping it on first use. Also sets this process's identity and stamp.
pub(crate) fn attach() -> Option<&'static Arena> {
    let Some(arena) = arena().or_else(map) else {
        DETACHED.store(true, Relaxed);
        return None;
    };
    if PROCESS.identity.load(SeqCst) == 0 {
        let serial = next_serial(arena);
        let pid = sys::pid();
        let identity = serial << 32 | u64::from(pid);
        if PROCESS.identity.compare_exchange(0, identity, SeqCst, SeqCst).is_ok() {
            PARENT.store(PID.swap(pid, SeqCst), SeqCst);
        }
    }
    if PROCESS.stamp.load(SeqCst) == 0 {
        PROCESS.stamp.store(next_serial(arena), SeqCst);
    }
    Some(arena)
}

fn next_serial(arena: &Arena) -> u64 {
    arena.serial.fetch_add(1, Relaxed) + 1
}

pub(crate) fn arena() -> Option<&'static Arena> {
    // SAFETY: the pointer is either null or points to the arena, which is never unmapped.
    unsafe { ARENA.load(SeqCst).as_ref() }
}

/// The arena's path, with a NUL after it.
pub(crate) fn arena_path() -> [u8; 48] {
    // SAFETY: `PATH` is a valid static. The read is volatile because the tracer patches its bytes.
    unsafe { ptr::read_volatile(&raw const PATH) }
}

fn open_arena() -> Option<File> {
    File::open(CStr::from_bytes_until_nul(&arena_path()).ok()?, true)
}

fn map() -> Option<&'static Arena> {
    let start = open_arena()?.map_shared(0, Arena::BYTES)?;
    ADDRESS_LIMIT.store(sys::address_space_limit(), Relaxed);
    // SAFETY: the file starts with an `Arena`. We own both that mapping and `PROCESS`.
    unsafe {
        sys::advise(start, Arena::BYTES, sys::MADV_DONTDUMP);
        let process = &raw const PROCESS as usize;
        if sys::advise(process, size_of::<Process>(), sys::MADV_WIPEONFORK).is_none() {
            (*(start as *const Arena)).unmapped.fetch_add(1, Relaxed);
            return None;
        }
        if ARENA.compare_exchange(ptr::null_mut(), start as *mut Arena, SeqCst, SeqCst).is_err() {
            sys::unmap(start, Arena::BYTES);
        }
        ARENA.load(SeqCst).as_ref()
    }
}

/// Maps part of the arena's file, with MADV_DONTFORK so that children do not inherit it.
pub(crate) fn map_part(arena: &Arena, offset: usize, bytes: usize) -> Option<usize> {
    // Verify the file: if the tracer died or /proc was remounted, the path may lead to another one.
    let words = [&arena.first_words, &arena.large_words].map(|words| words.load(Relaxed));
    let is_ours = |file: &File| {
        !arena.tracer.owner_has_died()
            && file.size() == Some(Arena::ring_offset(words[0], words[1], SLOTS))
    };
    // SAFETY: these calls change only the new mapping, which nothing else uses yet.
    unsafe {
        let start = match open_arena().filter(is_ours) {
            Some(file) => file.map_shared(offset, bytes)?,
            // The file cannot be reopened, as after `setuid`. Fall back on `remap_file_pages`,
            // which needs no descriptor but makes the kernel log a deprecation warning.
            None => {
                let twin = sys::remap(&raw const *arena as usize, 0, bytes)?;
                if sys::set_offset(twin, bytes, offset).is_none() {
                    sys::unmap(twin, bytes);
                    return None;
                }
                twin
            }
        };
        sys::unlock(start, bytes);
        sys::advise(start, bytes, sys::MADV_DONTDUMP);
        sys::advise(start, bytes, sys::MADV_DONTFORK);
        Some(start)
    }
}

impl Process {
    /// Reserves `bytes` of address space for growing a ring, or returns false. Rings stay mapped
    /// after their threads end, so we cap their total growth at a sixteenth of RLIMIT_AS.
    pub(crate) fn reserve_growth(&self, bytes: usize) -> bool {
        let share = ADDRESS_LIMIT.load(Relaxed) / 16;
        let mut grown = self.grown.load(Relaxed);
        while grown + bytes <= share {
            match self.grown.compare_exchange(grown, grown + bytes, Relaxed, Relaxed) {
                Ok(_) => return true,
                Err(now) => grown = now,
            }
        }
        false
    }

    /// Returns the process's serial number and pid. The serial changes at each fork and exec.
    pub(crate) fn identity(&self) -> (u32, u32) {
        let identity = self.identity.load(SeqCst);
        ((identity >> 32) as u32, identity as u32)
    }

    /// Returns `stamp`, or None during `dlclose`. Mappings must not be cached then, because another
    /// thread may load a library at the same address before `dlclose` returns.
    pub(crate) fn settled_stamp(&self) -> Option<u64> {
        let stamp = self.stamp.load(SeqCst);
        (self.unloading.load(SeqCst) == 0).then_some(stamp)
    }
}

/// Runs `unload`, and invalidates every thread's cache of mappings.
pub(crate) fn unloading<T>(unload: impl FnOnce() -> T) -> T {
    PROCESS.unloading.fetch_add(1, SeqCst);
    if let Some(arena) = arena() {
        PROCESS.stamp.store(next_serial(arena), SeqCst);
    }
    let result = unload();
    // Do not go below 0: if a destructor forked, the child's count has been zeroed.
    let _ = PROCESS.unloading.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    result
}
