//! `sdt-trace script`.

use std::io::Write;

use super::exit::Outcome;
use super::output::{self, OutputFlag};
use super::source::Source;
use super::stack::UnwindFlags;
use super::values::{self, Alternatives};
use crate::analysis::stacks::{self, Stack};
use crate::cli::destination::Output;
use crate::error::{Error, Result};
use crate::event::{Context, Event, KindId, Sink, What};
use crate::render::folded::Folded;
use crate::render::json::write_json;
use crate::render::script::{self, HitJson};
use crate::render::stack;
use crate::render::timeline::Timeline;
use crate::spec::Selector;
use crate::symbols::{Place, Symbolizer};
use crate::units::Nanos;

/// Print events one by one
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace script -e 'libev:trigger_*' -- ./server
  sdt-trace script -e 'postgresql:query__start(query: str)' -p 4242
  sdt-trace script --format jsonl -i sdt.trace
  sdt-trace script --format chrome -o timeline.json -i sdt.trace
  sdt-trace script --format folded -e libstdcxx:throw -o throws.folded -- ./server")]
pub(super) struct Args {
    /// An event to print [default: every marker, or all that a file holds]
    #[arg(short, long = "event", value_name = "EVENT", value_parser = values::events)]
    events: Vec<Alternatives>,
    /// Take and print the user call stack of each hit
    #[arg(long)]
    stack: bool,
    /// As --stack, with source lines and inlined functions
    #[arg(long)]
    srcline: bool,
    #[command(flatten)]
    unwind: UnwindFlags,
    /// The form of the events
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A line for each event
    #[default]
    Text,
    /// JSON Lines
    Jsonl,
    /// A timeline for Perfetto
    Chrome,
    /// Hits counted by stack, for flame-graph tools
    Folded,
}

/// The output format, with any state that it keeps until the end of the run.
enum Form {
    Text,
    Jsonl,
    Chrome(Box<Timeline>),
    Folded(Folded),
}

struct Printer {
    selector: Selector,
    form: Form,
    names: Option<Symbolizer>,
    any_stack: bool,
    out: Output,
    latest: Nanos,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let (specs, selector) = values::named_or_all(&args.events);
    let stack = args.stack || args.srcline || args.format == Format::Folded;
    args.unwind.check(stack)?;
    let form = match args.format {
        Format::Text => Form::Text,
        Format::Jsonl => Form::Jsonl,
        Format::Chrome if stack => {
            return Err(Error::new("a timeline has no place for stacks")
                .with_remedy("leave out --stack and --srcline, or use another format"));
        }
        Format::Chrome => Form::Chrome(Box::default()),
        Format::Folded => Form::Folded(Folded::default()),
    };
    let names = stack.then(|| Symbolizer::new(args.srcline));
    let out = args.output.open_for(&args.source)?;
    let mut printer = Printer { selector, form, names, any_stack: false, out, latest: Nanos(0) };
    let mut cx = args.source.run(&specs, args.unwind.extras(stack), &mut printer)?;
    let Printer { mut selector, form, names, any_stack, mut out, latest } = printer;
    selector.finish(&mut cx)?;
    match names {
        Some(names) => names.explain(&mut cx.quality),
        None => cx.quality.drop_stack_notes(),
    }
    if stack && !args.source.is_live() {
        stacks::note_missing(&mut cx, any_stack);
    }
    match form {
        Form::Text => {}
        Form::Jsonl => {
            cx.quality().gaps.iter().try_for_each(|why| script::gap_json(&mut out, latest, why))?;
            if cx.quality().has_interleaving() {
                write_json(&mut out, &script::interleaved_json(latest))?;
            }
        }
        Form::Chrome(timeline) => {
            cx.quality.require_nesting();
            timeline.chrome.finish(&mut out, &cx)?;
        }
        Form::Folded(folded) => folded.write(&mut out)?,
    }
    output::finish(out, args.format == Format::Text, cx.quality())
}

impl Printer {
    fn hit(&mut self, cx: &Context, kind: KindId, hit: &Event) -> Result<()> {
        let bindings = self.selector.bindings(cx, kind)?;
        let Some(binding) = bindings.iter().find(|binding| binding.accepts(hit)) else {
            return Ok(());
        };
        let stack = self.names.as_mut().map(|names| Stack {
            frames: names.stack(cx, Place::stack(cx, hit)),
            cut: hit.stack_cut,
        });
        let stack = stack.unwrap_or_default();
        let frames = &stack.frames;
        let out = &mut self.out;
        self.any_stack |= !frames.is_empty();
        match &mut self.form {
            Form::Text => {
                writeln!(out, "{}", script::hit_line(cx, binding, hit))?;
                stack::write_text(out, &stack)?;
            }
            Form::Jsonl => write_json(out, &HitJson { cx, binding, hit, frames })?,
            Form::Chrome(timeline) => timeline.hit(out, cx, binding, hit)?,
            Form::Folded(folded) => {
                folded.add(stack::labels(&stack).rev().chain([binding.label.clone()]), 1);
            }
        }
        Ok(())
    }
}

impl Sink for Printer {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.latest = event.time;
        let out = &mut self.out;
        match (&event.what, &mut self.form) {
            (&What::Hit(kind), _) => self.hit(cx, kind, event)?,
            (&What::Lost { count, .. }, Form::Text) => script::lost_text(out, event.time, count)?,
            (&What::Lost { count, until }, Form::Jsonl) => {
                write_json(out, &script::lost_json(event.time, count, until))?;
            }
            (_, Form::Chrome(timeline)) => timeline.other(out, event)?,
            _ => {}
        }
        Ok(self.out.end_line()?)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.selector.bind(cx)
    }

    fn advance(&mut self, _cx: &Context, _time: Nanos) -> Result<()> {
        Ok(self.out.flush()?)
    }
}
