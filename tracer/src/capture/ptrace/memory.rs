//! Reads and writes a tracee's memory.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::event::Value;
use crate::sys::descriptors;
use crate::sys::memory::page_size;
use crate::sys::ptrace::Tracee;

/// The longest string that is read whole.
const MAX_STRING: usize = 4096;

pub(super) const NULL: &str = "it is a null pointer";
pub(super) const UNMAPPED: &str = "it points to memory that cannot be read";

/// One address space. While its file is open, it is usable whichever of its threads live.
pub(super) struct Memory {
    /// `Ok(None)` where descriptors are short. The file is then opened for each access.
    file: io::Result<Option<File>>,
    /// A living thread to open it through.
    thread: Cell<Tracee>,
}

fn open(tracee: Tracee) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{}/mem", tracee.0))
}

impl Memory {
    pub(super) fn open(tracee: Tracee) -> Self {
        let file = open(tracee).map(|file| Some(file).filter(descriptors::can_keep));
        Self { file, thread: Cell::new(tracee) }
    }

    /// Names one of its threads that is known to be alive.
    pub(super) fn use_thread(&self, tracee: Tracee) {
        self.thread.set(tracee);
    }

    /// Why /proc/PID/mem could not be opened, if it could not.
    pub(super) fn refusal(&self) -> Option<&io::Error> {
        self.file.as_ref().err()
    }

    fn access<T>(&self, action: impl FnOnce(&File) -> io::Result<T>) -> Option<T> {
        match self.file.as_ref().ok()? {
            Some(file) => action(file).ok(),
            None => action(&open(self.thread.get()).ok()?).ok(),
        }
    }

    /// Reads through /proc/PID/mem, which ignores page protection. Returns how many bytes it read.
    pub(super) fn peek(&self, address: u64, bytes: &mut [u8]) -> usize {
        self.access(|file| file.read_at(bytes, address)).unwrap_or(0)
    }

    /// As [`Self::peek`]. Returns whether it read all of `bytes`.
    pub(super) fn fill(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.peek(address, bytes) == bytes.len()
    }

    pub(super) fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).then_some(bytes)
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }

    /// Writes through /proc/PID/mem, which ignores page protection. Code gets a private copy of its
    /// page.
    pub(super) fn poke(&self, address: u64, bytes: &[u8]) -> bool {
        self.access(|file| file.write_all_at(bytes, address)).is_some()
    }

    /// Reads only what the program itself could, so a guard page is not taken for zeros.
    pub(super) fn read(&self, tracee: Tracee, address: u64, bytes: &mut [u8]) -> bool {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let pid = Pid::from_raw(tracee.0.cast_signed());
        bytes.len()
            == match process_vm_readv(pid, &mut [IoSliceMut::new(bytes)], &remote) {
                // A sandbox may forbid the call, or the program may have become undumpable.
                Err(Errno::EPERM | Errno::ENOSYS) => self.peek(address, bytes),
                length => length.unwrap_or(0),
            }
    }

    /// Has the kernel map each page of `range` in the process.
    pub(super) fn touch(&self, tracee: Tracee, range: Range<u64>) {
        const IOV_MAX: usize = 1024;
        let bytes =
            range.step_by(page_size() as usize).map(|at| RemoteIoVec { base: at as usize, len: 1 });
        let pid = Pid::from_raw(tracee.0.cast_signed());
        for remote in bytes.collect::<Vec<_>>().chunks(IOV_MAX) {
            let _ = process_vm_readv(pid, &mut [IoSliceMut::new(&mut [0; IOV_MAX])], remote);
        }
    }

    /// The NUL-terminated string at `address`, kept in `buffer`.
    pub(super) fn string<'a>(
        &self,
        tracee: Tracee,
        address: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Value<'a> {
        /// Most strings are short. It divides a page, so no piece is only partly mapped.
        const PIECE: u64 = 512;
        if address == 0 {
            return Value::Unreadable(NULL);
        }
        buffer.clear();
        while buffer.len() <= MAX_STRING {
            let start = buffer.len();
            let from = address.wrapping_add(buffer.len() as u64);
            buffer.resize((start + (PIECE - from % PIECE) as usize).min(MAX_STRING + 1), 0);
            if !self.read(tracee, from, &mut buffer[start..]) {
                return match start {
                    0 => Value::Unreadable(UNMAPPED),
                    _ => Value::CutStr(&buffer[..start]),
                };
            }
            if let Some(length) = buffer[start..].iter().position(|&byte| byte == 0) {
                return Value::Str(&buffer[..start + length]);
            }
        }
        Value::CutStr(&buffer[..MAX_STRING])
    }
}
