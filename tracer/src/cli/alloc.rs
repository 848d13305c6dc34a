//! `sdt-trace alloc`.

use super::chain::at_least_one;
use super::exit::Outcome;
use super::output::{self, OutputFlag, StackFormat as Format};
use super::source::Source;
use super::stack::UnwindFlags;
use super::values::{self, Alternatives};
use crate::analysis::alloc::{Alloc, Allocator};
use crate::capture::{Extras, StackScope};
use crate::error::Result;
use crate::render::alloc::{Rank, View};
use crate::symbols::Symbolizer;

/// Count the bytes allocated, freed, still held and held at the peak, by stack
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace alloc --srcline -- ./server
  sdt-trace alloc --sort allocated --format folded -o heap.folded -p 4242 --duration 10s
  sdt-trace alloc -e 'pool:take(id, size)' -e 'pool:give(id)' -k id -- ./server
  sdt-trace alloc -e 'fn:grab(size)' -e 'ret:grab(ptr)' -e 'fn:drop(ptr)' -- ./server")]
pub(super) struct Args {
    /// Twice: allocate, free. Three times: entry, return, free [default: the malloc family]
    #[arg(short, long = "event", value_name = "EVENT", value_parser = values::events)]
    events: Vec<Alternatives>,
    /// What names a block: argument names, @pid, @tid or @cpu
    #[arg(
        short,
        long,
        value_name = "FIELDS",
        value_delimiter = ',',
        default_value = "@pid,ptr",
        requires = "events"
    )]
    key: Vec<String>,
    /// The argument that gives a block's size in bytes
    #[arg(long, value_name = "ARG", default_value = "size", requires = "events")]
    size: String,
    /// Which bytes to rank the stacks by
    #[arg(long, value_enum, value_name = "BYTES", default_value_t)]
    sort: Rank,
    /// Show only the first N stacks [default: 10 in text, else all]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    top: Option<usize>,
    /// Give each frame its source line, and show inlined functions
    #[arg(long)]
    srcline: bool,
    #[command(flatten)]
    unwind: UnwindFlags,
    /// The most blocks that may be held; past it the oldest are counted as unknown
    #[arg(long, value_name = "N", value_parser = at_least_one, default_value_t = 1_000_000)]
    max_open: usize,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    source: Source,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let steps: Vec<_> = args.events.iter().map(|step| step.0.clone()).collect();
    let allocator = if steps.is_empty() {
        Allocator::malloc()?
    } else {
        Allocator::custom(&steps, &args.size, &args.key)?
    };
    let mut out = args.output.open_for(&args.source)?;
    let mut alloc = Alloc::new(allocator.clone(), args.max_open);
    let stack_scope = StackScope::Only(allocator.allocating_specs());
    let extras = Extras { stack_scope, ..args.unwind.extras(true) };
    let mut cx = args.source.run(&allocator.specs, extras, &mut alloc)?;
    let report = alloc.finish(&mut cx)?;
    cx.quality.drop_time_notes();
    let mut names = Symbolizer::new(args.srcline);
    let view = View::new(&cx, &mut names, &report, args.sort);
    names.explain(&mut cx.quality);
    let top = args.top.unwrap_or(if args.format == Format::Text { 10 } else { usize::MAX });
    match args.format {
        Format::Text => view.write_text(&mut out, top)?,
        Format::Csv => view.table(args.sort, top).write_csv(&mut out, true)?,
        Format::Folded => view.write_folded(&mut out, top)?,
        Format::Json => view.write_json(&mut out, cx.quality(), top)?,
    }
    output::finish_untimed(out, args.format == Format::Text, cx.quality())
}
