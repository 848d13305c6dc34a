//! The command line of `sdt-check init`.

use std::num::NonZero;
use std::path::PathBuf;

use clap::Args;
use sdt_tracer::Backend;

use crate::contract::variables::assignment;

/// Write a contract from a binary, its provider file and a few runs
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  sdt-check init build/server > markers.toml
  sdt-check init build/server -o markers.toml -- build/server --self-test
  sdt-check init build/server --provider probes.d --setup ./make-data -- ./test.sh
  sdt-check init build/server --ready port=8080 --client './load 8080' -- build/server -p 8080")]
pub(crate) struct Options {
    /// The executable or library that holds the markers
    pub(crate) binary: PathBuf,
    /// Write the contract to this file, which must not exist
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    /// A DTrace provider file that declares the markers; may be repeated
    #[arg(long = "provider", value_name = "FILE")]
    pub(crate) providers: Vec<PathBuf>,
    /// A plug-in or another program of the project that has markers; may be repeated
    #[arg(long = "library", value_name = "FILE")]
    pub(crate) libraries: Vec<PathBuf>,
    /// When root runs the check, run the command as this user
    #[arg(long, value_name = "NAME", requires = "command")]
    pub(crate) user: Option<String>,
    /// Set a variable for the command; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, requires = "command")]
    pub(crate) env: Vec<(String, String)>,
    /// A command line to run first, untraced, in the command's directory
    #[arg(long, value_name = "LINE", requires = "command")]
    pub(crate) setup: Option<String>,
    /// How long the set-up and the command may each take [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = time, requires = "command")]
    pub(crate) timeout: Option<String>,
    /// The status, or the signal, with which the command or the client should end [default: 0]
    #[arg(long, value_name = "STATUS", requires = "command")]
    pub(crate) exit: Option<String>,
    /// The command is a server, and this is its sign: path=, port=, stdout=, stderr= or marker=
    #[arg(long, value_name = "KIND=VALUE", value_parser = sign, requires = "command")]
    pub(crate) ready: Option<(String, String)>,
    /// A command line to run once the server is ready
    #[arg(long, value_name = "LINE", requires = "ready")]
    pub(crate) client: Option<String>,
    /// The signal that stops the server [default: SIGTERM]
    #[arg(long, value_name = "SIGNAL", requires = "ready")]
    pub(crate) stop: Option<String>,
    /// Write down each count on which the runs agree
    #[arg(long, requires = "command")]
    pub(crate) exact_counts: bool,
    /// How to capture hits; `auto` also tries each other back end once
    #[arg(long, value_enum, default_value_t)]
    pub(crate) backend: Backend,
    /// After --: a command to run several times; what it fires becomes a scenario
    #[arg(last = true, value_name = "CMD")]
    pub(crate) command: Vec<String>,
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
