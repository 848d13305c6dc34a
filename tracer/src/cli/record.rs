//! `sdt-trace record`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::exit::{self, Outcome};
use super::output;
use super::saving::{self, Saving};
use super::source::Source;
use super::stack::UnwindFlags;
use super::values::{self, Alternatives};
use crate::analysis::alloc::Allocator;
use crate::analysis::states;
use crate::capture::{Extras, Instrument, StackScope};
use crate::error::{Error, Result};
use crate::event::{Context, Event, Sink};
use crate::spec::{Selector, Spec};
use crate::syscall::Tracker;
use crate::text;

/// Write events to a recording, to be analysed later with -i
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace record -e 'libev:*' -- ./server
  sdt-trace record -e 'postgresql:query__*(query: str)' -p 4242 --duration 10s
  sdt-trace record --instrument fast -- ./instrumented
  sdt-trace record -i perf.data -o converted.trace")]
pub(super) struct Args {
    /// An event to record [default: every marker]
    #[arg(short, long = "event", value_name = "EVENT", value_parser = values::events, conflicts_with = "input")]
    events: Vec<Alternatives>,
    /// Record system calls, for `trace`, `syscalls` and `locks`
    #[arg(long, conflicts_with = "input")]
    syscalls: bool,
    /// Record the malloc family with stacks, for `alloc`
    #[arg(long, conflicts_with = "input")]
    alloc: bool,
    /// Record the user call stack of each hit
    #[arg(long, conflicts_with = "input")]
    stack: bool,
    #[command(flatten)]
    unwind: UnwindFlags,
    /// Record context switches, for `delay --states`
    #[arg(long, conflicts_with = "input")]
    states: bool,
    /// Record the calls of a command built with -finstrument-functions, and no marker unless named
    #[arg(long, value_enum, value_name = "MODE", conflicts_with_all = ["input", "pid"])]
    instrument: Option<Instrument>,
    /// The recording; an older one is kept as FILE.old, and - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "sdt.trace")]
    output: PathBuf,
    #[command(flatten)]
    source: Source,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let mut specs = values::all_specs(&args.events);
    if args.syscalls {
        specs.extend(Tracker::specs()?);
    }
    if args.alloc {
        specs.extend(Allocator::malloc()?.specs);
    }
    if specs.is_empty() && args.instrument.is_none() {
        specs.push(Spec::every_marker());
    }
    if args.output == Path::new("-") && io::stdout().is_terminal() {
        return Err(Error::new("a recording is binary, and standard output is a terminal")
            .with_remedy("pipe it, or name a file"));
    }
    saving::add_files(&mut args.source.files()?, &args.output, "the recording")?;
    let takes_stacks = args.stack || args.alloc;
    args.unwind.check(takes_stacks)?;
    let selector = Selector::new(if args.source.is_live() { specs.clone() } else { Vec::new() });
    let mut counter = Counter { selector, needs_switches: args.states, hits: 0 };
    let mut sink = Saving::new(&args.output, args.source.provenance(), &mut counter);
    let extras = Extras {
        instrument: args.instrument,
        switches: args.states,
        needs_switches: args.states,
        signals: args.syscalls,
        measures_costs: true,
        stack_scope: if args.alloc && !args.stack {
            StackScope::Only(Allocator::malloc()?.allocating_specs())
        } else {
            StackScope::All
        },
        ..args.unwind.extras(takes_stacks)
    };
    let cx = args.source.run(&specs, extras, &mut sink)?;
    sink.finish(&cx)?;
    let hits = text::count(counter.hits, "event");
    let path = args.output.to_string_lossy();
    exit::warn(format_args!("sdt-trace: wrote {hits} to {}", text::safe(&path)));
    // `record` prints no system call paths, so leave the notes about them to later reports.
    let mut quality = cx.quality;
    quality.drop_path_notes();
    Ok(output::conclude(&quality))
}

struct Counter {
    /// Checks the arguments that the user named, before the target runs.
    selector: Selector,
    needs_switches: bool,
    hits: u64,
}

impl Sink for Counter {
    fn event(&mut self, _cx: &Context, event: &Event) -> Result<()> {
        self.hits += u64::from(event.kind().is_some());
        Ok(())
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        if self.needs_switches {
            states::require_switches(cx.quality(), true)?;
        }
        self.selector.bind(cx)
    }
}
