//! The text report: the marker table, the findings, a line for each scenario, and the conclusion.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;

use annotate_snippets::renderer::{AnsiColor, Style};
use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use sdt_tracer::internal::{count, safe, some_of, text_table};

use super::{Aspect, Check, Finding, MarkerRow, Report, Run, Section, Verdict, conclusion};
use crate::contract::Source;
use crate::marker_id::{ByMarker, MarkerId};

/// A marker table with more rows than this shows only the rows with findings, if there are any.
const MAX_ROWS: usize = 12;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render(self, false))
    }
}

pub(crate) fn render(report: &Report, colour: bool) -> String {
    let mut blocks: Vec<String> = Vec::new();
    if report.source.is_some() {
        let binary = shorten(&report.binary);
        blocks.push(format!("{} against {}\n", safe(&report.subject()), safe(&binary)));
        blocks.push(marker_table(report));
    }
    for section in &report.sections {
        let findings = section.checks.iter().flat_map(|check| &check.findings);
        blocks
            .extend(findings.map(|found| finding(found, section, report.source.as_ref(), colour)));
    }
    let mut lines: Vec<String> = Vec::new();
    let shared = shared_notes(report);
    if report.source.is_some() {
        lines.extend(report.sections.iter().flat_map(|it| section_lines(it, &shared, colour)));
    }
    if report.ran_scenarios() {
        lines.extend(coverage(&report.markers));
    }
    for (note, &scenarios) in &shared {
        lines.push(format!("note: in {}: {}", count(scenarios, "scenario"), safe(note)));
    }
    lines.extend(report.notes.iter().map(|note| format!("note: {}", safe(note))));
    lines.push(summary(report, colour));
    blocks.push(lines.join("\n") + "\n");
    blocks.join("\n")
}

fn shorten(path: &Path) -> String {
    let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
    here.and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path).display().to_string()
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "ok",
        Verdict::Warning => "warn",
        Verdict::Skipped => "skip",
        Verdict::Inconclusive => "?",
        Verdict::Failed => "FAIL",
    }
}

fn paint(text: &str, verdict: Verdict, colour: bool) -> String {
    let hue = match verdict {
        Verdict::Passed => AnsiColor::Green,
        Verdict::Failed => AnsiColor::Red,
        _ => AnsiColor::Yellow,
    };
    let style = if colour { hue.on_default().bold() } else { Style::new() };
    format!("{style}{text}{style:#}")
}

fn marker_table(report: &Report) -> String {
    let live = report.ran_scenarios();
    let aspects = &Aspect::ALL[..if live { Aspect::ALL.len() } else { Aspect::Fired as usize }];
    let mut titles = vec!["marker", "arguments"];
    titles.extend(aspects.iter().map(|&(_, title)| title));
    titles.extend(if live { &["hits", "sites"][..] } else { &["sites"] });
    let grid = report.grid();
    let mut shown: Vec<_> = report.markers.iter().collect();
    let is_fine = |id: MarkerId| grid[id].iter().all(|&cell| cell <= Some(Verdict::Passed));
    if shown.len() > MAX_ROWS && !shown.iter().all(|&(id, _)| is_fine(id)) {
        shown.retain(|&(id, _)| !is_fine(id));
    }
    let fine = (report.markers.values().len() - shown.len()) as u64;
    let rows = shown.into_iter().map(|(id, marker)| {
        let verdicts = grid[id];
        let mut row = vec![marker.name.clone(), marker.types.clone()];
        row.extend(verdicts[..aspects.len()].iter().map(|cell| cell.map_or("-", word).to_owned()));
        let sites = marker.sites.len();
        if live {
            row.extend([marker.hits().to_string(), format!("{}/{sites}", marker.reached())]);
        } else {
            row.push(sites.to_string());
        }
        row
    });
    let mut table = text_table(&titles, rows);
    if fine > 0 {
        table += &format!("and {} with no finding\n", count(fine, "marker"));
    }
    table
}

pub(super) fn finding(
    finding: &Finding,
    section: &Section,
    source: Option<&Source>,
    colour: bool,
) -> String {
    let level = match finding.verdict {
        Verdict::Failed => Level::ERROR,
        Verdict::Passed => Level::NOTE,
        other => Level::WARNING.with_name(other.name()),
    };
    let title = level.primary_title(safe(&finding.message)).id(finding.code.name());
    let mut group = Group::with_title(title);
    if let Some((source, span)) = source.zip(finding.span.clone()) {
        // Pass only the lines that `span` covers: rendering the whole contract each time is slow.
        let text = &source.text;
        let start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        let end = text[span.end..].find('\n').map_or(text.len(), |at| span.end + at);
        let snippet = Snippet::source(mask_controls(&text[start..end]))
            .line_start(source.position(span.start).0)
            .path(safe(&source.path.to_string_lossy()).into_owned())
            .annotation(AnnotationKind::Primary.span(span.start - start..span.end - start));
        group = group.element(snippet);
    }
    let labelled = |label: &'static str, text: &str| {
        Level::NOTE.with_name(label).message(safe(text).into_owned())
    };
    if section.is_scenario {
        group = group.element(labelled("scenario", &section.name));
    }
    if let Some((expected, actual)) = &finding.comparison {
        group = group.element(labelled("expected", expected)).element(labelled("  actual", actual));
    }
    if !finding.evidence.is_empty() {
        let lines: Vec<_> = finding.evidence.iter().map(|line| safe(line)).collect();
        group = group.element(Level::NOTE.with_name("evidence").message(lines.join("\n")));
    }
    group = group.elements(finding.help.iter().map(|help| Level::HELP.message(safe(help))));
    let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group]) + "\n"
}

/// Replaces control characters with others of the same byte length, so that spans stay valid.
fn mask_controls(text: &str) -> String {
    let harmless = |c: char| match c.len_utf8() {
        _ if c == '\n' || c == '\t' || safe(c.encode_utf8(&mut [0; 4])).starts_with(c) => c,
        1 => '?',
        2 => '¿',
        _ => char::REPLACEMENT_CHARACTER,
    };
    text.chars().map(harmless).collect()
}

/// The notes that several scenarios share, each with how many share it. They are printed only once.
fn shared_notes(report: &Report) -> BTreeMap<&str, u64> {
    let mut notes: BTreeMap<&str, u64> = BTreeMap::new();
    for note in report.sections.iter().flat_map(|it| &it.run).flat_map(|run| &run.notes) {
        *notes.entry(note).or_default() += 1;
    }
    notes.retain(|_, scenarios| *scenarios > 1);
    notes
}

fn section_lines(section: &Section, shared: &BTreeMap<&str, u64>, colour: bool) -> Vec<String> {
    let verdict = section.verdict();
    let mut line = format!("{} ", paint(&format!("{:4}", word(verdict)), verdict, colour));
    line += &if section.is_scenario {
        format!("scenario \"{}\"", safe(&section.name))
    } else {
        section.name.clone()
    };
    line += &format!(": {}", count(section.checks.len() as u64, "check"));
    if let Some(run) = &section.run {
        let how = run
            .backend
            .as_ref()
            .map_or("untraced".to_owned(), |backend| format!("under {backend}"));
        let place = if run.isolated { "in namespaces" } else { "without namespaces" };
        line += &format!(" on {}, {how}, {place}", count(run.hits, "hit"));
    }
    let mut blocked: BTreeMap<String, u64> = BTreeMap::new();
    for why in section.checks.iter().filter_map(|check| check.blocked.as_ref()) {
        *blocked.entry(why.to_string()).or_default() += 1;
    }
    let blocked =
        blocked.iter().map(|(why, &n)| format!("{} inconclusive: {why}", count(n, "check")));
    let notes = section.run.iter().flat_map(|run| &run.notes);
    let notes =
        notes.filter(|it| !shared.contains_key(it.as_str())).map(|it| format!("note: {it}"));
    let findings = section.checks.iter().flat_map(|check| &check.findings);
    let evidence: HashSet<&String> = findings.flat_map(|finding| &finding.evidence).collect();
    let mut output: Vec<String> = section.run.iter().flat_map(output_lines).collect();
    if output.iter().all(|line| evidence.contains(line)) {
        output.clear();
    }
    let details = blocked.chain(notes).chain(output);
    [line].into_iter().chain(details.map(|line| format!("     {}", safe(&line)))).collect()
}

pub(super) fn output_lines(run: &Run) -> Vec<String> {
    let streams = run.output.iter();
    let lines =
        streams.flat_map(|(name, lines)| lines.iter().map(move |line| format!("{name}: {line}")));
    lines.chain(run.directory.iter().map(|path| format!("kept: {}", path.display()))).collect()
}

fn coverage(markers: &ByMarker<MarkerRow>) -> Vec<String> {
    let present = || markers.values().filter(|marker| !marker.sites.is_empty());
    let (reached, missed): (Vec<_>, Vec<_>) = present().partition(|marker| marker.hits() > 0);
    let mut lines = vec![format!(
        "coverage: {} of {}, {} of {}",
        reached.len(),
        count(present().count() as u64, "marker"),
        present().map(MarkerRow::reached).sum::<usize>(),
        count(present().map(|marker| marker.sites.len() as u64).sum(), "site"),
    )];
    let sites = reached.into_iter().flat_map(MarkerRow::unreached);
    let missed: Vec<String> = missed.iter().map(|marker| marker.name.clone()).collect();
    for (what, names) in [("markers", missed), ("other sites", sites.collect())] {
        if !names.is_empty() {
            let names = some_of(names.iter().map(String::as_str));
            lines.push(format!("     {what} not reached: {}", safe(&names)));
        }
    }
    lines
}

fn summary(report: &Report, colour: bool) -> String {
    let mut tally: BTreeMap<Verdict, u64> = BTreeMap::new();
    for verdict in report.checks().map(Check::verdict) {
        *tally.entry(verdict).or_default() += 1;
    }
    let parts = tally.iter().rev().enumerate().map(|(at, (&verdict, &n))| {
        let n = if at == 0 { count(n, "check") } else { n.to_string() };
        format!(
            "{n} {}",
            if verdict == Verdict::Warning { "with a warning" } else { verdict.name() }
        )
    });
    let verdict = report.verdict();
    let tone = if report.holds() { Verdict::Passed } else { verdict };
    let mut line = paint(conclusion(verdict).1, tone, colour);
    line += &format!(": {}", parts.collect::<Vec<_>>().join(", "));
    if report.source.is_none() {
        line += &format!(" in {}", safe(&report.subject()));
    }
    line
}
