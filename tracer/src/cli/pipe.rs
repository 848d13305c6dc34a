//! Writes to a pipe, socket or terminal. After SIGTERM, a write gives up if nobody is reading.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, poll};

use crate::capture::IS_OUTPUT_STUCK;
use crate::sys::process::bytes_in_pipe;

/// Set by SIGTERM and SIGHUP. Ctrl-C does not set it, since the user may still be in a pager.
pub(super) static TERMINATED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

const PAUSE_MILLIS: u8 = 50;
/// How many `poll` time-outs we wait through after SIGTERM, before giving up on a full pipe.
const PAUSES: u32 = 8;

/// A file that waits in `poll` instead of blocking in `write`, so that a signal can end the wait.
pub(super) struct Interruptible {
    file: File,
    can_block: bool,
}

impl Interruptible {
    pub(super) fn new(file: File) -> Self {
        let kind = file.metadata().map(|it| it.file_type());
        let can_block = file.is_terminal() || kind.is_ok_and(|it| it.is_fifo() || it.is_socket());
        Self { file, can_block }
    }

    pub(super) fn of(stream: BorrowedFd<'_>) -> io::Result<Self> {
        Ok(Self::new(stream.try_clone_to_owned()?.into()))
    }

    fn wait_for_room(&self) -> io::Result<()> {
        let mut pauses: u32 = 0;
        loop {
            let fd = PollFd::new(self.file.as_fd(), PollFlags::POLLOUT);
            let ready = poll(&mut [fd], PAUSE_MILLIS);
            IS_OUTPUT_STUCK.store(ready == Ok(0), Relaxed);
            if ready == Ok(1) {
                return Ok(());
            }
            pauses += u32::from(TERMINATED.load(Relaxed));
            if pauses >= PAUSES || HAS_GIVEN_UP.load(Relaxed) {
                HAS_GIVEN_UP.store(true, Relaxed);
                return Err(io::Error::other("we were told to end, and nobody is reading"));
            }
        }
    }

    /// How many bytes can be written without blocking, once `poll` has reported the file writable.
    fn room(&self) -> usize {
        match (fcntl(&self.file, FcntlArg::F_GETPIPE_SZ), bytes_in_pipe(self.file.as_fd())) {
            (Ok(capacity), Ok(0)) => capacity as usize,
            _ => libc::PIPE_BUF,
        }
    }
}

impl Write for Interruptible {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        if self.can_block {
            self.wait_for_room()?;
            if bytes.len() >= libc::PIPE_BUF
                && let Some(fitting) = bytes.get(..self.room())
            {
                // Write whole lines, so that the traced program's output cannot split one of them.
                let end = fitting.iter().rposition(|&byte| byte == b'\n');
                bytes = end.map_or(fitting, |end| &fitting[..=end]);
            }
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The `ErrorKind` to report for `error`. `BrokenPipe` makes us exit quietly, as after `| head`, so
/// it is kept only for standard output. For any other file it becomes `Other`.
pub(super) fn kind_for(error: &io::Error, is_standard_output: bool) -> io::ErrorKind {
    match error.kind() {
        io::ErrorKind::BrokenPipe if !is_standard_output => io::ErrorKind::Other,
        kind => kind,
    }
}
