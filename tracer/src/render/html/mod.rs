//! The report of `delay` as one self-contained HTML page.
//!
//! Each part is bounded, so the size of the page does not grow with the number of spans.

pub(crate) mod bench;
mod flame;
mod markup;

use std::io::{self, Write};
use std::iter::{repeat, repeat_n};

use super::delay::View;
use super::{breakdown, gate, heatmap, outlier};
use crate::analysis::delay::Outlier;
use crate::analysis::heatmap::Heatmap;
use crate::analysis::states::States;
use crate::text::count;
use markup::{escape, more, paragraph};

const MAX_ROWS: usize = 200;
/// The most cards (titled boxes) in one section, such as the histograms or baseline comparisons.
const MAX_CARDS: usize = 12;
/// The most rows that a breakdown shows in each of its categories.
const MAX_PARTS: usize = 50;
const MAX_HEATMAP_CELLS: usize = 12_000;
const MAX_WORST: usize = 100;
/// The most lines of stacks and detail to show, shared among all the worst spans.
const MAX_WORST_LINES: usize = 3_000;

pub(crate) struct Page<'a> {
    pub(crate) view: View<'a>,
    /// The unescaped name of each start/end pair.
    pub(crate) links: &'a [String],
    pub(crate) heatmap: Option<&'a Heatmap>,
    /// The worst spans, slowest first.
    pub(crate) worst: &'a [Outlier],
}

impl Page<'_> {
    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let dark = heatmap::dark_style(".heatmap");
        let style = format!("@media (prefers-color-scheme: dark) {{ {dark} }}");
        markup::begin_page(out, &self.links.join(", "), &style)?;
        markup::provenance(out, self.view.cx.provenance.as_ref())?;
        self.summary(out)?;
        self.rows(out)?;
        let changes: Vec<_> = self.view.changes().collect();
        self.cards(out, "Against the baseline", &changes, markup::table)?;
        if let Some(parts) = self.view.report.breakdown.as_ref().filter(|it| it.spans > 0) {
            writeln!(out, "<h2>Where the time went</h2>")?;
            let heading = breakdown::heading(parts, self.view.style.layout.thresholds);
            paragraph(out, "", &format!("{heading}, of which:"))?;
            markup::table(out, &breakdown::for_page(parts, MAX_PARTS))?;
        }
        self.histograms(out)?;
        self.over_time(out)?;
        self.worst_spans(out)?;
        if let Some(times) = &self.view.report.stacks {
            writeln!(out, "<h2>Time by stack</h2>")?;
            flame::write(out, times)?;
        }
        writeln!(out, "</body>\n</html>")
    }

    fn summary(&self, out: &mut dyn Write) -> io::Result<()> {
        let quality = self.view.cx.quality();
        let summaries = self.view.report.lines.iter().filter_map(|line| line.figures.summary);
        let mut facts = vec![count(summaries.map(|summary| summary.calls).sum(), "span")];
        facts.extend(quality.backend.as_ref().map(|name| format!("captured by {name}")));
        facts.push(if quality.is_complete() { "complete" } else { "incomplete" }.to_owned());
        facts.push(format!("sdt-trace {}", env!("CARGO_PKG_VERSION")));
        paragraph(out, "faint", &facts.join(" · "))?;
        let verdicts = self.view.verdicts().into_iter().map(|(it, line)| (gate::word(it), line));
        // `remarks` lists the loss and gaps before the notes, so count them to style them apart.
        let gaps = repeat_n("incomplete", usize::from(quality.lost > 0) + quality.gaps.len());
        for (class, line) in verdicts.chain(gaps.chain(repeat("faint")).zip(quality.remarks())) {
            markup::remark(out, class, &line)?;
        }
        Ok(())
    }

    fn rows(&self, out: &mut dyn Write) -> io::Result<()> {
        let lines = self.view.shown();
        let lines = &lines[..lines.len().min(MAX_ROWS)];
        writeln!(out, "<h2>Latency</h2>")?;
        markup::table(out, &self.view.table(lines, None))?;
        self.view.omissions(lines.len()).iter().try_for_each(|it| paragraph(out, "faint", it))
    }

    fn histograms(&self, out: &mut dyn Write) -> io::Result<()> {
        let histograms = self.view.shown().iter().map(|line| &line.histogram).enumerate();
        let all: Vec<_> = histograms.filter(|(_, buckets)| !buckets.is_empty()).collect();
        self.cards(out, "Histograms", &all, |out, buckets| markup::histogram(out, buckets))
    }

    /// Writes a section with a card (a titled box) for each `(row index, item)`, up to `MAX_CARDS`.
    fn cards<T>(
        &self,
        out: &mut dyn Write,
        title: &str,
        items: &[(usize, T)],
        draw: impl Fn(&mut dyn Write, &T) -> io::Result<()>,
    ) -> io::Result<()> {
        if items.is_empty() {
            return Ok(());
        }
        writeln!(out, r#"<h2>{title}</h2><div class="cards">"#)?;
        for (at, item) in items.iter().take(MAX_CARDS) {
            writeln!(out, "<section><h3>{}</h3>", escape(&self.view.row_name(*at)))?;
            draw(out, item)?;
            writeln!(out, "</section>")?;
        }
        writeln!(out, "</div>")?;
        more(out, items.len(), MAX_CARDS, "more row")
    }

    fn over_time(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(map) = self.heatmap else { return Ok(()) };
        let cells = map.cells();
        if cells.is_empty() {
            return Ok(());
        }
        let panels =
            cells.get(MAX_HEATMAP_CELLS).map_or(self.links.len(), |(at, _)| at.panel.max(1));
        writeln!(out, r#"<h2>Over time</h2><div class="heatmap">"#)?;
        heatmap::write(out, map, &self.links[..panels], &[])?;
        writeln!(out, "</div>")?;
        more(out, self.links.len(), panels, "more link")
    }

    fn worst_spans(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(first) = self.worst.first() else { return Ok(()) };
        writeln!(out, "<h2>Worst spans</h2>")?;
        if outlier::states(self.view.cx, first).is_some() {
            let keys = States::NAMES.map(|name| format!(r#"<i class="key {name}"></i>{name}"#));
            writeln!(out, r#"<p class="faint">{}</p>"#, keys.concat())?;
        }
        let max_lines = MAX_WORST_LINES / self.worst.len().min(MAX_WORST);
        for span in self.worst.iter().take(MAX_WORST) {
            write!(out, "<details><summary><b>{}</b>", span.span)?;
            if let Some(states) = outlier::states(self.view.cx, span) {
                let part = |(name, time)| format!(r#"<i class="{name}" style="flex:{time}"></i>"#);
                let times = states.times().map(|time| time.0);
                let parts: String = States::NAMES.into_iter().zip(times).map(part).collect();
                write!(out, r#"<span class="states">{parts}</span>"#)?;
            }
            write!(out, "{}</summary><pre>", escape(&outlier::describe(&span.start)))?;
            let mut text = Vec::new();
            outlier::write_text(&mut text, self.view.cx, span)?;
            let text = String::from_utf8_lossy(&text);
            for line in text.lines().take(max_lines) {
                writeln!(out, "{}", escape(line))?;
            }
            write!(out, "</pre>")?;
            more(out, text.lines().count(), max_lines, "more line")?;
            writeln!(out, "</details>")?;
        }
        more(out, self.worst.len(), MAX_WORST, "more span")
    }
}
