//! Replaces a file's content atomically.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::linkat;
use tempfile::{Builder, TempPath};

use super::resolve::resolve;

/// Atomically replaces or creates the file at `path`. If `path` is a symlink, its target is
/// replaced. The old file's permissions are kept, and so is its owner if we may set it.
pub fn replace_file(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let mut replacement = Replacement::new(path)?;
    replacement.file.write_all(content.as_ref())?;
    replacement.commit()
}

/// A file's new content. It is written to a file that has no name until `commit`, so no temporary
/// file is left behind if we are killed.
pub(crate) struct Replacement {
    pub(crate) file: File,
    target: PathBuf,
}

impl Replacement {
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        let target = resolve(path)?;
        if fs::metadata(&target).is_ok_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let directory = directory_of(&target);
        let file = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_TMPFILE)
            .open(directory)
            // Some file systems, such as NFS, lack O_TMPFILE. There, create a file and unlink it.
            .or_else(|_| tempfile::tempfile_in(directory))
            .map_err(without_path)?;
        Ok(Self { file, target })
    }

    pub(crate) fn commit(mut self) -> io::Result<()> {
        // linkat cannot replace a file, so we link a temporary name and rename it. Block signals
        // meanwhile, so that Ctrl-C cannot leave that name behind.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let renamed = self.rename_over_target();
        mask.thread_set_mask()?;
        renamed
    }

    fn rename_over_target(&mut self) -> io::Result<()> {
        let old = fs::metadata(&self.target).ok();
        let named = self.link(old.as_ref()).or_else(|_| self.copy(old.as_ref()))?;
        Ok(named.persist(&self.target)?)
    }

    /// Gives the file a temporary name. This works only with O_TMPFILE, and with /proc mounted.
    fn link(&self, old: Option<&Metadata>) -> io::Result<TempPath> {
        if let Some(old) = old {
            copy_attributes(old, &self.file)?;
        }
        let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let linked = Builder::new().prefix(PREFIX).make_in(directory_of(&self.target), |name| {
            Ok(linkat(AT_FDCWD, source.as_str(), AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?)
        })?;
        Ok(linked.into_temp_path())
    }

    fn copy(&mut self, old: Option<&Metadata>) -> io::Result<TempPath> {
        let mut copy = Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(old.map_or(0o666, permission_bits)))
            .tempfile_in(directory_of(&self.target))
            .map_err(without_path)?;
        if let Some(old) = old {
            copy_attributes(old, copy.as_file())?;
        }
        self.file.rewind()?;
        io::copy(&mut self.file, copy.as_file_mut())?;
        Ok(copy.into_temp_path())
    }
}

const PREFIX: &str = ".sdt-";

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}

/// The file's mode without setuid, setgid and sticky, which a replacement must not inherit.
fn permission_bits(file: &Metadata) -> u32 {
    file.mode() & 0o777
}

fn copy_attributes(old: &Metadata, new: &File) -> io::Result<()> {
    // Skip a needless chmod, since some file systems give all files one mode and refuse any chmod.
    if permission_bits(&new.metadata()?) != permission_bits(old) {
        new.set_permissions(Permissions::from_mode(permission_bits(old)))?;
    }
    // Set the group and owner separately, and ignore errors: only root may change the owner.
    let _ = fchown(new, None, Some(old.gid()));
    let _ = fchown(new, Some(old.uid()), None);
    Ok(())
}

/// Drops the error's text, which would name a temporary file that the user never asked for.
fn without_path(error: io::Error) -> io::Error {
    error.kind().into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_symlink_and_the_mode_stay() {
        let dir = tempfile::tempdir().unwrap();
        let (link, target) = (dir.path().join("link"), dir.path().join("target"));
        symlink("target", &link).unwrap();
        replace_file(&link, "first").unwrap();
        fs::set_permissions(&target, Permissions::from_mode(0o662)).unwrap();
        replace_file(&link, "second").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&target).unwrap(), "second");
        assert_eq!(fs::metadata(&target).unwrap().mode() & 0o777, 0o662);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
    }

    #[test]
    fn content_that_cannot_be_linked_is_copied() {
        let dir = tempfile::tempdir().unwrap();
        let target = dir.path().join("target");
        fs::write(&target, "old").unwrap();
        fs::set_permissions(&target, Permissions::from_mode(0o662)).unwrap();
        // Use an unlinked file, as `Replacement::new` does on a file system without O_TMPFILE.
        let mut file = tempfile::NamedTempFile::new_in(&dir).unwrap().into_file();
        file.write_all(b"new").unwrap();
        Replacement { file, target: target.clone() }.commit().unwrap();
        assert_eq!(fs::read_to_string(&target).unwrap(), "new");
        assert_eq!(fs::metadata(&target).unwrap().mode() & 0o777, 0o662);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }
}
