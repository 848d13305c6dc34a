//! The `start` request.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::contract;
use super::protocol::{Start, Word, seconds};
use crate::capture::{Launch, backend_named};
use crate::error::{Error, Result};
use crate::live::{Live, LiveOptions, LiveTarget};
use crate::sys::log::LOG_VARIABLE;

pub(super) fn start(request: Start) -> Result<Live> {
    let defaults = LiveOptions::default();
    let backend = match &request.backend {
        None => defaults.backend,
        Some(name) => backend_named(name).ok_or_else(|| {
            Error::new(format!("there is no back end `{name}`"))
                .with_remedy("give ptrace, jump or perf")
        })?,
    };
    let mut options = LiveOptions {
        events: request.events,
        pause_at: request.pause_at,
        files: request.files.into_iter().map(path).collect(),
        backend,
        max_hits: request.max_hits.unwrap_or(defaults.max_hits),
        max_pause: seconds(request.max_pause, defaults.max_pause)?,
    };
    let argv: Vec<OsString> = request.argv.into_iter().map(OsString::from).collect();
    let target = match (argv.split_first(), request.pid) {
        (Some((program, args)), None) => {
            LiveTarget::Launch(launch(Launch::new(program).args(args), request.cwd, request.env)?)
        }
        (None, Some(pid)) if request.cwd.is_none() && request.env.is_none() => {
            LiveTarget::Attach(pid)
        }
        _ => return Err(Error::new("give either `argv`, perhaps with `cwd` and `env`, or `pid`")),
    };
    if let Some(contract) = request.contract {
        contract::add_events(&path(contract), &target.program()?, &mut options)?;
    }
    let live = Live::start(target, &options)?;
    release_streams()?;
    Ok(live)
}

fn path(word: Word) -> PathBuf {
    OsString::from(word).into()
}

fn launch(mut launch: Launch, cwd: Option<Word>, env: Option<Vec<Word>>) -> Result<Launch> {
    launch.directory = cwd.map(path);
    if let Some(directory) = &launch.directory
        && !directory.is_dir()
    {
        return Err(Error::new(format!("{} is not a directory", directory.display())));
    }
    if let Some(env) = env {
        launch.env.clear();
        for entry in env.into_iter().map(OsString::from) {
            let mut parts = entry.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            let (Some(name), Some(value)) = (parts.next(), parts.next()) else {
                return Err(Error::new(format!("{entry:?} in `env` is not NAME=VALUE")));
            };
            launch = launch.env(name, value);
        }
    }
    Ok(launch)
}

/// Redirects our standard streams to /dev/null, now that the command has inherited them. If we kept
/// a pipe open, its reader would not see end-of-file when the command exits.
fn release_streams() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(null.as_fd())?;
    dup2_stdout(null.as_fd())?;
    if std::env::var_os(LOG_VARIABLE).is_none() {
        dup2_stderr(null.as_fd())?;
    }
    Ok(())
}
