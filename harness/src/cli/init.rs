//! `sdt-check init`.

use std::io::{self, Write};
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use sdt_tracer::internal::{During, safe, warn};
use sdt_tracer::{Backend, Error, Result};

use super::settings::assignment;
use crate::generate::{self, Options};

/// Write a contract from a binary, its provider file and a few runs
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  sdt-check init build/server > markers.toml
  sdt-check init build/server -o markers.toml -- build/server --self-test
  sdt-check init build/server --provider probes.d --setup ./make-data -- ./test.sh
  sdt-check init build/server --ready port=8080 --client './load 8080' -- build/server -p 8080")]
pub(super) struct Init {
    /// The executable or library that holds the markers
    binary: PathBuf,
    /// Write the contract to this file, which must not exist
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A DTrace provider file that declares the markers; may be repeated
    #[arg(long = "provider", value_name = "FILE")]
    providers: Vec<PathBuf>,
    /// A plug-in or another program of the project that has markers; may be repeated
    #[arg(long = "library", value_name = "FILE")]
    libraries: Vec<PathBuf>,
    /// When root runs the check, run the command as this user
    #[arg(long, value_name = "NAME", requires = "command")]
    user: Option<String>,
    /// Set a variable for the command; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, requires = "command")]
    env: Vec<(String, String)>,
    /// A command line to run first, untraced, in the command's directory
    #[arg(long, value_name = "LINE", requires = "command")]
    setup: Option<String>,
    /// How long the set-up and the command may each take [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = time, requires = "command")]
    timeout: Option<String>,
    /// The status, or the signal, with which the command or the client should end [default: 0]
    #[arg(long, value_name = "STATUS", requires = "command")]
    exit: Option<String>,
    /// The command is a server, and this is its sign: path=, port=, stdout=, stderr= or marker=
    #[arg(long, value_name = "KIND=VALUE", value_parser = sign, requires = "command")]
    ready: Option<(String, String)>,
    /// A command line to run once the server is ready
    #[arg(long, value_name = "LINE", requires = "ready")]
    client: Option<String>,
    /// The signal that stops the server [default: SIGTERM]
    #[arg(long, value_name = "SIGNAL", requires = "ready")]
    stop: Option<String>,
    /// Write down each count on which the runs agree
    #[arg(long, requires = "command")]
    exact_counts: bool,
    /// How to capture hits; `auto` also tries each other back end once
    #[arg(long, value_enum, default_value_t)]
    backend: Backend,
    /// After --: a command to run several times; what it fires becomes a scenario
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
}

fn time(text: &str) -> Result<String, humantime::DurationError> {
    humantime::parse_duration(text).map(|_| text.to_owned())
}

fn sign(text: &str) -> Result<(String, String), String> {
    let kinds = ["path", "port", "stdout", "stderr", "marker"];
    match assignment(text) {
        Ok((kind, value)) if kind == "port" && value.parse::<NonZero<u16>>().is_err() => {
            Err("a port is 1 to 65535".to_owned())
        }
        Ok((kind, value)) if kinds.contains(&&*kind) && !value.is_empty() => Ok((kind, value)),
        _ => {
            Err("write path=FILE, port=NUMBER, stdout=TEXT, stderr=TEXT or marker=NAME".to_owned())
        }
    }
}

impl Init {
    pub(super) fn run(self) -> Result<u8> {
        let options = Options {
            binary: self.binary,
            providers: self.providers,
            libraries: self.libraries,
            command: self.command,
            ready: self.ready,
            client: self.client,
            stop: self.stop,
            setup: self.setup,
            user: self.user,
            env: self.env,
            timeout: self.timeout,
            exit: self.exit,
            exact_counts: self.exact_counts,
            backend: self.backend,
        };
        let say = |text: &str| warn(format_args!("sdt-check: {}", safe(text)));
        let generate = |directory| generate::contract(&options, directory, &say);
        let Some(path) = self.output.as_deref().filter(|&path| path != "-") else {
            io::stdout().write_all(generate(Path::new(""))?.as_bytes())?;
            return Ok(0);
        };
        if path.symlink_metadata().is_ok() {
            return Err(Error::new(format!(
                "{} exists, and `init` never overwrites",
                path.display()
            ))
            .with_remedy("remove it first, or name another file"));
        }
        let directory = path.parent().unwrap_or(Path::new(""));
        let text = generate(directory)?;
        let write = || -> io::Result<()> {
            let mut staged = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o666))
                .tempfile_in(Path::new(".").join(directory))
                .map_err(|error| error.kind())?;
            staged.as_file_mut().write_all(text.as_bytes())?;
            Ok(staged.persist_noclobber(path).map(drop)?)
        };
        write().during(|| format!("cannot write {}", path.display())).map(|()| 0)
    }
}
