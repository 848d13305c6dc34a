//! Makes system calls directly, because the C library's wrappers set `errno`, and a program may
//! replace those wrappers with instrumented ones.

use core::ffi::{CStr, c_char, c_void};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::{self, RSEQ_SIGNATURE, nr};

const PROT_READ_WRITE: usize = 3;
pub(crate) const MADV_DONTFORK: usize = 10;
pub(crate) const MADV_DONTDUMP: usize = 16;
pub(crate) const MADV_WIPEONFORK: usize = 18;
const MAP_NORESERVE: usize = 0x4000;
const AT_FDCWD: usize = -100_isize as usize;

/// # Safety
/// The arguments must be valid for this system call.
unsafe fn call<const N: usize>(number: usize, given: [usize; N]) -> Option<usize> {
    // SAFETY: the caller guarantees that the arguments are valid for this system call.
    usize::try_from(unsafe { arch::syscall(number, given) }).ok()
}

pub(crate) struct File(usize);

impl File {
    pub(crate) fn open(path: &CStr, writable: bool) -> Option<Self> {
        const O_CLOEXEC: usize = 0x8_0000;
        let access = if writable { 2 } else { 0 };
        // SAFETY: the kernel only reads `path`, which is a valid C string.
        unsafe { call(nr::OPENAT, [AT_FDCWD, path.as_ptr() as usize, access | O_CLOEXEC]) }
            .map(Self)
    }

    pub(crate) fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the kernel writes at most `buffer.len()` bytes to `buffer`.
        unsafe { call(nr::READ, [self.0, buffer.as_mut_ptr() as usize, buffer.len()]) }
    }

    pub(crate) fn size(&self) -> Option<usize> {
        const SEEK_END: usize = 2;
        // SAFETY: the call touches no memory, and we own the descriptor.
        unsafe { call(nr::LSEEK, [self.0, 0, SEEK_END]) }
    }

    pub(crate) fn map_shared(&self, offset: usize, bytes: usize) -> Option<usize> {
        // SAFETY: the kernel picks a free address, so no existing mapping is replaced.
        unsafe { call(nr::MMAP, [0, bytes, PROT_READ_WRITE, 1 | MAP_NORESERVE, self.0, offset]) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: we own the descriptor, and never use it again.
        unsafe { call(nr::CLOSE, [self.0]) };
    }
}

/// Maps zeroed memory. Its pages use no physical memory until they are touched.
pub(crate) fn map_private(bytes: usize) -> Option<usize> {
    let flags = 0x22 | MAP_NORESERVE;
    // SAFETY: the kernel picks a free address, so the mapping replaces none and holds no data.
    unsafe {
        let start = call(nr::MMAP, [0, bytes, PROT_READ_WRITE, flags, usize::MAX, 0])?;
        unlock(start, bytes);
        Some(start)
    }
}

/// Unlocks our mapping if `mlockall` locked it, so that it does not count toward RLIMIT_MEMLOCK.
///
/// # Safety
/// The mapping must be ours. It must be shared or hold no data, since its pages may be dropped.
pub(crate) unsafe fn unlock(address: usize, bytes: usize) {
    const MADV_DONTNEED: usize = 4;
    // A seccomp filter may forbid `munlock`, so call it only if the memory is locked. We can tell,
    // because MADV_DONTNEED fails on locked memory.
    // SAFETY: the caller guarantees that the range is ours, and that dropping it loses no data.
    unsafe {
        if advise(address, bytes, MADV_DONTNEED).is_none() {
            call(nr::MUNLOCK, [address, bytes]);
        }
    }
}

/// The soft RLIMIT_AS in bytes, or `usize::MAX` if there is none.
pub(crate) fn address_space_limit() -> usize {
    const RLIMIT_AS: usize = 9;
    let mut limits = [usize::MAX; 2];
    // SAFETY: the kernel writes one `rlimit64`, which is the size of `limits`.
    unsafe { call(nr::PRLIMIT64, [0, RLIMIT_AS, 0, limits.as_mut_ptr() as usize]) };
    limits[0]
}

/// # Safety
/// The memory must be ours, and no longer in use.
pub(crate) unsafe fn unmap(address: usize, bytes: usize) {
    // SAFETY: the caller guarantees that the range is ours and no longer in use.
    unsafe { call(nr::MUNMAP, [address, bytes]) };
}

/// Resizes a mapping with `mremap`, and returns its new address. If `bytes` is 0, a shared mapping
/// is duplicated instead.
///
/// # Safety
/// The memory must be ours, and nothing may use its old address.
pub(crate) unsafe fn remap(address: usize, bytes: usize, new_bytes: usize) -> Option<usize> {
    const MREMAP_MAYMOVE: usize = 1;
    // SAFETY: the caller guarantees that the range is ours, and that its old address is unused.
    unsafe { call(nr::MREMAP, [address, bytes, new_bytes, MREMAP_MAYMOVE]) }
}

/// Remaps a shared mapping so that it starts at `offset` in its file.
///
/// # Safety
/// The memory must be ours, and nothing may be using it.
pub(crate) unsafe fn set_offset(address: usize, bytes: usize, offset: usize) -> Option<()> {
    const AT_PAGESZ: usize = 6;
    unsafe extern "C" {
        fn getauxval(key: usize) -> usize;
    }
    // SAFETY: the caller guarantees that the range is ours and unused. `getauxval` leaves `errno`
    // alone, because AT_PAGESZ always exists.
    unsafe {
        let page = offset.checked_div(getauxval(AT_PAGESZ))?;
        call(nr::REMAP_FILE_PAGES, [address, bytes, 0, page]).map(drop)
    }
}

/// # Safety
/// The memory must be ours, and `advice` must not discard data that is still in use.
pub(crate) unsafe fn advise(address: usize, bytes: usize, advice: usize) -> Option<()> {
    // SAFETY: the caller guarantees that the range is ours, and that the advice suits it.
    unsafe { call(nr::MADVISE, [address, bytes, advice]) }.map(drop)
}

/// Whether the real user may read `path`. We use `access` and not `open`, because the check must
/// ignore the capabilities that `exec` will drop.
pub(crate) fn is_accessible(path: &CStr) -> bool {
    const R_OK: usize = 4;
    // SAFETY: the kernel only reads `path`, which is a valid C string.
    unsafe { call(nr::FACCESSAT, [AT_FDCWD, path.as_ptr() as usize, R_OK]) }.is_some()
}

/// Writes the working directory to `buffer`, and returns its length without the NUL.
pub(crate) fn working_directory(buffer: &mut [u8]) -> Option<usize> {
    // SAFETY: the kernel writes at most `buffer.len()` bytes to `buffer`.
    unsafe { call(nr::GETCWD, [buffer.as_mut_ptr() as usize, buffer.len()]) }?.checked_sub(1)
}

/// Like [`next_definition`], but looks `name` up only while `cache` is null.
pub(crate) fn cached_definition(name: &CStr, cache: &AtomicPtr<c_void>) -> *mut c_void {
    if cache.load(Relaxed).is_null() {
        cache.store(next_definition(name), Relaxed);
    }
    cache.load(Relaxed)
}

/// The next definition of `name` after this library's, usually libc's. Null if there is none.
pub(crate) fn next_definition(name: &CStr) -> *mut c_void {
    const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
    #[link(name = "dl")]
    #[link(name = "pthread")]
    #[link(name = "c")]
    unsafe extern "C" {
        fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    }
    // SAFETY: the name is a C string.
    unsafe { dlsym(RTLD_NEXT, name.as_ptr()) }
}

pub(crate) fn pid() -> u32 {
    // SAFETY: the call touches no memory.
    unsafe { call(nr::GETPID, []) }.unwrap_or(0) as u32
}

pub(crate) fn tid() -> u32 {
    // SAFETY: the call touches no memory.
    unsafe { call(nr::GETTID, []) }.unwrap_or(0) as u32
}

pub(crate) fn command_name() -> [u64; 2] {
    const PR_GET_NAME: usize = 16;
    let mut name = [0; 2];
    // SAFETY: PR_GET_NAME writes 16 bytes, which is the size of `name`.
    unsafe { call(nr::PRCTL, [PR_GET_NAME, name.as_mut_ptr() as usize]) };
    name
}

/// Sleeps briefly, and returns the time slept in nanoseconds.
pub(crate) fn short_sleep() -> u64 {
    let pause: [u64; 2] = [0, 100_000];
    let mut times: [[u64; 2]; 2] = [[0; 2]; 2];
    // SAFETY: each pointer is to a local array with the layout of a `timespec`.
    unsafe {
        call(nr::CLOCK_GETTIME, [1, times[0].as_mut_ptr() as usize]);
        call(nr::NANOSLEEP, [pause.as_ptr() as usize]);
        call(nr::CLOCK_GETTIME, [1, times[1].as_mut_ptr() as usize]);
    }
    let [start, end] = times.map(|[seconds, nanos]| seconds * 1_000_000_000 + nanos);
    end.saturating_sub(start)
}

/// Reads `CLOCK_MONOTONIC` in nanoseconds. It calls the C library, which uses the faster vDSO.
pub(crate) fn monotonic() -> u64 {
    unsafe extern "C" {
        fn clock_gettime(clock: i32, time: *mut [u64; 2]) -> i32;
    }
    let mut time = [0; 2];
    // SAFETY: `time` has the layout of a `timespec`. The call cannot fail, so `errno` is untouched.
    unsafe { clock_gettime(1, &raw mut time) };
    time[0] * 1_000_000_000 + time[1]
}

pub(crate) fn without_signals<T>(action: impl FnOnce() -> T) -> T {
    const SIG_SETMASK: usize = 2;
    let set = |mask: u64| {
        let mut old: u64 = 0;
        // SAFETY: both pointers are to locals of 8 bytes, the size that we pass.
        unsafe {
            call(
                nr::RT_SIGPROCMASK,
                [SIG_SETMASK, &raw const mask as usize, &raw mut old as usize, 8],
            )
        };
        old
    };
    let old = set(u64::MAX);
    let result = action();
    set(old);
    result
}

/// Whether the 8 bytes at `address` can be read without a fault.
pub(crate) fn is_readable(address: usize) -> bool {
    const EFAULT: isize = 14;
    // SAFETY: the kernel only reads from `address`, and then rejects our invalid `how` argument.
    address != 0
        && unsafe { arch::syscall(nr::RT_SIGPROCMASK, [usize::MAX, address, 0, 8]) } != -EFAULT
}

pub(crate) fn signal_stack() -> core::ops::Range<usize> {
    let mut stack: [usize; 3] = [0; 3];
    // SAFETY: the kernel writes one `stack_t`, which is the size of `stack`.
    unsafe { call(nr::SIGALTSTACK, [0, stack.as_mut_ptr() as usize]) };
    stack[0]..stack[0].wrapping_add(stack[2])
}

/// The kernel's `struct rseq`.
#[repr(C, align(32))]
pub(crate) struct Rseq {
    cpu_id_start: u32,
    cpu_id: i32,
    rest: [u64; 3],
}

/// Returns the C library's rseq area for this thread if it is registered, or else registers `own`.
///
/// # Safety
/// `own` must last as long as the thread.
pub(crate) unsafe fn rseq(own: *mut Rseq) -> Option<*mut Rseq> {
    let theirs: Option<*mut Rseq> = arch::libc_rseq_area().map(|area| area.cast());
    // SAFETY: the C library's area lasts as long as the thread, so we can read its `cpu_id`. That
    // field is negative unless the area is registered with the kernel.
    unsafe {
        theirs.filter(|&area| (&raw const (*area).cpu_id).read_volatile() >= 0).or_else(|| {
            call(nr::RSEQ, [own as usize, size_of::<Rseq>(), 0, RSEQ_SIGNATURE as usize])
                .map(|_| own)
        })
    }
}
