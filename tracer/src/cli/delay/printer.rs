//! Prints what `delay` finds while events still come, and its report after the last.

use std::io::Write;

use super::args::{Args, Format};
use crate::analysis::delay::{Delay, Finding, Listing, Options, Outlier, Report};
use crate::analysis::period::Period;
use crate::analysis::states;
use crate::cli::destination::Output;
use crate::error::Result;
use crate::event::{Context, Event, Sink, What};
use crate::render::bars::Bars;
use crate::render::delay::{Comparison, View};
use crate::render::html::Page;
use crate::render::report::Listed;
use crate::render::{outlier, period};
use crate::units::Nanos;

/// Where the spans that are listed go.
enum Spans {
    Printed,
    Json(Listed),
    Page(Vec<Outlier>),
    Timeline(Bars),
}

pub(super) struct Printer<'a> {
    args: &'a Args,
    pub(super) delay: Delay,
    pub(super) view: View,
    pub(super) out: Output,
    width: Option<usize>,
    spans: Spans,
    /// Whether a table, or an outlier in text, has been printed.
    has_printed: bool,
}

impl<'a> Printer<'a> {
    pub(super) fn new(args: &'a Args, options: &Options, out: Output) -> Self {
        Self {
            args,
            delay: Delay::new(options),
            view: View::new(options, args.top, args.named_columns()),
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
            Finding::Period(period, report) => self.period(cx, &period, &report)?,
        }
        self.has_printed = true;
        Ok(self.out.end_line()?)
    }

    /// Fails if states are asked for, and the source cannot give them.
    pub(super) fn check_states(&self, cx: &Context) -> Result<()> {
        match self.args.states {
            true => states::require_switches(cx.quality(), self.args.source.is_live()),
            false => Ok(()),
        }
    }

    fn wants(&self, report: &Report) -> bool {
        self.args.only_than.is_none() || report.outliers > 0
    }

    fn period(&mut self, cx: &Context, period: &Period, report: &Report) -> Result<()> {
        let out = &mut self.out;
        let none = &Comparison::default();
        match self.args.format {
            Format::Csv => {
                self.view.write_csv(out, cx, report, Some(period), !self.has_printed, none)?
            }
            Format::Json => {
                self.view.write_period_json(out, cx, report, period, self.spans.listed())?
            }
            _ => {
                period::write_heading(out, period)?;
                self.view.write_text(out, self.width, cx, report, none)?;
            }
        }
        Ok(())
    }

    /// Writes the report of the whole run. `links` has the name of each link.
    pub(super) fn whole(
        &mut self,
        cx: &mut Context,
        report: &Report,
        comparison: &Comparison<'_>,
        links: &[String],
    ) -> Result<()> {
        let is_wanted = self.wants(report);
        let is_periodic = self.args.interval.is_some();
        let Self { out, view, .. } = self;
        match (self.args.format, std::mem::replace(&mut self.spans, Spans::Printed)) {
            (Format::Text, _) if is_wanted => {
                if is_periodic {
                    writeln!(out, "--- whole run")?;
                } else if self.has_printed {
                    writeln!(out)?;
                }
                view.write_text(out, self.width, cx, report, comparison)?;
            }
            // Rows for the whole run among those of its periods would be summed twice.
            (Format::Csv, _) if is_wanted && !is_periodic => {
                view.write_csv(out, cx, report, None, true, comparison)?;
            }
            (Format::Json, mut spans) => {
                view.write_json(out, cx, report, comparison, spans.listed())?
            }
            (Format::Folded, _) => view.write_folded(out, report)?,
            (_, Spans::Timeline(bars)) => bars.chrome.finish(out, cx)?,
            (_, Spans::Page(worst)) => {
                let heatmap = self.delay.heatmap();
                Page { view, cx, report, comparison, links, heatmap, worst: &worst }.write(out)?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Spans {
    fn listed(&mut self) -> Option<&mut Listed> {
        match self {
            Self::Json(listed) => Some(listed),
            _ => None,
        }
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
        self.delay.advance(time);
        self.drain(cx)?;
        Ok(self.out.flush()?)
    }
}
