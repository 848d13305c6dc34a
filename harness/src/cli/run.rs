//! `sdt-check run`.

use std::num::NonZero;
use std::path::PathBuf;

use clap::Args;
use sdt_tracer::internal::{FileUses, buffer_size};
use sdt_tracer::{Backend, Result};

use super::destination::Destination;
use super::settings::SettingsArgs;
use crate::checker::Checker;

/// Check the files that a contract names, then run its scenarios
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  sdt-check run markers.toml
  sdt-check run markers.toml --binary build/release/server --static-only
  sdt-check run markers.toml --scenario 'signal*' --backend ptrace
  sdt-check run markers.toml -D build=out --flavor tls --accept
  sdt-check run contracts/*.toml --strict --format junit -o markers.xml

A contract runs commands: read one as you would a script. The namespaces keep
scenarios apart, and are no security boundary.")]
pub(super) struct Run {
    /// The contracts to check
    #[arg(required = true, value_name = "CONTRACT")]
    contracts: Vec<PathBuf>,
    #[command(flatten)]
    settings: SettingsArgs,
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
    /// Replace each snapshot that differs or is missing
    #[arg(long, conflicts_with = "static_only")]
    accept: bool,
    /// Leave each scenario's directory in place, and name it
    #[arg(long)]
    keep: bool,
    /// Show all that each scenario wrote, and not only an excerpt where it failed
    #[arg(long)]
    show_output: bool,
    /// How many scenarios run at once [default: one for each processor]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// perf's buffer for each processor: pages, or a size such as 16M
    #[arg(short = 'm', long, value_name = "SIZE", value_parser = buffer_size)]
    buffer: Option<u64>,
    #[command(flatten)]
    output: Destination,
}

impl Run {
    pub(super) fn run(&self) -> Result<u8> {
        let checker = |contract: &PathBuf| {
            let mut checker = self
                .settings
                .checker(contract)
                .accept(self.accept)
                .keep(self.keep)
                .backend(self.backend)
                .static_only(self.static_only)
                .strict(self.strict);
            checker.show_output = self.show_output;
            checker.scenarios = self.scenarios.clone();
            checker.jobs = self.jobs;
            checker.buffer = self.buffer;
            checker
        };
        let checkers: Vec<Checker> = self.contracts.iter().map(checker).collect();
        // A mistake in the last contract should not wait for the first one's scenarios.
        let mut uses = FileUses::default();
        let opened = Checker::open_all(&checkers, &mut uses)?;
        self.output.report(uses, || {
            checkers.iter().zip(&opened).map(|(checker, opened)| checker.check(opened)).collect()
        })
    }
}
