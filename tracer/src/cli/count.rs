//! `sdt-trace count`.

use std::io::Write;

use super::chain::at_least_one;
use super::exit::Outcome;
use super::output::{self, OutputFlag, StackFormat as Format};
use super::source::Source;
use super::stack::UnwindFlags;
use super::values::{self, Alternatives};
use crate::analysis::count::{Count, Options};
use crate::analysis::grouping::BY_STACK;
use crate::analysis::stacks;
use crate::cli::destination::Output;
use crate::error::{Error, Result};
use crate::event::{Context, Event, Sink};
use crate::render::count::View;
use crate::render::period;
use crate::units::Nanos;

/// Count hits: rates, top values, and sums and histograms of an argument
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace count -e 'postgresql:*' --interval 1s -p 4242
  sdt-trace count -e 'postgresql:query__start(query: str)' --by query --normalize -p 4242
  sdt-trace count -e 'fn:malloc(size)' --sum size --hist size -- ./server
  sdt-trace count -e libstdcxx:throw --by @stack -- ./server")]
pub(super) struct Args {
    /// An event to count [default: every marker, or all that a file holds]
    #[arg(short, long = "event", value_name = "EVENT", value_parser = values::events)]
    events: Vec<Alternatives>,
    /// A row for each value of these: argument names, @pid, @tid, @cpu, @comm or @stack
    #[arg(long, value_name = "ARG", value_delimiter = ',')]
    by: Vec<String>,
    /// Put ? for the numbers and quoted literals in the text values of --by
    #[arg(long, requires = "by")]
    normalize: bool,
    /// Add up this argument
    #[arg(long, value_name = "ARG")]
    sum: Option<String>,
    /// Draw a histogram of this argument for each row
    #[arg(long, value_name = "ARG")]
    hist: Option<String>,
    /// Print a table for each period of this length too
    #[arg(long, value_name = "TIME", value_parser = values::nanos)]
    interval: Option<Nanos>,
    /// Show only the N rows with the most hits
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    top: Option<usize>,
    /// The most values that get rows of their own; the rest share one
    #[arg(long, value_name = "N", value_parser = at_least_one, default_value_t = 50_000)]
    max_rows: usize,
    /// A row for each call stack, as --by @stack gives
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

impl Args {
    fn options(&self) -> Result<Options> {
        let by =
            values::by_names(&self.by, self.stack || self.srcline || self.format == Format::Folded);
        let refuse = |cause: &str, remedy: &str| Err(Error::new(cause).with_remedy(remedy));
        values::check_rows(by.len(), self.interval)?;
        if self.format == Format::Csv && self.hist.is_some() {
            return refuse("CSV has no place for --hist", "use text or JSON");
        }
        if self.format == Format::Folded
            && (self.hist.is_some() || self.sum.is_some() || self.interval.is_some())
        {
            let cause = "folded stacks have no place for --sum, --hist or --interval";
            return refuse(cause, "use text or JSON");
        }
        Ok(Options {
            by,
            normalize: self.normalize,
            sum: self.sum.clone(),
            hist: self.hist.clone(),
            interval: self.interval,
            max_rows: self.max_rows,
            srcline: self.srcline,
        })
    }
}

struct Printer {
    count: Count,
    view: View,
    format: Format,
    out: Output,
    width: Option<usize>,
    has_printed: bool,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let options = args.options()?;
    let takes_stacks = options.by.iter().any(|name| name == BY_STACK);
    args.unwind.check(takes_stacks)?;
    let (specs, selector) = values::named_or_all(&args.events);
    let out = args.output.open_for(&args.source)?;
    let width = args.source.width(&out);
    let is_terminal = width.is_some() && args.format == Format::Text;
    let mut printer = Printer {
        count: Count::new(selector, &options),
        view: View::new(&options, args.top, is_terminal),
        format: args.format,
        width,
        out,
        has_printed: false,
    };
    let mut cx = args.source.run(&specs, args.unwind.extras(takes_stacks), &mut printer)?;
    let report = printer.count.finish(&mut cx)?;
    if takes_stacks && !args.source.is_live() {
        stacks::note_missing(&mut cx, printer.count.has_stacks());
    }
    cx.quality.drop_path_notes();
    printer.drain(&cx)?;
    let Printer { view, mut out, width, .. } = printer;
    match args.format {
        Format::Text => {
            if args.interval.is_some() {
                writeln!(out, "--- whole run")?;
            }
            view.write_text(&mut out, width, &cx, &report)?;
        }
        Format::Json => view.write_json(&mut out, &cx, &report, None)?,
        // With `--interval`, omit the totals, or summing a column would count each hit twice.
        Format::Csv if args.interval.is_some() => {}
        Format::Csv => view.table(&cx, &report, None).write_csv(&mut out, true)?,
        Format::Folded => view.write_folded(&mut out, &report)?,
    }
    output::finish(out, args.format == Format::Text, cx.quality())
}

impl Printer {
    fn drain(&mut self, cx: &Context) -> Result<()> {
        while let Some((period, report)) = self.count.next_period() {
            let out = &mut self.out;
            match self.format {
                Format::Json => self.view.write_json(out, cx, &report, Some(&period))?,
                Format::Csv => {
                    let table = self.view.table(cx, &report, Some(&period));
                    table.write_csv(out, !self.has_printed)?;
                }
                Format::Text | Format::Folded => {
                    period::write_heading(out, &period)?;
                    self.view.write_text(out, self.width, cx, &report)?;
                }
            }
            self.has_printed = true;
            out.end_line()?;
        }
        Ok(())
    }
}

impl Sink for Printer {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.count.event(cx, event)?;
        self.drain(cx)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.count.ready(cx)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        self.count.advance(time);
        self.drain(cx)?;
        Ok(self.out.flush()?)
    }
}
