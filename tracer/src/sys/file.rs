//! What tells files apart, and mapping one.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use memmap2::Mmap;

use crate::error::{Error, Result};

/// Device and inode.
pub(crate) type Identity = (u64, u64);

pub(crate) fn identity(path: &Path) -> Option<Identity> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// Whether both are names for one file.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    one == other || identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// Maps a file, so that a few notes cost nothing to read from a large library.
pub(crate) fn map(path: &Path) -> Result<Mmap> {
    // Without this flag, opening a FIFO would wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(Error::new("it is not a regular file")
            .with_remedy("name an executable or a shared library"));
    }
    // SAFETY: the map is only read, through checked slices. Linkers and package managers replace
    // binaries rather than rewrite them, so its bytes do not change under us.
    Ok(unsafe { Mmap::map(&file) }?)
}
