//! Prints outliers and periods as the events arrive, and the whole run's report at the end.

use std::io::Write;

use serde_json::Value as Json;

use super::args::{Args, Format};
use crate::analysis::delay::{Delay, Finding, Listing, Options, Outlier, Report};
use crate::analysis::period::Period;
use crate::analysis::states;
use crate::cli::destination::Output;
use crate::error::Result;
use crate::event::{Context, Event, Quality, Sink, What};
use crate::pairing::chain::Steps;
use crate::render::bars::Bars;
use crate::render::delay::{Comparison, Style, View};
use crate::render::html::Page;
use crate::render::overhead::HitCosts;
use crate::render::report::Listed;
use crate::render::{outlier, period, top_rows};
use crate::units::Nanos;

/// Where outliers go. They are printed at once, or collected for JSON, HTML or a timeline.
enum Spans {
    Printed,
    Json(Listed),
    Page(Vec<Outlier>),
    Timeline(Bars),
}

pub(super) struct Printer<'a> {
    args: &'a Args,
    pub(super) delay: Delay,
    steps: &'a Steps,
    pub(super) style: Style,
    pub(super) out: Output,
    width: Option<usize>,
    spans: Spans,
    has_printed: bool,
}

impl<'a> Printer<'a> {
    pub(super) fn new(args: &'a Args, options: &'a Options, out: Output) -> Self {
        Self {
            args,
            delay: Delay::new(options),
            steps: &options.steps,
            style: Style { top: args.top, emphasized: args.named_columns(), ..Style::new(options) },
            width: args.source.width(&out),
            out,
            spans: match args.format {
                Format::Json if options.listing != Listing::None => Spans::Json(Listed::default()),
                Format::Html => Spans::Page(Vec::new()),
                Format::Chrome => Spans::Timeline(Bars::new(&options.steps)),
                _ => Spans::Printed,
            },
            has_printed: false,
        }
    }

    #[inline]
    pub(super) fn drain(&mut self, cx: &Context) -> Result<()> {
        while let Some(finding) = self.delay.next_finding() {
            self.print(cx, finding)?;
        }
        Ok(())
    }

    #[cold]
    fn print(&mut self, cx: &Context, finding: Finding) -> Result<()> {
        self.check_states(cx)?;
        match finding {
            Finding::Outlier(found) => match &mut self.spans {
                Spans::Printed => outlier::write_text(&mut self.out, cx, &found)?,
                Spans::Json(listed) => outlier::list(listed, cx, &found),
                Spans::Page(worst) => worst.push(*found),
                Spans::Timeline(bars) => bars.add(&mut self.out, cx, &found)?,
            },
            Finding::Period(_, report) if !self.wants(&report) => return Ok(()),
            Finding::Period(period, mut report) => {
                self.pick_top_rows(&mut report);
                self.period(cx, &period, &report)?;
            }
        }
        self.has_printed = true;
        Ok(self.out.end_line()?)
    }

    pub(super) fn check_states(&self, cx: &Context) -> Result<()> {
        if self.args.states {
            states::require_switches(cx.quality(), self.args.source.is_live())?;
        }
        Ok(())
    }

    /// On a terminal, limits the next table to the top rows of `report`. It may reorder the rows.
    pub(super) fn pick_top_rows(&mut self, report: &mut Report) {
        if self.width.is_none() || self.args.format != Format::Text || self.args.top.is_some() {
            return;
        }
        self.style.terminal_rows = Some(match self.args.sort {
            Some(_) => top_rows::TERMINAL_ROWS,
            None => top_rows::bring_forward(&mut report.lines, self.steps.links()),
        });
    }

    fn wants(&self, report: &Report) -> bool {
        self.args.only_than.is_none() || report.outliers > 0
    }

    fn period(&mut self, cx: &Context, period: &Period, report: &Report) -> Result<()> {
        let Self { out, style, .. } = self;
        let costs = HitCosts::of_steps(cx, self.steps);
        let view = View {
            style,
            cx,
            report,
            comparison: &Comparison::default(),
            hit_costs: costs.as_ref(),
        };
        match self.args.format {
            Format::Csv => view.csv_table(Some(period)).write_csv(out, !self.has_printed)?,
            Format::Json => {
                let mut quality = period::quality(period, cx.quality());
                let outliers = self.spans.take_json(&mut quality);
                view.write_json(out, &quality, Some(period), outliers)?;
            }
            _ => {
                period::write_heading(out, period)?;
                view.write_text(out, self.width)?;
            }
        }
        Ok(())
    }

    /// Writes the final report, and returns the `--fail-if` verdicts. `links` has a name for each
    /// pair of start and end events.
    pub(super) fn whole(
        &mut self,
        cx: &mut Context,
        report: &Report,
        comparison: &Comparison<'_>,
        links: &[String],
    ) -> Result<Vec<String>> {
        let is_wanted = self.wants(report);
        let is_periodic = self.args.interval.is_some();
        let outliers = self.spans.take_json(&mut cx.quality);
        let Self { out, style, .. } = self;
        let costs = HitCosts::of_steps(cx, self.steps);
        let view = View { style, cx, report, comparison, hit_costs: costs.as_ref() };
        match (self.args.format, std::mem::replace(&mut self.spans, Spans::Printed)) {
            (Format::Text, _) if is_wanted => {
                if is_periodic {
                    writeln!(out, "--- whole run")?;
                } else if self.has_printed {
                    writeln!(out)?;
                }
                view.write_text(out, self.width)?;
            }
            // With `--interval`, omit the whole run's rows, so that column sums count a span once.
            (Format::Csv, _) if is_wanted && !is_periodic => {
                view.csv_table(None).write_csv(out, true)?;
            }
            (Format::Json, _) => view.write_json(out, cx.quality(), None, outliers)?,
            (Format::Folded, _) => view.write_folded(out)?,
            (_, Spans::Timeline(bars)) => bars.chrome.finish(out, cx)?,
            (_, Spans::Page(worst)) => {
                let heatmap = self.delay.heatmap();
                Page { view, links, heatmap, worst: &worst }.write(out)?;
            }
            _ => {}
        }
        Ok(view.verdicts().into_iter().map(|(_, line)| line).collect())
    }
}

impl Spans {
    /// Takes the outliers collected so far as JSON entries. Returns none for other formats.
    fn take_json(&mut self, quality: &mut Quality) -> Vec<(&'static str, Json)> {
        let Self::Json(listed) = self else { return Vec::new() };
        listed.take(["outliers", "outliers_omitted"], quality).into()
    }
}

impl Sink for Printer<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.delay.event(cx, event)?;
        if let (&What::Lost { count, .. }, Spans::Timeline(bars)) = (&event.what, &mut self.spans) {
            bars.chrome.lost(&mut self.out, event.time, count)?;
        }
        self.drain(cx)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.check_states(cx)?;
        self.delay.ready(cx)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        self.delay.advance(cx, time);
        self.drain(cx)?;
        Ok(self.out.flush()?)
    }
}
