//! `sdt-check docs`.

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use sdt_tracer::internal::{FileUses, Output, read_text, safe};
use sdt_tracer::{Error, Result};

use super::settings::SettingsArgs;
use crate::checker::add_inputs;
use crate::docs::{bpftrace, markdown};

const MAX_PAGE_MIB: u64 = 64;

/// Print a contract's markers as a Markdown table, or as a bpftrace script
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  sdt-check docs markers.toml
  sdt-check docs markers.toml --check README.md
  sdt-check docs markers.toml --format bpftrace -o markers.bt")]
pub(super) struct Docs {
    /// The contract whose markers to list
    contract: PathBuf,
    #[command(flatten)]
    settings: SettingsArgs,
    /// What to print
    #[arg(long, value_enum, default_value = "markdown")]
    format: Format,
    /// Print no table, but exit with 1 unless this file holds it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["format", "output"])]
    check: Option<PathBuf>,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Markdown,
    Bpftrace,
}

impl Docs {
    pub(super) fn run(&self) -> Result<u8> {
        let checker = self.settings.checker(&self.contract);
        let (source, contract) = checker.load()?;
        checker.require_picks(&[&contract])?;
        let mut uses = FileUses::default();
        uses.writes_output(self.output.as_deref(), "the output")?;
        add_inputs(&source, &contract, &mut uses)?;
        for path in checker.named_files(&source, &contract)? {
            uses.reads(path, "a file under test")?;
        }
        let mut text = match self.format {
            Format::Markdown => markdown::table(&contract.markers),
            Format::Bpftrace => {
                let opened = checker.open(source, contract)?;
                opened.files.add_to(&mut uses)?;
                bpftrace::script(&opened.contract.markers, &opened.files)
            }
        };
        if let Some(path) = &self.check {
            let name = safe(&path.to_string_lossy()).into_owned();
            let difference = markdown::difference(&read_text(path, MAX_PAGE_MIB)?, &text);
            let Some(difference) = difference else { return Ok(0) };
            text = format!(
                "{name} does not hold the table that `sdt-check docs` prints:\n{difference}"
            );
        }
        let mut out = Output::create(self.output.as_deref())?;
        let written =
            out.write_all(text.as_bytes()).map_err(Error::from).and_then(|()| out.commit());
        // With `--check`, we get here only if the table is stale, so exit 1 even on a write error.
        if self.check.is_some() { Ok(1) } else { written.map(|()| 0) }
    }
}
