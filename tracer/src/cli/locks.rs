//! `sdt-trace locks`.

use super::exit::Outcome;
use super::output::{self, OutputFlag, TableFormat};
use super::source::Source;
use crate::analysis::locks::{Locks, Order};
use crate::error::Result;
use crate::render::syscalls as render;
use crate::syscall::Tracker;

/// Rank locks by how long threads waited for them
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace locks -- ./server
  sdt-trace locks --sort max --duration 10s -p 4242
  sdt-trace record --syscalls -- ./server && sdt-trace locks -i sdt.trace")]
pub(super) struct Args {
    /// Sort the rows by this column, largest first
    #[arg(long, value_enum, value_name = "COLUMN", default_value_t)]
    sort: Order,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: TableFormat,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    source: Source,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let mut out = args.output.open_for(&args.source)?;
    let mut locks = Locks::default();
    let mut cx = args.source.run_with(&Tracker::specs()?, |it| it.skip_paths(), &mut locks)?;
    let report = locks.finish(&mut cx, args.sort)?;
    match args.format {
        TableFormat::Text => render::write_locks_text(&mut out, &report)?,
        TableFormat::Csv => render::locks(&report.rows).write_csv(&mut out, true)?,
        TableFormat::Json => render::write_locks_json(&mut out, cx.quality(), &report)?,
    }
    output::finish(out, args.format == TableFormat::Text, cx.quality())
}
