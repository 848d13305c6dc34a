//! A command to trace, and how to start it.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::inherited::Inherited;
use crate::error::{Error, Result};

/// A command to trace. By default it inherits our environment, directory and standard streams.
#[derive(Debug)]
pub struct Launch {
    pub(crate) argv: Vec<OsString>,
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) directory: Option<PathBuf>,
    pub(crate) stdio: [Option<OwnedFd>; 3],
    pub(crate) user: Option<(u32, u32)>,
    pub(crate) inherited: Box<Inherited>,
}

impl Launch {
    /// Builds a command for `program`, looked up on `PATH` if it has no slash. No shell is used.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            argv: vec![program.as_ref().to_owned()],
            env: env::vars_os().collect(),
            directory: None,
            stdio: [None, None, None],
            user: None,
            inherited: Box::default(),
        }
    }

    /// Appends arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable.
    #[must_use]
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.as_ref().to_owned(), value.as_ref().to_owned());
        self
    }

    /// Sets the working directory. A relative program path is resolved against it.
    #[must_use]
    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = Some(directory.into());
        self
    }

    /// Replaces standard input, output and error.
    #[must_use]
    pub fn stdio(
        mut self,
        input: impl Into<OwnedFd>,
        output: impl Into<OwnedFd>,
        error: impl Into<OwnedFd>,
    ) -> Self {
        self.stdio = [Some(input.into()), Some(output.into()), Some(error.into())];
        self
    }

    /// Runs the command as this user and group, with no supplementary groups. Requires root.
    #[must_use]
    pub fn user(mut self, uid: u32, gid: u32) -> Self {
        self.user = Some((uid, gid));
        self
    }

    /// Gives the command the signal state and closed streams in `inherited`, rather than our own.
    pub(crate) fn inheriting(self, inherited: Inherited) -> Self {
        Self { inherited: Box::new(inherited), ..self }
    }

    /// The file that will be run.
    pub fn program(&self) -> Result<PathBuf> {
        self.find(&self.argv[0])
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// Finds the program `name` as a shell would, using the command's directory and environment.
    pub(crate) fn find(&self, name: &OsStr) -> Result<PathBuf> {
        let from_directory = |path: &Path| {
            std::path::absolute(self.directory.as_deref().unwrap_or(Path::new("")).join(path)).ok()
        };
        let runnable = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
        let cannot = |why: &str, remedy: &str| {
            Error::new(format!("cannot run {}: {why}", name.display())).with_remedy(remedy)
        };
        if name.as_bytes().contains(&b'/') {
            return match from_directory(Path::new(name)).filter(|path| path.exists()) {
                Some(path) if runnable(&path) => Ok(path),
                Some(_) => Err(cannot("it is not an executable file", "check its permissions")),
                None => Err(cannot("there is no such file", "check the path, or build it first")),
            };
        }
        env::split_paths(self.variable("PATH").unwrap_or(OsStr::new("/usr/bin:/bin")))
            .filter_map(|directory| from_directory(&directory.join(name)))
            .find(runnable)
            .ok_or_else(|| {
                cannot("it is not on PATH", "install it, or give a path such as ./program")
            })
    }
}
