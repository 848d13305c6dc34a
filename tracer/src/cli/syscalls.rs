//! `sdt-trace syscalls`.

use std::io::Write;
use std::path::PathBuf;

use super::exit::Outcome;
use super::output::{self, OutputFlag, TableFormat};
use super::source::Source;
use super::values;
use crate::analysis::metric::Metric;
use crate::analysis::syscalls::Syscalls;
use crate::capture::Extras;
use crate::cli::destination::Output;
use crate::error::{Error, Result};
use crate::event::{Context, Event, Sink, What};
use crate::render::overhead::HitCosts;
use crate::render::report::Listed;
use crate::render::top_rows;
use crate::render::{heatmap, syscalls as render};
use crate::syscall::{Filter, Pattern, Step, Tracker};
use crate::units::Nanos;

/// Summarize system calls: counts, errors and exact percentiles
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace syscalls -- ./server
  sdt-trace syscalls --perins --than 10ms --duration 10s -p 4242
  sdt-trace syscalls --name read,fsync --heatmap io.svg -i sdt.trace")]
pub(super) struct Args {
    /// A row for each thread and call
    #[arg(long)]
    perins: bool,
    /// Sort the rows by this column, largest first [default: total, thread by thread]
    #[arg(long, value_enum, value_name = "COLUMN")]
    sort: Option<Metric>,
    /// Print and count each call that takes longer than this
    #[arg(long, value_name = "TIME", value_parser = values::nanos)]
    than: Option<Nanos>,
    /// Draw latency over time in this SVG file; with --name, a panel for each call
    #[arg(long, value_name = "FILE")]
    heatmap: Option<PathBuf>,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: TableFormat,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    names: NameFlags,
    #[command(flatten)]
    source: Source,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Filters")]
pub(super) struct NameFlags {
    /// Only these calls; a name may hold * and ?
    #[arg(long, value_name = "CALL", value_delimiter = ',', value_parser = Pattern::parse)]
    name: Vec<Pattern>,
    /// Not these calls
    #[arg(long, value_name = "CALL", value_delimiter = ',', value_parser = Pattern::parse)]
    exclude: Vec<Pattern>,
}

impl NameFlags {
    pub(super) fn filter(&self) -> Filter {
        Filter::new(self.name.clone(), self.exclude.clone())
    }
}

struct Summing {
    tracker: Tracker,
    printer: Printer,
}

struct Printer {
    syscalls: Syscalls,
    format: TableFormat,
    out: Output,
    outliers: Listed,
    has_printed: bool,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    if args.sort == Some(Metric::Than) && args.than.is_none() {
        return Err(
            Error::new("there is no `than` column to sort by").with_remedy("add --than TIME")
        );
    }
    let mut files = args.source.files()?;
    let picture = output::open_heatmap(args.heatmap.as_deref(), &mut files)?;
    let printer = Printer {
        syscalls: Syscalls::new(args.names.filter(), args.perins, args.than, picture.is_some()),
        format: args.format,
        out: args.output.open(&mut files)?,
        outliers: Listed::default(),
        has_printed: false,
    };
    let mut sink = Summing { tracker: Tracker::default(), printer };
    // Paths are needed only to print the calls that are slower than `--than`.
    let extras =
        Extras { skip_paths: args.than.is_none(), measures_costs: true, ..Extras::default() };
    let mut cx = args.source.run(&Tracker::specs()?, extras, &mut sink)?;
    sink.tracker.finish(&mut cx, |cx, step| sink.printer.step(cx, step))?;

    let Printer { mut syscalls, mut out, outliers, has_printed, .. } = sink.printer;
    if let Some((mut picture, (map, titles))) = picture.zip(syscalls.heatmap()) {
        heatmap::write(&mut picture, map, &titles, &cx.quality().remarks())?;
        picture.commit()?;
    }
    cx.quality.drop_stack_notes();
    if args.than.is_none() {
        cx.quality.drop_path_notes();
    }
    let costs = HitCosts::of_tracepoints(&cx);
    let costs = costs.as_ref();
    let rows = syscalls.rows(args.sort);
    let mut table = render::calls(&cx, &rows, args.perins, syscalls.thresholds, costs);
    table.emphasize(args.sort.unwrap_or(Metric::Total).name());
    match args.format {
        TableFormat::Text => {
            out.write_all(if has_printed { b"\n" } else { b"" })?;
            let width = args.source.width(&out);
            if width.is_some() {
                top_rows::keep_first(&mut table);
            }
            table.write_fitted(&mut out, width)?;
        }
        TableFormat::Csv => table.write_csv(&mut out, true)?,
        TableFormat::Json => {
            let outliers = args.than.map(|_| outliers);
            render::write_calls_json(&mut out, &mut cx.quality, &table, costs, outliers)?;
        }
    }
    output::finish(out, args.format == TableFormat::Text, cx.quality())
}

impl Printer {
    #[inline]
    fn step(&mut self, cx: &Context, step: Step<'_>) -> Result<()> {
        let Step::Ended(call, end) = step else { return Ok(()) };
        let Some(span) = self.syscalls.add(call, end) else { return Ok(()) };
        match self.format {
            TableFormat::Text => render::write_outlier(&mut self.out, cx, call, end, span)?,
            TableFormat::Json => self.outliers.push(1, || render::call_json(call, end)),
            TableFormat::Csv => {}
        }
        self.has_printed = true;
        Ok(self.out.end_line()?)
    }
}

impl Sink for Summing {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        if let What::Lost { until, .. } = event.what {
            self.printer.syscalls.lose(event.time, until);
        }
        self.tracker.event(cx, event, |step| self.printer.step(cx, step))
    }

    fn advance(&mut self, _cx: &Context, time: Nanos) -> Result<()> {
        self.tracker.advance(time);
        Ok(self.printer.out.flush()?)
    }
}
