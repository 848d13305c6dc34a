//! `sdt-trace calls`.

use std::cell::RefCell;
use std::io::{self, Write};

use wildmatch::WildMatch;

use super::chain::at_least_one;
use super::exit::Outcome;
use super::output::{self, OutputFlag};
use super::source::Source;
use super::values::{self, Alternatives};
use crate::analysis::calls::{Calls, Filter, Nesting, Origin, Span, Watcher};
use crate::capture::{Extras, Instrument};
use crate::cli::destination::Output;
use crate::error::{Error, Result};
use crate::event::{Context, Event, Sink, What};
use crate::pairing::DEFAULT_MAX_OPEN;
use crate::render::calls as render;
use crate::render::chrome::Chrome;
use crate::render::overhead::HitCosts;
use crate::render::top_rows;

/// Show who called whom, how often and for how long
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cc -finstrument-functions app.c -o app && sdt-trace calls --instrument fast -- ./app
  sdt-trace calls --flat --only 'parse_*' --depth 3 -i sdt.trace
  sdt-trace calls --format chrome -o timeline.json -i sdt.trace
  sdt-trace calls -e 'fn:json_*' -e 'ret:json_*' -- ./app
  sdt-trace calls -e 'app:begin(name: str)' -e app:end --by name -p 4242")]
pub(super) struct Args {
    /// Take the calls of a command that was built with -finstrument-functions
    #[arg(long, value_enum, value_name = "MODE", conflicts_with_all = ["input", "pid", "key", "by"])]
    instrument: Option<Instrument>,
    /// A start, then its end, for each sort of call; with --instrument, a hit to show in the tree
    #[arg(short, long = "event", value_name = "EVENT", value_parser = values::events)]
    events: Vec<Alternatives>,
    /// What the starts and ends of one stack share: argument names, @tid, @pid or @cpu
    #[arg(
        short,
        long,
        value_name = "FIELDS",
        value_delimiter = ',',
        default_value = "@tid",
        requires = "events"
    )]
    key: Vec<String>,
    /// Name each call by this argument of its start
    #[arg(long, value_name = "ARG", requires = "events")]
    by: Option<String>,
    /// Put ? for the numbers and quoted literals in the text values of --by
    #[arg(long, requires = "by")]
    normalize: bool,
    /// Only the table of functions, by self time
    #[arg(long)]
    flat: bool,
    /// Only this many levels; deeper calls count as self time
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    depth: Option<usize>,
    /// Only these functions and what they call; * and ? are wildcards
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Hide these functions and what they call; their time counts as the caller's self time
    #[arg(long, value_name = "NAME")]
    hide: Vec<String>,
    /// The most calls that may be open; past it the oldest are dropped, and counted
    #[arg(long, value_name = "N", value_parser = at_least_one, default_value_t = DEFAULT_MAX_OPEN)]
    max_open: usize,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The tree, then the table of functions
    #[default]
    Text,
    /// Both, as one object
    Json,
    /// The call tree, or the table of functions with --flat
    Csv,
    /// Stacks with their self time in nanoseconds, for flame-graph tools
    Folded,
    /// Each call on a timeline, for Perfetto
    Chrome,
}

impl Args {
    fn calls<'w>(&self, watcher: Watcher<'w>) -> Result<Calls<'w>> {
        let origin = match (self.instrument, &self.events[..]) {
            (None, []) if self.source.is_live() => {
                return Err(Error::new("nothing says what a call is").with_remedy(
                    "give `--instrument fast` for a program built with -finstrument-functions, \
                     or `-e START -e END`",
                ));
            }
            (Some(_), events) | (None, events @ []) => Origin::Hooks(values::all_specs(events)),
            (None, events) => Origin::Nested(Nesting {
                steps: events.iter().map(|step| step.0.clone()).collect(),
                key: self.key.clone(),
                by: self.by.clone(),
                normalize: self.normalize,
            }),
        };
        let globs = |names: &[String]| names.iter().map(|name| WildMatch::new(name)).collect();
        let filter = Filter { depth: self.depth, only: globs(&self.only), hide: globs(&self.hide) };
        Calls::new(origin, filter, self.max_open, watcher)
    }

    fn feed(&self, sink: &mut dyn Sink) -> Result<Context> {
        let specs = values::all_specs(&self.events);
        let measures_costs = self.instrument.is_none();
        let extras = Extras { instrument: self.instrument, measures_costs, ..Extras::default() };
        self.source.run(&specs, extras, sink)
    }
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let mut out = args.output.open_for(&args.source)?;
    if args.format == Format::Chrome {
        let cx = timeline(args, &mut out)?;
        return output::finish(out, false, cx.quality());
    }
    let mut calls = args.calls(None)?;
    let mut cx = args.feed(&mut calls)?;
    let tree = &mut calls.finish(&mut cx)?;
    cx.quality.drop_path_notes();
    cx.quality.drop_stack_notes();
    let width = args.source.width(&out);
    // The cost of `--instrument`'s hooks is not measured, so show no overhead for them.
    let has_hooks = args.instrument.is_some() || args.events.is_empty();
    let costs = if has_hooks { None } else { HitCosts::of(&cx, |_| true) };
    let costs = costs.as_ref();
    match args.format {
        Format::Json => render::write_json(&mut out, cx.quality(), costs, tree, args.flat)?,
        Format::Csv if args.flat => render::flat(tree, costs).write_csv(&mut out, true)?,
        Format::Csv => render::tree(tree, costs).write_csv(&mut out, true)?,
        Format::Folded => render::folded(tree).write(&mut out)?,
        _ => {
            if !args.flat {
                let mut table = render::tree(tree, costs);
                if width.is_some() {
                    top_rows::keep_longest_calls(&mut table, tree);
                }
                table.write_fitted(&mut out, width)?;
                writeln!(out)?;
            }
            let mut table = render::flat(tree, costs);
            if width.is_some() {
                top_rows::keep_first(&mut table);
            }
            table.write_fitted(&mut out, width)?;
        }
    }
    output::finish(out, args.format == Format::Text, cx.quality())
}

/// A timeline that is written as calls end, so that finished calls need not be kept.
struct Timeline<'a> {
    chrome: Chrome,
    out: &'a mut Output,
    written: io::Result<()>,
}

/// A sink that feeds the analysis and marks losses on the timeline. It returns any write error.
struct Watched<'a, 'w>(Calls<'w>, &'w RefCell<Timeline<'a>>);

impl Sink for Watched<'_, '_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.0.event(cx, event)?;
        let Timeline { chrome, out, written } = &mut *self.1.borrow_mut();
        if let What::Lost { count, .. } = event.what {
            chrome.lost(out, event.time, count)?;
        }
        Ok(std::mem::replace(written, Ok(()))?)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.0.ready(cx)
    }
}

fn timeline(args: &Args, out: &mut Output) -> Result<Context> {
    let timeline = RefCell::new(Timeline { chrome: Chrome::default(), out, written: Ok(()) });
    let mut watcher = |span: Span<'_>| {
        let Timeline { chrome, out, written } = &mut *timeline.borrow_mut();
        if written.is_ok() {
            *written = render::span(chrome, out, &span);
        }
    };
    let mut watched = Watched(args.calls(Some(&mut watcher))?, &timeline);
    let mut cx = args.feed(&mut watched)?;
    watched.0.finish(&mut cx)?;
    let Timeline { chrome, out, written } = timeline.into_inner();
    written.and_then(|()| chrome.finish(out, &cx))?;
    Ok(cx)
}
