//! Renders the `bench` report as one HTML page, which plots each run as a point.

use std::io::{self, Write};

use super::markup::{self, escape, more, paragraph};
use crate::analysis::bench::Row;
use crate::analysis::metric::Metric;
use crate::event::Provenance;
use crate::render::bench::{View, show};
use crate::render::gate::word;

const MAX_ROWS: usize = 50;
/// The number of colour classes (`c0`, `c1` and so on) that the style sheet has for commands.
const COLOURS: usize = 6;

/// The size of a plot, and the edges of its data area.
const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 200.0;
const LEFT: f64 = 84.0;
const RIGHT: f64 = WIDTH - 12.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 30.0;

pub(crate) fn write(out: &mut dyn Write, view: &View<'_>, run: &Provenance) -> io::Result<()> {
    let names: Vec<&str> = view.commands.iter().map(|it| it.name).collect();
    markup::begin_page(out, &names.join(" vs "), include_str!("bench.css"))?;
    markup::provenance(out, Some(run))?;
    paragraph(out, "faint", &view.facts().join(" · "))?;
    for (verdict, line) in view.verdicts() {
        markup::remark(out, word(verdict), &line)?;
    }
    for line in view.quality.remarks() {
        markup::remark(out, "faint", &line)?;
    }
    for (at, (label, command)) in view.legend().enumerate() {
        let command = if label == command { String::new() } else { escape(&command) };
        writeln!(out, "<p>{} <code>{command}</code></p>", key(at, label))?;
    }
    let rounds = view.estimator.rounds;
    let mut plotted = view.headlines();
    plotted.extend([Metric::P50, Metric::P99]);
    for (name, row) in view.worst_rows(MAX_ROWS) {
        writeln!(out, "<h2>{}</h2>", escape(&name.to_string()))?;
        for command in rounds.judged() {
            markup::table(out, &view.table(row, command))?;
            for sentence in view.sentences(row, command, str::to_owned) {
                paragraph(out, "", &sentence)?;
            }
        }
        writeln!(out, r#"<div class="cards">"#)?;
        plotted.iter().try_for_each(|&metric| plot(out, view, row, metric))?;
        writeln!(out, "</div>")?;
    }
    more(out, rounds.rows.len(), MAX_ROWS, "more row")?;
    writeln!(out, "</body>\n</html>")
}

fn key(command: usize, label: &str) -> String {
    format!(r#"<i class="key c{}"></i>{}"#, command % COLOURS, escape(label))
}

/// Plots a metric against the round, on a log scale so that one slow run does not flatten the rest.
fn plot(out: &mut dyn Write, view: &View<'_>, row: &Row, metric: Metric) -> io::Result<()> {
    let series: Vec<_> = (0..view.commands.len()).map(|it| row.values(it, metric)).collect();
    let log = |value: f64| value.max(1.0).ln();
    let logs = || series.iter().flatten().map(|&(_, value)| log(value));
    let Some((least, most)) = logs().reduce(f64::min).zip(logs().reduce(f64::max)) else {
        return Ok(());
    };
    let rounds = view.estimator.rounds.count;
    let x = |round: usize| LEFT + (RIGHT - LEFT) * (round as f64 + 0.5) / rounds as f64;
    let y = |log: f64| {
        let share = if most > least { (log - least) / (most - least) } else { 0.5 };
        BOTTOM - (BOTTOM - TOP) * share
    };
    let keys: String =
        view.commands.iter().enumerate().map(|(at, it)| key(at, &it.label)).collect();
    let name = metric.name();
    writeln!(out, r#"<section class="plot"><h3>{name} of each run {keys}</h3>"#)?;
    writeln!(
        out,
        r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{name} by round">"#
    )?;
    for tick in [least, f64::midpoint(least, most), most] {
        let y = y(tick);
        let text = show(metric, tick.exp().round());
        writeln!(out, r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
        writeln!(
            out,
            r#"<text x="{}" y="{:.1}" text-anchor="end">{text}</text>"#,
            LEFT - 8.0,
            y + 4.0
        )?;
    }
    let under = HEIGHT - 8.0;
    writeln!(out, r#"<text x="{LEFT}" y="{under}">round 1</text>"#)?;
    writeln!(out, r#"<text x="{RIGHT}" y="{under}" text-anchor="end">round {rounds}</text>"#)?;
    for (command, runs) in series.iter().enumerate() {
        writeln!(out, r#"<g class="c{}">"#, command % COLOURS)?;
        if let Some(median) = view.estimator.median(row, command, metric) {
            writeln!(
                out,
                r#"<path class="median" d="M{LEFT} {:.1}H{RIGHT}"/>"#,
                y(log(median.value))
            )?;
        }
        let label = escape(&view.commands[command].label);
        for &(round, value) in runs {
            let place = format!(r#"cx="{:.1}" cy="{:.1}""#, x(round), y(log(value)));
            let title = format!("{label}, round {}: {}", round + 1, show(metric, value));
            writeln!(out, r#"<circle {place} r="3.5"><title>{title}</title></circle>"#)?;
        }
        writeln!(out, "</g>")?;
    }
    writeln!(out, "</svg></section>")
}
