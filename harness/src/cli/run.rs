//! `sdt-check run`.

use std::path::PathBuf;

use clap::Args;
use sdt_tracer::Result;
use sdt_tracer::internal::FileUses;

use super::destination::Destination;
use super::settings::SettingsArgs;
use crate::checker::Checker;
use crate::flags::Flags;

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
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    output: Destination,
}

impl Run {
    pub(super) fn run(&self) -> Result<u8> {
        let checker = |path: &PathBuf| self.settings.checker(path).flags(self.flags.clone());
        let checkers: Vec<Checker> = self.contracts.iter().map(checker).collect();
        // Open every contract first, so that any mistake is found before a scenario runs.
        let mut uses = FileUses::default();
        let opened = Checker::open_all(&checkers, &mut uses)?;
        self.output.report(uses, || {
            checkers.iter().zip(&opened).map(|(checker, opened)| checker.check(opened)).collect()
        })
    }
}
