//! The temporary directory of one scenario.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{User, geteuid};
use sdt_tracer::internal::{During, safe};
use sdt_tracer::{Error, Result};

use super::job::file;
use super::removal::{Leftover, remove_tree};

const PREFIX: &str = "sdt-check-";

/// A temporary directory for the sandbox's files and the command's cwd, removed on drop.
#[derive(Debug)]
pub(crate) struct Scratch {
    pub(super) root: PathBuf,
    pub(super) user: Option<(u32, u32)>,
    is_kept: Cell<bool>,
}

impl Scratch {
    /// Creates the directory. Commands will run as `user`, which is ignored unless we are root.
    pub(crate) fn new(user: Option<&str>) -> Result<Self> {
        let user = if geteuid().is_root() { user.map(ids).transpose()? } else { None };
        let make = || -> Result<Self> {
            let root = tempfile::Builder::new().prefix(PREFIX).tempdir()?;
            let scratch =
                Self { root: fs::canonicalize(root.path())?, user, is_kept: Cell::new(false) };
            let _ = root.keep();
            let work = work(&scratch.root);
            fs::create_dir(&work)?;
            fs::set_permissions(&work, Permissions::from_mode(0o700))?;
            fs::set_permissions(&scratch.root, Permissions::from_mode(0o711))?;
            user.map_or(Ok(()), |(uid, gid)| chown(&work, Some(uid), Some(gid)))?;
            Ok(scratch)
        };
        make()
            .during(|| "cannot make a scratch directory")
            .map_err(|error| error.with_remedy("set TMPDIR to a directory that you can write in"))
    }

    /// Masks the random part of the directory's name wherever it appears in a command's output.
    pub(crate) fn anonymise(&self, output: &mut [u8]) {
        let name = self.root.file_name().unwrap_or_default().as_encoded_bytes();
        let mut rest = output;
        while let Some(at) = rest.windows(name.len()).position(|window| window == name) {
            let (found, after) = rest[at..].split_at_mut(name.len());
            found[PREFIX.len()..].fill(b'X');
            rest = after;
        }
    }

    pub(crate) fn keep(&self) -> PathBuf {
        self.is_kept.set(true);
        work(&self.root)
    }

    pub(crate) fn work_directory(&self) -> PathBuf {
        work(&self.root)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.is_kept.get() {
            // Remove the request file even though the directory is kept: it holds the environment,
            // which may have secrets.
            let _ = fs::remove_file(self.root.join(file::REQUEST));
        } else {
            remove(&self.root);
        }
    }
}

fn ids(name: &str) -> Result<(u32, u32)> {
    let user = User::from_name(name).during(|| format!("cannot look up the user `{name}`"))?;
    user.map(|user| (user.uid.as_raw(), user.gid.as_raw())).ok_or_else(|| {
        Error::new(format!("there is no user `{name}`")).with_remedy("most systems have `nobody`")
    })
}

pub(super) fn is_root(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

pub(super) fn work(root: &Path) -> PathBuf {
    root.join("work")
}

pub(super) fn remove(root: &Path) {
    const MAX_SHOWN: usize = 10;
    let leftovers = remove_tree(root);
    let mut lines: Vec<String> = leftovers.iter().take(MAX_SHOWN).map(describe).collect();
    if leftovers.len() > MAX_SHOWN {
        lines.push(format!("{} more in {}", leftovers.len() - MAX_SHOWN, root.display()));
    }
    for line in lines {
        // Unlike `eprintln!`, this does not panic if the write fails.
        let _ = writeln!(io::stderr(), "sdt-check: warning: clean-up left {}", safe(&line));
    }
}

fn describe(Leftover { path, error }: &Leftover) -> String {
    let why = match error {
        Errno::EBUSY => "it is a mount point; unmount it before you remove the directory",
        _ => error.desc(),
    };
    format!("{}: {why}", path.display())
}
