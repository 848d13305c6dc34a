//! The `sdt-check` command. Each subcommand only parses, calls and renders.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use sdt_tracer::internal::{
    Completions, During, Manual, Output, buffer_size, fail, refuse_to_replace,
};
use sdt_tracer::{Backend, ElfFile, Error, ErrorKind, Result};

use crate::checker::{Checker, is_strict};
use crate::report::{self, Report, Verdict};
use crate::{diff, files, generate, lint};

/// Check SDT (USDT) markers against a contract
#[derive(Debug, Parser)]
#[command(
    name = "sdt-check",
    version,
    after_help = "\
Examples:
  sdt-check init build/server -o markers.toml -- build/server --self-test
  sdt-check run markers.toml
  sdt-check lint build/server

Exit status: 0 holds; 1 broken; 2 could not check."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Run(Run),
    Init(Init),
    Lint(Lint),
    Diff(Diff),
    Completions(Completions),
    Man(Manual),
}

/// Check the files that a contract names, then run its scenarios
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  sdt-check run markers.toml
  sdt-check run markers.toml --binary build/release/server --static-only
  sdt-check run markers.toml --scenario 'signal*' --backend ptrace
  sdt-check run contracts/*.toml --strict --format junit -o markers.xml

A contract runs commands: read one as you would a script. The namespaces keep
scenarios apart, and are no security boundary.")]
struct Run {
    /// The contracts to check
    #[arg(required = true, value_name = "CONTRACT")]
    contracts: Vec<PathBuf>,
    /// Check this file in place of the contract's binary
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// How to capture hits
    #[arg(long, value_enum, default_value_t)]
    backend: Backend,
    /// Run only this scenario; may be repeated, and may hold * and ?
    #[arg(short, long = "scenario", value_name = "NAME", conflicts_with = "static_only")]
    scenarios: Vec<String>,
    /// Check the files, and run no scenario
    #[arg(long)]
    static_only: bool,
    /// Turn every skip into a failure, as SDT_STRICT=1 does
    #[arg(long)]
    strict: bool,
    /// How many scenarios run at once [default: one for each processor]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// perf's buffer for each processor: pages, or a size such as 16M
    #[arg(short = 'm', long, value_name = "SIZE", value_parser = buffer_size)]
    buffer: Option<u64>,
    #[command(flatten)]
    output: Destination,
}

/// Print a contract that passes today
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  sdt-check init build/server > markers.toml
  sdt-check init build/server -o markers.toml -- build/server --self-test")]
struct Init {
    /// The executable or library that holds the markers
    binary: PathBuf,
    /// Write the contract to this file, which must not exist
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How to capture hits
    #[arg(long, value_enum, default_value_t)]
    backend: Backend,
    /// After --: a command to run three times; what it fires becomes a scenario
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
}

/// Find faults in markers that need no contract
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  sdt-check lint build/server
  sdt-check lint --deny-warnings build/aarch64/*.so")]
struct Lint {
    /// Executables or libraries, for any processor
    #[arg(required = true, value_name = "BINARY")]
    binaries: Vec<PathBuf>,
    /// Turn every warning into a failure
    #[arg(long)]
    deny_warnings: bool,
    /// Turn every skip into a failure, as SDT_STRICT=1 does
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Destination,
}

/// Show the markers added, removed or retyped between two binaries
#[derive(Debug, Args)]
#[command(after_help = "\
Example:
  sdt-check diff /usr/bin/server build/server

The status is 1 if a marker was removed or retyped. A new one breaks nothing.")]
struct Diff {
    /// The binary that tracing scripts were written for
    old: PathBuf,
    /// The binary that is to replace it
    new: PathBuf,
    #[command(flatten)]
    output: Destination,
}

#[derive(Debug, Args)]
struct Destination {
    /// The form of the report
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Write the report to this file, which is replaced only when the report is whole
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
    Junit,
}

impl Destination {
    /// Writes what `work` finds out about `inputs`, and gives the exit status for it.
    fn report(&self, inputs: &[PathBuf], work: impl FnOnce() -> Result<Vec<Report>>) -> Result<u8> {
        refuse_to_replace(self.output.as_deref(), inputs)?;
        let mut out = Output::create(self.output.as_deref())?;
        let reports = work()?;
        refuse_to_replace(self.output.as_deref(), reports.iter().map(|report| &report.binary))?;
        let colour = !out.is_file()
            && io::stdout().is_terminal()
            && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && env::var_os("TERM").is_none_or(|term| term != "dumb");
        let text = match self.format {
            Format::Text => {
                let texts = reports.iter().map(|report| report::text::render(report, colour));
                texts.collect::<Vec<_>>().join("\n")
            }
            Format::Json => report::json::render(&reports),
            Format::Junit => report::junit::render(&reports)?,
        };
        match out.write_all(text.as_bytes()).map_err(Error::from).and_then(|()| out.commit()) {
            // A reader that has seen enough does not make a broken contract hold.
            Err(error) if error.kind() != ErrorKind::ClosedPipe => Err(error),
            _ => Ok(report::conclusion(report::overall(&reports)).0),
        }
    }
}

fn open(name: &Path) -> Result<ElfFile> {
    files::open(&files::locate(name, Path::new(""))?)
}

impl Run {
    fn run(&self) -> Result<u8> {
        let checker = |contract: &PathBuf| {
            let mut checker = Checker::new(contract)
                .backend(self.backend)
                .static_only(self.static_only)
                .strict(self.strict);
            checker.binary = self.binary.clone();
            checker.scenarios = self.scenarios.clone();
            checker.jobs = self.jobs;
            checker.buffer = self.buffer;
            checker
        };
        let checkers: Vec<Checker> = self.contracts.iter().map(checker).collect();
        self.output.report(&self.contracts, || {
            // A mistake in the last contract should not wait for the first one's scenarios.
            let loaded = checkers.iter().map(Checker::load).collect::<Result<Vec<_>>>()?;
            checkers[0].require_picks(&loaded)?;
            checkers.iter().zip(loaded).map(|(checker, loaded)| checker.check(loaded)).collect()
        })
    }
}

impl Init {
    fn run(&self) -> Result<u8> {
        let generate =
            |directory| generate::contract(&self.binary, &self.command, directory, self.backend);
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

impl Lint {
    fn run(&self) -> Result<u8> {
        let lint = |name: &PathBuf| {
            let mut report = lint::lint(&open(name)?);
            if self.deny_warnings {
                report.forbid(Verdict::Warning);
            }
            if self.strict || is_strict() {
                report.forbid(Verdict::Skipped);
            }
            Ok(report)
        };
        self.output.report(&self.binaries, || self.binaries.iter().map(lint).collect())
    }
}

impl Diff {
    fn run(&self) -> Result<u8> {
        let inputs = [self.old.clone(), self.new.clone()];
        self.output.report(&inputs, || Ok(vec![diff::diff(&open(&self.old)?, &open(&self.new)?)]))
    }
}

/// Runs the `sdt-check` command.
pub fn main() -> ExitCode {
    let status = match Cli::parse().command {
        Command::Run(args) => args.run(),
        Command::Init(args) => args.run(),
        Command::Lint(args) => args.run(),
        Command::Diff(args) => args.run(),
        Command::Completions(args) => args.run(Cli::command()).map(|()| 0),
        Command::Man(args) => args.run(Cli::command()).map(|()| 0),
    };
    status.map_or_else(|error| fail("sdt-check", &error), ExitCode::from)
}
