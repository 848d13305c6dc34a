//! Removes a directory tree without following symlinks or entering mount points.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmod, fchmodat, fstat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// Something that could not be removed. `EBUSY` means that it is a mount point.
#[derive(Debug)]
pub(super) struct Leftover {
    pub(super) path: PathBuf,
    pub(super) error: Errno,
}

/// Removes as much of the tree at `root` as possible. Returns the entries that could not be
/// removed, but not the directories that remain only because they contain those entries.
pub(super) fn remove_tree(root: &Path) -> Vec<Leftover> {
    let mut walk = Walk::default();
    if let Err(error) = walk.run(root) {
        walk.leftovers.push(Leftover { path: root.to_owned(), error });
    }
    walk.leftovers
}

/// The state of a directory tree's removal. It holds only one descriptor and does not recurse, so
/// the tree may have any depth.
#[derive(Default)]
struct Walk {
    /// The directories from the root down to the one that is being emptied.
    levels: Vec<Level>,
    leftovers: Vec<Leftover>,
}

struct Level {
    name: OsString,
    identity: (u64, u64),
    unvisited: Vec<OsString>,
    earlier_leftovers: usize,
}

impl Walk {
    fn run(&mut self, root: &Path) -> nix::Result<()> {
        let Some(mut current) = self.visit(AT_FDCWD, root.as_os_str()) else { return Ok(()) };
        while let Some(mut level) = self.levels.pop() {
            if let Some(name) = level.unvisited.pop() {
                self.levels.push(level);
                if let Some(child) = self.visit(current.as_fd(), &name) {
                    current = child;
                }
                continue;
            }
            let mut parent = AT_FDCWD;
            if let Some(above) = self.levels.last() {
                current = open_directory(current.as_fd(), OsStr::new(".."))?;
                if identity(&current)? != above.identity {
                    // `..` is not the parent that we came from, so the directory was moved. Stop.
                    return Err(Errno::ESTALE);
                }
                parent = current.as_fd();
            }
            if self.leftovers.len() == level.earlier_leftovers
                && let Err(error) = unlinkat(parent, &*level.name, UnlinkatFlags::RemoveDir)
            {
                self.leave(&level.name, error);
            }
        }
        Ok(())
    }

    /// Removes `name`, or enters it if it is a directory that must be emptied first.
    ///
    /// It never enters a mount point, because rmdir fails on one with EBUSY, not ENOTEMPTY. This
    /// also catches a bind mount of the same file system, which comparing `st_dev` would miss.
    fn visit(&mut self, parent: BorrowedFd<'_>, name: &OsStr) -> Option<OwnedFd> {
        let result = match unlinkat(parent, name, UnlinkatFlags::RemoveDir) {
            Err(Errno::ENOTEMPTY | Errno::EEXIST) => self.enter(parent, name).map(Some),
            Err(Errno::ENOTDIR) => {
                unlinkat(parent, name, UnlinkatFlags::NoRemoveDir).map(|()| None)
            }
            result => result.map(|()| None),
        };
        if let Err(error) = result
            && error != Errno::ENOENT
        {
            self.leave(name, error);
        }
        result.ok().flatten()
    }

    fn enter(&mut self, parent: BorrowedFd<'_>, name: &OsStr) -> nix::Result<OwnedFd> {
        // The command may have removed its own permission to read or write the directory.
        let directory = match open_directory(parent, name) {
            Err(Errno::EACCES) => {
                // `NoFollowSymlink` would fail: libc needs /proc/self for it, and the sandbox's
                // /proc does not list the supervisor. `FollowSymlink` is safe, because rmdir has
                // just shown that `name` is a directory and not a symlink.
                fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::FollowSymlink)?;
                open_directory(parent, name)?
            }
            result => result?,
        };
        let _ = fchmod(&directory, Mode::S_IRWXU);
        self.levels.push(Level {
            name: name.to_owned(),
            identity: identity(&directory)?,
            unvisited: names_in(&directory)?,
            earlier_leftovers: self.leftovers.len(),
        });
        Ok(directory)
    }

    fn leave(&mut self, name: &OsStr, error: Errno) {
        let path = self.levels.iter().map(|level| &*level.name).chain([name]).collect();
        self.leftovers.push(Leftover { path, error });
    }
}

const DIRECTORY: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

fn open_directory(parent: BorrowedFd<'_>, name: &OsStr) -> nix::Result<OwnedFd> {
    openat(parent, name, DIRECTORY, Mode::empty())
}

fn identity(directory: &OwnedFd) -> nix::Result<(u64, u64)> {
    fstat(directory).map(|stat| (stat.st_dev, stat.st_ino))
}

fn names_in(directory: &OwnedFd) -> nix::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::openat(directory, ".", DIRECTORY, Mode::empty())? {
        let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
        if name != "." && name != ".." {
            names.push(name);
        }
    }
    Ok(names)
}
