//! `sdt-trace locks`.

use super::exit::Outcome;
use super::output::{self, OutputFlag, StackFormat as Format};
use super::source::Source;
use super::stack::UnwindFlags;
use crate::analysis::locks::{By, Locks, Order};
use crate::analysis::stacks;
use crate::capture::{Extras, StackScope};
use crate::error::Result;
use crate::render::locks as render;
use crate::render::overhead::HitCosts;
use crate::syscall::Tracker;

/// Rank locks by how long threads waited for them
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace locks -- ./server
  sdt-trace locks --sort max --duration 10s -p 4242
  sdt-trace locks --format folded -o waits.folded -- ./server
  sdt-trace record --syscalls -- ./server && sdt-trace locks -i sdt.trace")]
pub(super) struct Args {
    /// Sort the rows by this column, largest first
    #[arg(long, value_enum, value_name = "COLUMN", default_value_t)]
    sort: Order,
    /// Split each lock's waits by call stack (@stack) or thread name (@comm)
    #[arg(long, value_enum, value_name = "WHAT", value_delimiter = ',')]
    by: Vec<By>,
    /// A row for each lock and call stack, as --by @stack gives
    #[arg(long)]
    stack: bool,
    /// As --stack, with source lines and inlined functions
    #[arg(long)]
    srcline: bool,
    #[command(flatten)]
    unwind: UnwindFlags,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    source: Source,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let mut by = args.by.clone();
    if args.stack || args.srcline || args.format == Format::Folded {
        by.push(By::Stack);
    }
    let takes_stacks = by.contains(&By::Stack);
    args.unwind.check(takes_stacks)?;
    let mut out = args.output.open_for(&args.source)?;
    let width = args.source.width(&out);
    let mut locks = Locks::new(&by, args.srcline);
    let stack_scope = StackScope::FutexCalls;
    let extras = Extras {
        skip_paths: true,
        measures_costs: true,
        stack_scope,
        ..args.unwind.extras(takes_stacks)
    };
    let mut cx = args.source.run(&Tracker::specs()?, extras, &mut locks)?;
    let report = locks.finish(&mut cx, args.sort)?;
    if takes_stacks && !args.source.is_live() && !report.rows.is_empty() {
        let mut all = report.rows.iter().flat_map(|row| &row.stack);
        stacks::note_missing(&mut cx, all.any(|stack| !stack.frames.is_empty()));
    }
    let costs = HitCosts::of_tracepoints(&cx);
    let costs = costs.as_ref();
    match args.format {
        Format::Text => render::write_text(&mut out, width, costs, &report)?,
        Format::Csv => render::table(&report, costs).write_csv(&mut out, true)?,
        Format::Json => render::write_json(&mut out, cx.quality(), costs, &report)?,
        Format::Folded => render::write_folded(&mut out, &report)?,
    }
    output::finish(out, args.format == Format::Text, cx.quality())
}
