//! `sdt-check events`.

use std::path::PathBuf;

use clap::Args;
use sdt_tracer::Result;
use sdt_tracer::internal::write_json;

use super::settings::SettingsArgs;
use crate::live::ContractEvents;

/// Print a contract's markers as events for a live test, in JSON
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  sdt-check events markers.toml")]
pub(super) struct Events {
    /// The contract whose markers to list
    contract: PathBuf,
    #[command(flatten)]
    settings: SettingsArgs,
    /// What the test runs; it is used as the binary if it has any of the markers
    #[arg(long, value_name = "FILE", conflicts_with = "binary")]
    program: Option<PathBuf>,
}

impl Events {
    pub(super) fn run(&self) -> Result<u8> {
        let checker = self.settings.checker(&self.contract);
        let listed = ContractEvents::read(checker, self.program.as_deref())?;
        write_json(&mut std::io::stdout().lock(), &listed)?;
        Ok(0)
    }
}
