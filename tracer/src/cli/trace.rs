//! `sdt-trace trace`.

use std::io::Write;

use super::exit::Outcome;
use super::output::{self, OutputFlag};
use super::source::Source;
use super::syscalls::NameFlags;
use super::values::{self, Alternatives};
use crate::capture::Extras;
use crate::cli::destination::Output;
use crate::error::Result;
use crate::event::{Context, Event, Sink, What};
use crate::render::json::write_json;
use crate::render::script::{self, HitJson};
use crate::render::syscalls::call_line;
use crate::render::trace::{Lines, Style};
use crate::render::{self, signal};
use crate::spec::Selector;
use crate::syscall::{Call, End, Filter, Step, Tracker};
use crate::units::Nanos;

/// Print system calls and signals one by one
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace trace -o calls.txt -- ./server
  sdt-trace trace -e 'libev:trigger_*' --name 'epoll_*,read,write' -p 4242
  sdt-trace trace --failure --name 'open*' --backend ptrace -- python3.11 script.py
  sdt-trace trace --than 10ms -i sdt.trace")]
pub(super) struct Args {
    /// An event to print among the calls
    #[arg(short, long = "event", value_name = "EVENT", value_parser = values::events)]
    events: Vec<Alternatives>,
    /// Give times as the source's clock does, not since the first event
    #[arg(short = 'T', long = "time")]
    absolute: bool,
    /// Leave out command names
    #[arg(long)]
    no_comm: bool,
    /// Show arguments that are zero too
    #[arg(long)]
    show_zeros: bool,
    /// The form of the calls
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    names: NameFlags,
    /// Leave out signals and deaths
    #[arg(long)]
    no_signals: bool,
    /// Only calls that fail
    #[arg(long)]
    failure: bool,
    /// Only calls that take longer than this
    #[arg(long, value_name = "TIME", value_parser = values::nanos)]
    than: Option<Nanos>,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Jsonl,
}

impl Args {
    /// Whether a filter needs a call's result or duration. If so, calls are printed as they end.
    fn judges_ends(&self) -> bool {
        self.failure || self.than.is_some()
    }

    fn accepts(&self, call: &Call, end: End) -> bool {
        let is_slow = |than| call.span(end).or(call.cut_off_after(end)).is_some_and(|it| it > than);
        (!self.failure || end.error().is_some()) && self.than.is_none_or(is_slow)
    }
}

struct Trace<'a> {
    tracker: Tracker,
    selector: Selector,
    printer: Printer<'a>,
    latest: Nanos,
}

struct Printer<'a> {
    args: &'a Args,
    filter: Filter,
    lines: Lines,
    out: Output,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let events = values::all_specs(&args.events);
    let specs = [events.clone(), Tracker::specs()?].concat();
    let style = Style { absolute: args.absolute, comm: !args.no_comm, zeros: args.show_zeros };
    let filter = args.names.filter();
    let lines = Lines::new(style);
    let out = args.output.open_for(&args.source)?;
    let mut trace = Trace {
        tracker: Tracker::default(),
        selector: Selector::new(events),
        printer: Printer { args, filter, lines, out },
        latest: Nanos(0),
    };
    let extras = Extras { signals: !args.no_signals, ..Extras::default() };
    let mut cx = args.source.run(&specs, extras, &mut trace)?;
    let Trace { mut tracker, mut selector, mut printer, latest } = trace;
    tracker.finish(&mut cx, |cx, step| printer.step(cx, step))?;
    selector.finish(&mut cx)?;
    cx.quality.drop_stack_notes();
    if args.format == Format::Jsonl {
        let mut gaps = cx.quality().gaps.iter();
        gaps.try_for_each(|why| script::gap_json(&mut printer.out, latest, why))?;
    }
    output::finish(printer.out, args.format == Format::Text, cx.quality())
}

impl Printer<'_> {
    #[inline]
    fn step(&mut self, cx: &Context, step: Step<'_>) -> Result<()> {
        let Self { args, filter, lines, out } = self;
        let (Step::Entered(call) | Step::Ended(call, _)) = step;
        match (step, args.format) {
            _ if !filter.accepts(call.number) => {}
            (Step::Entered(_), Format::Text) if !args.judges_ends() => {
                lines.entered(out, cx, call)?;
            }
            (Step::Entered(_), _) => {}
            (Step::Ended(_, end), _) if !args.accepts(call, end) => {}
            (Step::Ended(_, end), Format::Text) => {
                if args.judges_ends() && call.entered.is_some() {
                    lines.entered(out, cx, call)?;
                }
                lines.ended(out, cx, call, end)?;
            }
            (Step::Ended(_, end), Format::Jsonl) => write_json(out, &call_line(cx, call, end))?,
        }
        Ok(())
    }
}

impl Sink for Trace<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.latest = event.time;
        if matches!(event.what, What::Hit(_) | What::Lost { .. }) {
            self.printer.lines.see(event.time);
        }
        self.tracker.event(cx, event, |step| self.printer.step(cx, step))?;
        let Printer { args, lines, out, .. } = &mut self.printer;
        match (&event.what, args.format) {
            (&What::Hit(kind), format) => {
                let bindings = self.selector.bindings(cx, kind)?;
                match (bindings.iter().find(|binding| binding.accepts(event)), format) {
                    (None, _) => {}
                    (Some(binding), Format::Text) => {
                        lines.other(out, cx, event, &render::event::hit(binding, event))?
                    }
                    (Some(binding), Format::Jsonl) => {
                        write_json(out, &HitJson { cx, binding, hit: event, frames: &[] })?;
                    }
                }
            }
            (&What::Lost { count, .. }, Format::Text) => lines.lost(out, cx, event.time, count)?,
            (&What::Lost { count, until }, Format::Jsonl) => {
                write_json(out, &script::lost_json(event.time, count, until))?;
            }
            _ if args.no_signals => {}
            (what, Format::Text) => {
                if let Some(text) = signal::text(what) {
                    lines.other(out, cx, event, &text)?;
                }
            }
            (_, Format::Jsonl) => {
                if let Some(line) = signal::json(cx, event) {
                    write_json(out, &line)?;
                }
            }
        }
        Ok(out.end_line()?)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.selector.bind(cx)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        /// A call that runs this long is printed before it returns, so that a hang is visible.
        const PATIENCE: Nanos = Nanos(1_000_000_000);
        self.tracker.advance(time);
        let Printer { lines, out, .. } = &mut self.printer;
        if !out.is_file() && lines.held_since().is_some_and(|held| time.since(held) > PATIENCE) {
            lines.release(out, cx)?;
        }
        Ok(out.flush()?)
    }
}
