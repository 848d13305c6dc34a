//! `sdt-trace bench`.

mod args;
mod progress;
mod runner;
mod transcript;
mod warmup;
mod words;

use std::ffi::OsString;
use std::io::Write;
use std::time::Instant;

pub(super) use args::Args;

use super::exit::{self, Outcome};
use super::{command_files, output, source};
use crate::analysis::bench::{Rounds, Schedule, judge};
use crate::analysis::delay::Options;
use crate::analysis::gate::Verdict;
use crate::error::{ErrorKind, Result};
use crate::event::{Provenance, Quality};
use crate::files::FileUses;
use crate::render::bench::{self, View};
use crate::render::html;
use crate::render::overhead::HitCosts;
use crate::text::count;
use args::Format;
use progress::Progress;
use runner::Runner;

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let options = args.options()?;
    let mut out = args.output.open(&mut files(args)?)?;
    let words = Vec::from_iter(std::env::args_os());
    let provenance = Provenance::here_and_now(source::command_line(&words));
    let schedule = Schedule::new(args.runs, &args.fail_if);
    let (rounds, quality, costs) = measure(args, &options, &schedule)?;
    let estimator = &schedule.estimator(&rounds);
    let commands = args.commands.iter().enumerate().map(|(at, it)| (args.name(at), &*it.text));
    let view = View {
        commands: &bench::name_commands(commands.collect()),
        estimator,
        judgements: &Vec::from_iter(args.fail_if.iter().map(|rule| judge(rule, estimator))),
        quality: &quality,
        hit_costs: costs.as_ref(),
    };
    let verdicts = view.verdicts();
    let width = out.terminal_width();
    let mut write = || -> Result<()> {
        match args.format {
            Format::Text => bench::text::write(&mut out, &view, width)?,
            Format::Json => bench::json::write(&mut out, &view)?,
            Format::Markdown => bench::markdown::write(&mut out, &view)?,
            Format::Html => html::bench::write(&mut out, &view, &provenance)?,
            Format::Benchstat => bench::benchstat::write(&mut out, &view)?,
        }
        if args.format == Format::Text && out.is_file() {
            verdicts.iter().try_for_each(|(_, line)| writeln!(out, "{line}"))?;
        }
        Ok(())
    };
    let written = write().and_then(|()| output::finish(out, args.format == Format::Text, &quality));
    // A closed pipe, as after `| head`, must not turn a failed rule into status 0.
    if let Err(error) = written
        && error.kind() != ErrorKind::ClosedPipe
    {
        return Err(error);
    }
    for (_, line) in &verdicts {
        exit::warn(format_args!("sdt-trace: {line}"));
    }
    Ok(match verdicts.iter().map(|(verdict, _)| verdict).max() {
        Some(Verdict::Tripped) => Outcome::Tripped,
        Some(Verdict::Undecided(_)) => Outcome::Incomplete,
        Some(Verdict::Passed) | None => Outcome::Complete,
    })
}

/// The files that the benchmark uses, which the report must not overwrite.
fn files(args: &Args) -> Result<FileUses> {
    let mut files = FileUses::default();
    for path in &args.files {
        files.reads(path, "searched for markers")?;
    }
    for line in args.commands.iter().chain(&args.prepare) {
        command_files::add(&mut files, &Vec::from_iter(line.words.iter().map(OsString::from)))?;
    }
    Ok(files)
}

/// Runs all rounds. Returns their statistics, their combined warnings, and the cost of a probe hit.
fn measure(
    args: &Args,
    options: &Options,
    schedule: &Schedule<'_>,
) -> Result<(Rounds, Quality, Option<HitCosts>)> {
    let began = Instant::now();
    let mut runner = Runner::new(args, options)?;
    let progress = Progress::new(!args.show_output);
    if let Some(warning) = options.steps.scheduler_warning() {
        progress::warn(warning);
    }
    let backend = warmup::run(args, &mut runner, &progress)?;
    let mut rounds = Rounds::new(args.commands.len());
    let mut quality = Quality::default();
    let mut costs = None;
    while !schedule.is_over(&rounds) {
        if rounds.count >= schedule.least() && began.elapsed() >= args.max_time {
            quality.note("--max-time ended the rounds");
            break;
        }
        progress.show("round", rounds.count, schedule.goal(rounds.count));
        let Some(runs) = runner.round(backend)? else {
            rounds.interrupted = true;
            break;
        };
        for run in &runs {
            merge(&mut quality, &run.quality);
            costs.clone_from(&run.costs);
        }
        rounds.add(runs.iter().map(|run| run.rows.clone()));
        for (command, run) in runs.iter().enumerate() {
            for (row, &pairing) in run.rows.iter().zip(&run.pairings) {
                rounds.add_pairing(command, &row.name, pairing);
            }
        }
    }
    if !quality.is_complete() {
        rounds.doubt = Some("a run is incomplete");
    } else if quality.has_doubtful_pairs() {
        rounds.doubt = Some("returns may be paired with the wrong calls");
    } else if quality.distorted {
        rounds.doubt = Some("the times are distorted");
    }
    if rounds.interrupted {
        quality.gap(format!("interrupted after {}", count(rounds.count as u64, "round")));
        quality.stopped = true;
    }
    Ok((rounds, quality, costs))
}

fn merge(all: &mut Quality, run: &Quality) {
    if all.backend.is_some() && all.backend != run.backend {
        all.gap("the runs had different back ends; choose one with --backend");
    }
    all.backend.clone_from(&run.backend);
    all.distorted |= run.distorted;
    all.lose(run.lost);
    all.copy_remarks(run);
}
