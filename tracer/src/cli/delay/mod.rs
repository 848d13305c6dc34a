//! `sdt-trace delay`.

mod args;

use std::io::Write;

pub(super) use args::Args;

use super::exit::Outcome;
use super::output::{self, TableFormat};
use crate::analysis::delay::{Delay, Finding, Period, Report};
use crate::cli::destination::Output;
use crate::error::Result;
use crate::event::{Context, Event, Sink};
use crate::render::delay::{View, write_period};
use crate::render::report::Listed;
use crate::render::{heatmap, outlier};
use crate::syscall::Tracker;
use crate::units::Nanos;

struct Printer<'a> {
    args: &'a Args,
    delay: Delay,
    view: View,
    out: Output,
    /// `None` where no threshold is set.
    outliers: Option<Listed>,
    /// Whether a table, or an outlier in text, has been printed.
    printed: bool,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let options = args.options()?;
    let steps = options.steps.clone();
    let mut specs = [steps.steps.concat(), options.context.clone()].concat();
    if options.window.as_ref().is_some_and(|window| window.syscalls) {
        specs.extend(Tracker::specs()?);
    }
    let picture = args.heatmap.as_deref().map(|path| args.source.create(Some(path))).transpose()?;
    let mut printer = Printer {
        args,
        view: View::new(options.layout.clone(), &steps.key, args.top),
        out: args.output.open_for(&args.source)?,
        outliers: options.layout.thresholds.any().then(Listed::default),
        printed: false,
        delay: Delay::new(options),
    };
    let mut cx = args.source.run(&specs, &mut printer)?;
    let report = printer.delay.finish(&mut cx)?;
    if let Some((mut picture, map)) = picture.zip(printer.delay.heatmap()) {
        let titles: Vec<_> = (0..steps.links()).map(|at| steps.names(at).join(" => ")).collect();
        heatmap::write(&mut picture, map, &titles, cx.quality())?;
        picture.commit()?;
    }
    printer.drain(&cx)?;
    printer.whole(&mut cx, &report)?;
    output::finish(printer.out, args.format == TableFormat::Text, cx.quality())
}

impl Printer<'_> {
    #[inline]
    fn drain(&mut self, cx: &Context) -> Result<()> {
        while let Some(finding) = self.delay.next_finding() {
            self.print(cx, finding)?;
        }
        Ok(())
    }

    #[cold]
    fn print(&mut self, cx: &Context, finding: Finding) -> Result<()> {
        match finding {
            Finding::Outlier(found) => match &mut self.outliers {
                Some(listed) if self.args.format == TableFormat::Json => {
                    outlier::list(listed, cx, &found)
                }
                _ => outlier::write_text(&mut self.out, cx, &found)?,
            },
            Finding::Period(_, report) if !self.wants(&report) => return Ok(()),
            Finding::Period(period, report) => self.period(cx, &period, &report)?,
        }
        self.printed = true;
        Ok(self.out.end_line()?)
    }

    fn wants(&self, report: &Report) -> bool {
        self.args.only_than.is_none() || report.outliers > 0
    }

    fn period(&mut self, cx: &Context, period: &Period, report: &Report) -> Result<()> {
        let out = &mut self.out;
        match self.args.format {
            TableFormat::Text => {
                write_period(out, period)?;
                self.view.write_text(out, cx, report)?;
            }
            TableFormat::Csv => {
                self.view.write_csv(out, cx, report, Some(period), !self.printed)?
            }
            TableFormat::Json => {
                self.view.write_period_json(out, cx, report, period, self.outliers.as_mut())?;
            }
        }
        Ok(())
    }

    fn whole(&mut self, cx: &mut Context, report: &Report) -> Result<()> {
        let wanted = self.wants(report);
        let periodic = self.args.interval.is_some();
        let out = &mut self.out;
        match self.args.format {
            TableFormat::Text if wanted => {
                if periodic {
                    writeln!(out, "--- whole run")?;
                } else if self.printed {
                    writeln!(out)?;
                }
                self.view.write_text(out, cx, report)?;
            }
            // Rows for the whole run among those of its periods would be summed twice.
            TableFormat::Csv if wanted && !periodic => {
                self.view.write_csv(out, cx, report, None, true)?;
            }
            TableFormat::Json => {
                self.view.write_json(out, cx, report, self.outliers.as_mut())?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Sink for Printer<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.delay.event(cx, event)?;
        self.drain(cx)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.delay.ready(cx)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        self.delay.advance(time);
        self.drain(cx)?;
        Ok(self.out.flush()?)
    }
}
