//! Maps files into a helper process as a loader would, so that the kernel arms uprobes in them.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZero;
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::memory::page_size;
use crate::arch;

/// A private, executable mapping of a whole file.
pub(crate) struct CodeMapping {
    start: NonNull<c_void>,
    length: usize,
}

impl CodeMapping {
    pub(crate) fn new(file: &File) -> io::Result<Self> {
        let length =
            NonZero::new(file.metadata()?.len() as usize).ok_or(io::ErrorKind::InvalidData)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_EXEC;
        // SAFETY: the kernel picks a free address, so no existing mapping is replaced.
        let start = unsafe { mmap(None, length, access, MapFlags::MAP_PRIVATE, file, 0) }?;
        Ok(Self { start, length: length.get() })
    }

    /// Maps the file again from `offset` on, in place, as writable data.
    pub(crate) fn map_data(&mut self, file: &File, offset: usize) -> io::Result<()> {
        let length =
            NonZero::new(self.length.saturating_sub(offset)).ok_or(io::ErrorKind::InvalidData)?;
        let address = NonZero::new(self.start.addr().get() + offset);
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED;
        // SAFETY: the range lies within this mapping, to which no reference exists.
        unsafe { mmap(address, length, access, flags, file, offset as i64) }?;
        Ok(())
    }

    /// The bytes at `offset` as they are now: the kernel changes them when it arms a uprobe.
    pub(crate) fn read<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        // SAFETY: the bytes lie within the mapping, which is readable.
        (offset.checked_add(N)? <= self.length)
            .then(|| unsafe { self.start.byte_add(offset).cast::<[u8; N]>().read_volatile() })
    }
}

impl Drop for CodeMapping {
    fn drop(&mut self) {
        // SAFETY: we own this mapping, and no reference into it exists.
        let _ = unsafe { munmap(self.start, self.length) };
    }
}

/// A mapping of the canary, a small piece of our own code that we probe to test that uprobes work.
pub(crate) struct CanaryCode(pub(crate) CodeMapping);

impl CanaryCode {
    /// Fails unless the first page of `file` holds [`arch::canary::CODE`].
    pub(crate) fn load(file: &File) -> io::Result<Self> {
        let mut code = [0; arch::canary::CODE.len()];
        std::os::unix::fs::FileExt::read_exact_at(file, &mut code, 0)?;
        if code != arch::canary::CODE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut mapping = CodeMapping::new(file)?;
        mapping.map_data(file, page_size() as usize)?;
        Ok(Self(mapping))
    }

    /// Calls the canary function whose index in [`arch::canary::FUNCTIONS`] is `function`.
    pub(crate) fn call(&self, function: usize, argument: u64) -> u64 {
        let [entry, _] = arch::canary::FUNCTIONS[function];
        // SAFETY: `load` checked that this is the canary code, whose functions have this type.
        let function: extern "C" fn(u64) -> u64 =
            unsafe { std::mem::transmute(self.0.start.byte_add(entry)) };
        function(argument)
    }
}
