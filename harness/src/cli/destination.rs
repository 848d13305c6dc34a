//! Where a report goes, and in which form.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use sdt_tracer::internal::{FileUses, Output};
use sdt_tracer::{Error, ErrorKind, Result};

use crate::report::{self, Report};

#[derive(Debug, Args)]
pub(super) struct Destination {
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
    /// Runs `work`, writes its reports, and returns the exit status. `uses` lists the files that
    /// `work` reads and writes, which the report must not overwrite.
    pub(super) fn report(
        &self,
        mut uses: FileUses,
        work: impl FnOnce() -> Result<Vec<Report>>,
    ) -> Result<u8> {
        uses.writes_output(self.output.as_deref(), "the report")?;
        let mut out = Output::create(self.output.as_deref())?;
        let reports = work()?;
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
            // Ignore EPIPE, as from `| head`, so that the exit status still gives the verdict.
            Err(error) if error.kind() != ErrorKind::ClosedPipe => Err(error),
            _ => Ok(report::conclusion(report::overall(&reports)).0),
        }
    }
}
