//! Where a report goes: standard output, or a file that is replaced atomically.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::pipe::{self, Interruptible};
use crate::error::{During, Result};
use crate::files::Replacement;

/// Buffered standard output, or a file that replaces the old one only on [`Self::commit`].
pub struct Output(BufWriter<Destination>);

enum Destination {
    Stdout(Interruptible),
    /// A device or a pipe, which cannot be replaced.
    Direct(Interruptible, PathBuf),
    Staged(Replacement, PathBuf),
}

impl Output {
    /// Opens `path`, or standard output for `None` or `-`. Call it early to catch a bad path.
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let destination = match path.filter(|&path| path != "-") {
            None => Destination::Stdout(Interruptible::of(io::stdout().as_fd())?),
            Some(path) => {
                Destination::file(path).during(|| format!("cannot write {}", path.display()))?
            }
        };
        Ok(Self(BufWriter::with_capacity(64 * 1024, destination)))
    }

    /// Whether the output goes to a file rather than to standard output.
    pub fn is_file(&self) -> bool {
        !matches!(self.0.get_ref(), Destination::Stdout(_))
    }

    /// The terminal's width, if this writes to standard output and that is a terminal.
    pub(crate) fn terminal_width(&self) -> Option<usize> {
        let size =
            if self.is_file() { None } else { terminal_size::terminal_size_of(io::stdout()) };
        size.map(|(width, _)| width.0.into())
    }

    /// Call this after each whole line. It flushes before the buffer can fill in mid-line, so our
    /// lines are not mixed with those of a traced program that shares standard output.
    #[inline]
    pub fn end_line(&mut self) -> io::Result<()> {
        if self.0.buffer().len() > self.0.capacity() / 2 { self.0.flush() } else { Ok(()) }
    }

    /// Finishes the output. If this is dropped without a commit, an existing file stays unchanged.
    pub fn commit(mut self) -> Result<()> {
        self.0.flush()?;
        if let Destination::Staged(staged, path) = self.0.into_parts().0 {
            staged.commit().during(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

/// Whether `path` is a device, a pipe or an alias such as `/dev/stdout`, which we must not replace.
pub(crate) fn is_stream(path: &Path) -> bool {
    let is_alias = path.is_symlink() && (path.starts_with("/dev") || path.starts_with("/proc"));
    is_alias || fs::metadata(path).is_ok_and(|file| !file.is_file())
}

impl Destination {
    fn file(path: &Path) -> io::Result<Self> {
        if is_stream(path) {
            let file = File::options().append(true).open(path)?;
            return Ok(Self::Direct(Interruptible::new(file), path.to_owned()));
        }
        Ok(Self::Staged(Replacement::new(path)?, path.to_owned()))
    }

    fn with<T>(&mut self, action: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> io::Result<T> {
        let is_stdout = match &*self {
            Self::Direct(_, path) => *path == *"/dev/stdout",
            other => matches!(other, Self::Stdout(_)),
        };
        let (result, name) = match self {
            Self::Stdout(stdout) => (action(stdout), Path::new("standard output")),
            Self::Direct(file, path) => (action(file), path.as_path()),
            Self::Staged(staged, path) => (action(&mut staged.file), path.as_path()),
        };
        result.map_err(|error| {
            let text = format!("cannot write {}: {error}", name.display());
            io::Error::new(pipe::kind_for(&error, is_stdout), text)
        })
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with(|out| out.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.with(|out| out.flush())
    }
}

impl Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
