//! A file's identity and version, from `stat`, and read-only mappings of files.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use memmap2::Mmap;

use crate::error::{Error, Result};
use crate::units::Nanos;

/// Device and inode.
pub(crate) type Identity = (u64, u64);

pub(crate) fn identity(path: &Path) -> Option<Identity> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// A file's times come from a clock that advances once a jiffy, which is 10 ms at most.
const MAX_JIFFY: Duration = Duration::from_millis(10);

/// A file's identity and the `stat` fields that show whether it has been modified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Version {
    pub(crate) identity: Identity,
    size: u64,
    mtime: (i64, i64),
    ctime: (i64, i64),
    /// Mode, owner, group and link count. Changing any of these also updates `ctime`.
    attributes: (u32, u32, u32, u64),
}

impl Version {
    fn of(file: &Metadata) -> Self {
        Self {
            identity: (file.dev(), file.ino()),
            size: file.len(),
            mtime: (file.mtime(), file.mtime_nsec()),
            ctime: (file.ctime(), file.ctime_nsec()),
            attributes: (file.mode(), file.uid(), file.gid(), file.nlink()),
        }
    }

    pub(crate) fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::of)
    }

    /// Whether the file may have been created or changed after `time`, on `CLOCK_MONOTONIC`.
    pub(crate) fn may_be_newer_than(self, time: Nanos) -> bool {
        let now = SystemTime::now();
        let elapsed = Duration::from_nanos(Nanos::now().since(time).0);
        let (seconds, nanos) = self.ctime;
        let changed = UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanos as u32);
        now.duration_since(changed).is_ok_and(|age| age <= elapsed + MAX_JIFFY)
    }

    /// Whether `later` is the same file, unmodified. `cp -p` can preserve the size and `mtime`, so
    /// a new `ctime` counts as a write, unless the mode, owner or link count changed too.
    pub(crate) fn has_same_content(self, later: Self) -> bool {
        (self.identity, self.size, self.mtime) == (later.identity, later.size, later.mtime)
            && (self.ctime == later.ctime || self.attributes != later.attributes)
    }
}

/// Whether the two paths name the same file.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    one == other || identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// Maps a file read-only, so that reading a large library's ELF notes touches only a few pages.
pub(crate) fn map(path: &Path) -> Result<Mmap> {
    map_with_version(path).map(|(data, _)| data)
}

pub(crate) fn map_with_version(path: &Path) -> Result<(Mmap, Version)> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(Error::new("it is not a regular file")
            .with_remedy("name an executable or a shared library"));
    }
    // SAFETY: the mapping is only read, through bounds-checked slices. Code that keeps it while a
    // target runs checks that the file's version is unchanged before reading again.
    Ok((unsafe { Mmap::map(&file) }?, Version::of(&metadata)))
}
