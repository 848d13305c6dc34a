//! Reads and writes a tracee's memory.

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

const MAX_STRING: usize = 4096;

pub(crate) struct Memory {
    /// `/proc/PID/mem`. If descriptors are scarce it is `Ok(None)`, and each access opens the file.
    file: io::Result<Option<File>>,
    /// A live thread whose `/proc` entry is used to open the file.
    thread: Tracee,
}

fn open(tracee: Tracee) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{tracee}/mem"))
}

impl Memory {
    pub(super) fn open(tracee: Tracee) -> Self {
        let file = open(tracee).map(|file| descriptors::can_keep(&file).then_some(file));
        Self { file, thread: tracee }
    }

    pub(super) fn use_thread(&mut self, tracee: Tracee) {
        self.thread = tracee;
    }

    pub(super) fn refusal(&self) -> Option<&io::Error> {
        self.file.as_ref().err()
    }

    fn access<T>(&self, action: impl FnOnce(&File) -> io::Result<T>) -> Option<T> {
        match self.file.as_ref().ok()? {
            Some(file) => action(file).ok(),
            None => action(&open(self.thread).ok()?).ok(),
        }
    }

    /// Reads through /proc/PID/mem, which ignores page protection. Returns how many bytes it read.
    pub(super) fn peek(&self, address: u64, bytes: &mut [u8]) -> usize {
        self.access(|file| file.read_at(bytes, address)).unwrap_or(0)
    }

    pub(super) fn fill(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.peek(address, bytes) == bytes.len()
    }

    pub(super) fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).then_some(bytes)
    }

    /// Whether `address` holds `expected` (at most 8 bytes), or else cannot be read.
    pub(super) fn may_hold(&self, address: u64, expected: &[u8]) -> bool {
        let found = &mut [0; 8][..expected.len()];
        !self.fill(address, found) || found == expected
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }

    /// Writes through /proc/PID/mem, which ignores page protection. A write to code makes the
    /// kernel give the process a private copy of the page.
    pub(super) fn poke(&self, address: u64, bytes: &[u8]) -> bool {
        let write = |file: &File| file.write_all_at(bytes, address);
        self.access(write).is_some() || self.reopen(address).is_some_and(|it| write(&it).is_ok())
    }

    /// Reopens the memory file to write at `address`. With `proc_mem.force_override=ptrace`, a
    /// descriptor can write to code only while the thread that it was opened through is alive.
    fn reopen(&self, address: u64) -> Option<File> {
        let file = open(self.thread).ok()?;
        // If the old file is unreadable, an `exec` has replaced the address space, so do not write.
        self.bytes::<1>(address).map(|_| file)
    }

    /// Reads memory, honouring page protection where possible, so that reading a guard page fails.
    pub(super) fn read(&self, tracee: Tracee, address: u64, bytes: &mut [u8]) -> bool {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let pid = Pid::from_raw(tracee.0.cast_signed());
        match process_vm_readv(pid, &mut [IoSliceMut::new(bytes)], &remote) {
            // Fall back to /proc: a sandbox may forbid the call, or the program may be undumpable.
            Err(Errno::EPERM | Errno::ENOSYS) => self.fill(address, bytes),
            length => length.unwrap_or(0) == bytes.len(),
        }
    }

    /// Faults in each page of `range` in the tracee, by reading one byte of it.
    pub(super) fn touch(&self, tracee: Tracee, range: Range<u64>) {
        const IOV_MAX: usize = 1024;
        let bytes =
            range.step_by(page_size() as usize).map(|at| RemoteIoVec { base: at as usize, len: 1 });
        let pid = Pid::from_raw(tracee.0.cast_signed());
        for remote in bytes.collect::<Vec<_>>().chunks(IOV_MAX) {
            let _ = process_vm_readv(pid, &mut [IoSliceMut::new(&mut [0; IOV_MAX])], remote);
        }
    }

    pub(super) fn string<'a>(
        &self,
        tracee: Tracee,
        address: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Value<'a> {
        /// The size of each read. It divides the page size evenly, so no read spans two pages.
        const PIECE: u64 = 512;
        if address == 0 {
            return Value::Unreadable(Value::NULL);
        }
        buffer.clear();
        while buffer.len() <= MAX_STRING {
            let start = buffer.len();
            let from = address.wrapping_add(buffer.len() as u64);
            buffer.resize((start + (PIECE - from % PIECE) as usize).min(MAX_STRING + 1), 0);
            if !self.read(tracee, from, &mut buffer[start..]) {
                return match start {
                    0 => Value::Unreadable(Value::UNMAPPED),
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
