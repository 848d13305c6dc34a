//! Runs the rounds of a benchmark, and keeps only the metrics from each run's `delay` report.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::args::{Args, CommandLine};
use super::progress;
use super::transcript::Transcript;
use crate::analysis::bench::{Pairing, shuffled};
use crate::analysis::delay::{Delay, KILLED_IN_SPAN, Line, Options};
use crate::analysis::metric::RowMetrics;
use crate::capture::{Backend, Capture, Extras, Launch, StackScope, prefer_perf};
use crate::cli::source::stop_flag;
use crate::error::{During, Error, Result};
use crate::event::{Context, Event, Quality, Sink, Status};
use crate::render::bench::row_style;
use crate::render::delay::Style;
use crate::render::overhead::HitCosts;
use crate::sys::inherited;
use crate::text::count;

/// The ring buffer size for the jump back end, unless `-m` is given. A smaller ring would grow when
/// it filled, but growing stops the thread, which distorts the measured times.
const RING: u64 = 4 << 20;

pub(super) struct Run {
    pub(super) rows: Vec<RowMetrics>,
    pub(super) pairings: Vec<Pairing>,
    pub(super) quality: Quality,
    pub(super) costs: Option<HitCosts>,
}

impl Run {
    pub(super) fn is_sound(&self) -> bool {
        let is_distorted = self.quality.distorted || self.rows.iter().any(|row| row.distorted);
        self.quality.is_complete() && !is_distorted
    }
}

pub(super) struct Runner<'a> {
    args: &'a Args,
    options: &'a Options,
    style: Style,
    stop: Arc<AtomicBool>,
    random: fastrand::Rng,
    /// Whether to print warnings. Only the first round does, since later ones would repeat them.
    warns: bool,
    pub(super) is_perf_first: bool,
}

impl<'a> Runner<'a> {
    pub(super) fn new(args: &'a Args, options: &'a Options) -> Result<Self> {
        let stop = stop_flag()?;
        let random = fastrand::Rng::new();
        let style = row_style(options);
        Ok(Self { args, options, style, stop, random, warns: true, is_perf_first: false })
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.stop.load(Relaxed)
    }

    /// Runs each command once, in random order. Returns the runs in command order, or `None` if we
    /// were interrupted.
    pub(super) fn round(&mut self, backend: Backend) -> Result<Option<Vec<Run>>> {
        let mut runs = Vec::new();
        for command in shuffled(self.args.commands.len(), &mut self.random) {
            if self.is_interrupted() {
                return Ok(None);
            }
            let transcript = Transcript::new(self.args.show_output)?;
            let run = self.run(command, backend, &transcript);
            // Ctrl-C reaches the command too, so ignore any failure of an interrupted run.
            if self.is_interrupted() {
                return Ok(None);
            }
            if run.is_err() {
                transcript.show()?;
            }
            runs.push((command, run.during(|| format!("`{}`", self.args.name(command)))?));
        }
        self.warns = false;
        runs.sort_by_key(|(command, _)| *command);
        Ok(Some(runs.into_iter().map(|(_, run)| run).collect()))
    }

    fn run(&self, command: usize, backend: Backend, transcript: &Transcript) -> Result<Run> {
        let prepare = &self.args.prepare;
        if let Some(line) = prepare.get(command).or(prepare.first()) {
            self.prepare(line, transcript).during(|| format!("--prepare `{}`", line.text))?;
        }
        let words = &self.args.commands[command].words;
        let [input, output, error] = transcript.stdio()?;
        let launch = Launch::new(&words[0]).args(&words[1..]).stdio(input, output, error);
        let mut delay = Delay::new(self.options);
        let mut cx =
            self.capture(backend).run(launch.inheriting(inherited::at_start()), &mut delay)?;
        if let Some(why) = delay.crash(cx.quality()) {
            return Err(match cx.quality.status {
                None | Some(Status::Exited(0)) => Error::new(why),
                Some(status) => Error::new(format!("it {status}")),
            });
        }
        let report = delay.finish(&mut cx)?;
        if delay.was_killed_in_span(cx.quality()) {
            return Err(Error::new(KILLED_IN_SPAN)
                .with_remedy("if the command stops its own server, have it send SIGTERM"));
        }
        let rows = self.style.metrics(&cx, &report);
        let links = delay.link_counts();
        let pairing = |line: &Line| {
            let link = &links[line.link];
            Pairing { spans: link.paired, unpaired: [link.unpaired_starts, link.unpaired_ends] }
        };
        let pairings = report.lines.iter().map(pairing).collect();
        let costs = HitCosts::of_steps(&cx, &self.options.steps);
        let mut quality = cx.quality;
        for line in &report.silent {
            quality.note(format!("in a run of `{}`, {line}", self.args.name(command)));
        }
        if report.unpaired_starts + report.unpaired_ends > 0 {
            quality.note("some starts or ends were unpaired; `sdt-trace pair` lists them");
        }
        if let Some(row) = rows.iter().find(|row| row.name.is_others) {
            let limit = count(self.options.layout.max_rows as u64, "value");
            quality.gap(format!("{} has over {limit}, the limit of --max-rows", row.name.start));
        }
        Ok(Run { rows, pairings, quality, costs })
    }

    fn capture(&self, backend: Backend) -> Capture {
        let extras = Extras {
            stack: self.options.stacks,
            stack_scope: StackScope::Only(self.options.steps.starts()),
            // Trace signals, since a wrapper script's exit status can hide a crash.
            signals: true,
            skip_paths: true,
            ring_size: Some(RING),
            measures_costs: true,
            ..Extras::default()
        };
        let mut capture = Capture::new(self.options.steps.steps.concat())
            .backend(backend)
            .extras(extras)
            .stop_when(Arc::clone(&self.stop));
        if let Some(bytes) = self.args.buffer {
            capture = capture.buffer(bytes);
        }
        if self.is_perf_first {
            capture = prefer_perf(capture);
        }
        if self.warns {
            capture = capture.on_warning(progress::warn);
        }
        self.args.files.iter().fold(capture, Capture::file)
    }

    /// Runs a `--prepare` command. Unlike a traced command, it may leave a server running.
    fn prepare(&self, line: &CommandLine, transcript: &Transcript) -> Result<()> {
        let [input, output, error] = transcript.stdio()?;
        let mut command = Command::new(&line.words[0]);
        let mut child =
            command.args(&line.words[1..]).stdin(input).stdout(output).stderr(error).spawn()?;
        loop {
            match child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(Error::new(format!("it failed with {status}"))),
                // Kill the child, since the SIGTERM that interrupted us may not have reached it.
                None if self.is_interrupted() => child.kill()?,
                None => {}
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Sink for Delay {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        Delay::event(self, cx, event)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        Delay::ready(self, cx)
    }
}
