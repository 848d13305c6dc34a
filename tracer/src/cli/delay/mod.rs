//! `sdt-trace delay`.

mod args;
mod baseline;
mod printer;
mod saved;

use std::io::Write;

pub(super) use args::Args;

use super::exit::{self, Outcome};
use super::output;
use crate::analysis::delay::Options;
use crate::analysis::gate::{Judgement, Run, Verdict};
use crate::analysis::stacks;
use crate::capture::{Extras, StackScope};
use crate::error::Result;
use crate::event::Context;
use crate::render::compare::RowPair;
use crate::render::delay::Comparison;
use crate::render::heatmap;
use crate::syscall::Tracker;
use args::Format;
use printer::Printer;

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let options = args.options()?;
    let steps = &options.steps;
    let mut files = args.source.files()?;
    if let Some(path) = &args.baseline {
        files.reads(path, "the baseline")?;
    }
    let picture = output::open_heatmap(args.heatmap.as_deref(), &mut files)?;
    let mut printer = Printer::new(args, &options, args.output.open(&mut files)?);
    let baseline =
        args.baseline.as_deref().map(|path| baseline::read(path, &options)).transpose()?;
    let is_judged = baseline.is_some() || !args.fail_if.is_empty();
    if let Some(path) = args.source.clipped_input() {
        saved::refuse_time_range(path)?;
    }
    let saved = match args.source.whole_input() {
        Some(path) if is_judged => saved::read_input(path, &options)?,
        _ => None,
    };
    let (mut cx, mut report) = match saved {
        Some(run) => run,
        None => {
            let mut cx = feed(args, &options, &mut printer)?;
            let report = printer.delay.finish(&mut cx)?;
            (cx, report)
        }
    };
    printer.check_states(&cx)?;
    if args.takes_stacks() && !args.source.is_live() {
        stacks::note_missing(&mut cx, report.stacks.is_some());
    }
    let links: Vec<String> = (0..steps.links()).map(|at| steps.names(at).join(" => ")).collect();
    if let Some((mut picture, map)) = picture.zip(printer.delay.heatmap()) {
        heatmap::write(&mut picture, map, &links, &cx.quality().remarks())?;
        picture.commit()?;
    }
    printer.drain(&cx)?;
    printer.pick_top_rows(&mut report);

    let rows = if is_judged { printer.style.metrics(&cx, &report) } else { Vec::new() };
    let matches = baseline.as_ref().map(|(it, _)| it.matches(&rows, &mut cx.quality));
    let run =
        Run { rows: &rows, quality: cx.quality(), failure: printer.delay.failure(cx.quality()) };
    let judgements = args.fail_if.iter().map(|rule| rule.judge(&run, matches.as_ref())).collect();
    let mut comparison = Comparison { pairs: Vec::new(), judgements };
    if let Some(((baseline, json), matches)) = baseline.as_ref().zip(matches) {
        for (new, old) in rows.iter().zip(matches.old_rows) {
            let pair = |at: usize| RowPair { new, old: &baseline.rows[at], old_json: &json[at] };
            comparison.pairs.push(old.map(pair));
        }
    }
    let verdicts = printer.whole(&mut cx, &report, &comparison, &links)?;
    let is_text = args.format == Format::Text;
    if is_text && printer.out.is_file() {
        verdicts.iter().try_for_each(|line| writeln!(printer.out, "{line}"))?;
    }
    let of_rules = match comparison.judgements.iter().map(Judgement::verdict).max() {
        Some(Verdict::Tripped) => Outcome::Tripped,
        Some(Verdict::Undecided(_)) => Outcome::Incomplete,
        _ => Outcome::Complete,
    };
    let outcome = output::finish(printer.out, is_text, cx.quality())?;
    for line in verdicts {
        exit::warn(format_args!("sdt-trace: {line}"));
    }
    Ok(outcome.max(of_rules))
}

fn feed(args: &Args, options: &Options, printer: &mut Printer<'_>) -> Result<Context> {
    let shows_syscalls = options.window.as_ref().is_some_and(|window| window.syscalls);
    let mut specs = [options.steps.steps.concat(), options.context.clone()].concat();
    if shows_syscalls || options.breakdown {
        specs.extend(Tracker::specs()?);
    }
    if let Some(warning) = options.steps.scheduler_warning()
        && args.source.is_live()
    {
        exit::warn(format_args!("sdt-trace: warning: {warning}"));
    }
    let extras = Extras {
        // Trace signals so that `--fail-if` sees a crash even behind a wrapper script or with `-p`.
        signals: !args.fail_if.is_empty(),
        switches: args.states || args.breakdown,
        needs_switches: args.states,
        skip_paths: !shows_syscalls,
        measures_costs: true,
        stack_scope: StackScope::Only(options.steps.starts()),
        ..args.unwind.extras(args.takes_stacks())
    };
    args.source.run(&specs, extras, printer)
}
