//! The tables and sentences that the output formats of `bench` share.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use unicode_width::UnicodeWidthStr;

use crate::analysis::bench::{
    Estimate, Estimator, Finding, Judgement, METRICS, Pairing, Row, UNPAIRED,
};
use crate::analysis::delay::Options;
use crate::analysis::gate::{Limit, Rule, Verdict};
use crate::analysis::metric::{Metric, RowName, Unit};
use crate::analysis::overhead::is_large;
use crate::event::Quality;
use crate::render::compare::signed;
use crate::render::delay::Style;
use crate::render::gate::{MAX_FINDINGS, word};
use crate::render::group::GroupColumns;
use crate::render::overhead::HitCosts;
use crate::render::table::{Cell, Column, Table};
use crate::text::{count, safe};
use crate::units::Nanos;

/// Commands are labelled A to Z, so there can be at most 26.
pub(crate) const MAX_COMMANDS: usize = 26;
/// The longest name used as a column title. Two such names keep a table within 80 columns.
const MAX_LABEL: usize = 16;
/// The metrics that a table always shows. Any metric that a rule names is added to these.
const SHOWN: [Metric; 6] =
    [Metric::Calls, Metric::Avg, Metric::P50, Metric::P95, Metric::P99, Metric::Max];

pub(crate) struct CommandName<'a> {
    pub(crate) name: &'a str,
    pub(crate) line: &'a str,
    /// The command's label: `name` if all commands have short, distinct names, or else a letter.
    pub(crate) label: String,
}

pub(crate) fn name_commands<'a>(commands: Vec<(&'a str, &'a str)>) -> Vec<CommandName<'a>> {
    let names: BTreeSet<&str> = commands.iter().map(|(name, _)| *name).collect();
    let can_use_names =
        names.len() == commands.len() && names.iter().all(|it| safe(it).width() <= MAX_LABEL);
    let named = |((name, line), letter): ((&'a str, &'a str), char)| {
        let label = if can_use_names { name.to_owned() } else { letter.to_string() };
        CommandName { name, line, label }
    };
    commands.into_iter().zip('A'..='Z').map(named).collect()
}

/// The `delay` style, but with any `--by` field renamed if it clashes with a JSON key of `bench`.
pub(crate) fn row_style(options: &Options) -> Style {
    let taken = ["start", "end", "distorted", "overhead_ns", "near_hit_cost", "results", "command"];
    Style { groups: GroupColumns::new(options.layout.by.clone(), &taken), ..Style::new(options) }
}

pub(in crate::render) fn show(metric: Metric, value: f64) -> String {
    match metric.unit() {
        Unit::Time => Nanos(value.round() as u64).to_string(),
        Unit::Count | Unit::Percent => value.to_string(),
    }
}

/// Formats an estimate in the same form as the rule's limit: value, percentage or difference.
fn show_for(rule: &Rule, value: f64) -> String {
    match rule.limit {
        Limit::Value(_) => show(rule.metric, value),
        Limit::Percent(_) => signed(value),
        Limit::Difference(_) if value < 0.0 => format!("-{}", show(rule.metric, -value)),
        Limit::Difference(_) => format!("+{}", show(rule.metric, value)),
    }
}

pub(crate) struct View<'a> {
    pub(crate) commands: &'a [CommandName<'a>],
    pub(crate) estimator: &'a Estimator<'a>,
    pub(crate) judgements: &'a [Judgement<'a>],
    pub(crate) quality: &'a Quality,
    pub(crate) hit_costs: Option<&'a HitCosts>,
}

impl View<'_> {
    /// The lines that say how the figures were measured, such as `20 rounds under jump`.
    pub(in crate::render) fn facts(&self) -> Vec<String> {
        let mut facts = vec![count(self.estimator.rounds.count as u64, "round")];
        if let Some(backend) = &self.quality.backend {
            facts[0] += &format!(" under {backend}");
        }
        if let Some(costs) = self.hit_costs {
            facts[0] += &format!(", where a hit costs about {}", costs.amounts());
        }
        let alpha = 100.0 * self.estimator.alpha;
        let digits = (1.0 - alpha.log10().floor()) as usize;
        let level = 100.0 - alpha;
        facts.push(format!("medians of the runs, with {level:.digits$}% confidence intervals"));
        facts
    }

    /// Each command's label and command line. The line is prefixed with the command's name, unless
    /// that name is the same as the label or the line.
    pub(in crate::render) fn legend(&self) -> impl Iterator<Item = (&str, String)> {
        self.commands.iter().map(|CommandName { name, line, label }| {
            let is_named = name == line || name == label;
            (&**label, if is_named { (*line).to_owned() } else { format!("{name}: {line}") })
        })
    }

    /// The metrics that get a summary sentence: those in the rules, or p50 if there are no rules.
    /// We judge no others, since the confidence level is not corrected for extra comparisons.
    pub(in crate::render) fn headlines(&self) -> BTreeSet<Metric> {
        if self.judgements.is_empty() {
            return BTreeSet::from([Metric::P50]);
        }
        self.judgements.iter().map(|it| it.rule.metric).collect()
    }

    /// Up to `most` rows, worst verdict first, for a report with limited room.
    pub(in crate::render) fn worst_rows(&self, most: usize) -> Vec<(&RowName, &Row)> {
        let rows = &self.estimator.rounds.rows;
        let mut ranks = vec![0; rows.len()];
        for finding in self.judgements.iter().flat_map(|it| &it.findings) {
            let Some((row, _)) = finding.place else { continue };
            ranks[row] = ranks[row].max(match finding.verdict {
                Verdict::Tripped => 2,
                Verdict::Undecided(_) => 1,
                Verdict::Passed => 0,
            });
        }
        let mut ranked: Vec<_> = ranks.into_iter().zip(rows).collect();
        ranked.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
        ranked.into_iter().take(most).map(|(_, row)| row).collect()
    }

    /// A table of `command`'s metrics. It compares them with the baseline's, unless `command` is
    /// itself the baseline (command 0).
    pub(in crate::render) fn table(&self, row: &Row, command: usize) -> Table {
        let [old, new] = [0, command].map(|at| &*self.commands[at].label);
        let titles: &[&str] = if command == 0 {
            &["", new, "interval"]
        } else {
            &["", old, new, "change", "interval"]
        };
        let mut table = Table::new(titles.iter().copied().map(Column::text));
        let number =
            |text: Option<String>| text.map_or(Cell::Empty, |it| Cell::Number(it, Json::Null));
        let headlines = self.headlines();
        for metric in METRICS.into_iter().filter(|it| SHOWN.contains(it) || headlines.contains(it))
        {
            let mut cells = vec![Cell::Text(metric.name().to_owned())];
            let mut add =
                |estimate: Option<Estimate>, has_interval, show: &dyn Fn(f64) -> String| {
                    cells.push(number(estimate.map(|it| show(it.value))));
                    if has_interval {
                        let interval = estimate.and_then(|it| it.interval);
                        cells.push(number(interval.map(|bounds| bounds.map(show).join(" to "))));
                    }
                };
            let in_unit = |value| show(metric, value);
            add(self.estimator.median(row, 0, metric), command == 0, &in_unit);
            if command > 0 {
                add(self.estimator.median(row, command, metric), false, &in_unit);
                add(self.estimator.change(row, command, metric), true, &signed);
            }
            table.push(cells);
        }
        table
    }

    /// The baseline's tracing overhead per span, if that is a large part of the median span's time.
    pub(super) fn large_overhead(&self, row: &Row) -> Option<Nanos> {
        let p50 = self.estimator.median(row, 0, Metric::P50)?.value;
        row.overhead().filter(|&overhead| is_large(overhead, Nanos(p50 as u64)))
    }

    /// Sentences that summarize the result of `command` in `row`. `quote` formats a command label.
    pub(in crate::render) fn sentences(
        &self,
        row: &Row,
        command: usize,
        quote: fn(&str) -> String,
    ) -> Vec<String> {
        if let Some(why) = row.absence(command).or(self.estimator.rounds.doubt_of(row)) {
            return vec![format!("Nothing can be told from this row: {why}.")];
        }
        if self.estimator.differs_in_unpaired(row, command) {
            return vec![format!("Nothing can be told from this row: {UNPAIRED}.")];
        }
        let mut lines = Vec::new();
        if let Some(overhead) = self.large_overhead(row) {
            lines.push(format!("About {overhead} of each span is the cost of tracing."));
        }
        if command == 0 {
            return lines;
        }
        let [old, new] = [0, command].map(|at| quote(&self.commands[at].label));
        for metric in self.headlines() {
            let name = metric.name();
            let change = self.estimator.change(row, command, metric);
            let Some(change @ Estimate { value, interval: Some([low, high]), rounds }) = change
            else {
                lines.push(format!("{name}: there are too few rounds to tell."));
                continue;
            };
            let size = value.abs();
            let finding = match metric.unit() {
                _ if low <= 0.0 && 0.0 <= high => format!("{old} and {new} cannot be told apart"),
                Unit::Time if value >= 100.0 => {
                    let times = 1.0 + value / 100.0;
                    format!("{new} is slower than {old}, taking {times:.1} times as long")
                }
                Unit::Time if low > 0.0 => {
                    format!("{new} is slower than {old}, taking {size:.1}% more time")
                }
                Unit::Time => format!("{new} is faster than {old}, taking {size:.1}% less time"),
                _ if low > 0.0 => format!("{new} has {size:.1}% more than {old}"),
                _ => format!("{new} has {size:.1}% fewer than {old}"),
            };
            lines.push(format!("{name}: {finding}."));
            lines.extend(change.resolution().map(|least| {
                let least = least.max(0.1);
                format!("The smallest change that {rounds} rounds could have seen is {least:.1}%.")
            }));
        }
        lines
    }

    /// Explains why a finding got its verdict. The text is not yet escaped for output.
    pub(super) fn explain(&self, rule: &Rule, finding: &Finding) -> String {
        let mut parts = Vec::new();
        if let Some(Estimate { value, interval, .. }) = finding.estimate {
            let verb = if rule.is_relative() { "changed by" } else { "is" };
            let mut text = format!("{} {verb} {}", rule.metric.name(), show_for(rule, value));
            if let Some(bounds) = interval {
                text += &format!(" ({})", bounds.map(|it| show_for(rule, it)).join(" to "));
            }
            parts.push(text);
        }
        match finding.verdict {
            Verdict::Undecided(why) => parts.push(self.reason(why, finding.place)),
            Verdict::Passed => parts.push("a value past the limit is not ruled out".to_owned()),
            Verdict::Tripped => {}
        }
        parts.join("; ")
    }

    /// Returns `why`, unescaped. If it is `UNPAIRED`, adds both commands' counts of unpaired hits.
    fn reason(&self, why: &str, place: Option<(usize, usize)>) -> String {
        let (Some((row, command)), UNPAIRED) = (place, why) else { return why.to_owned() };
        let [new, old] = [command, 0].map(|at| {
            let Pairing { spans, unpaired: [starts, ends] } =
                Pairing::total(&self.estimator.rounds.rows[row], at);
            let [starts, ends] = [count(starts, "start"), count(ends, "end")];
            format!(
                "`{}` left {starts} and {ends} beside {}",
                self.commands[at].name,
                count(spans, "span")
            )
        });
        format!("{why}: {new}, and {old}")
    }

    /// The unescaped prefix that names a row and command, such as `a:begin => a:end: new: `.
    fn place(&self, place: Option<(usize, usize)>) -> String {
        let Some((row, command)) = place else { return String::new() };
        let name = &self.estimator.rounds.rows.keys()[row];
        if self.commands.len() <= 2 {
            return format!("{name}: ");
        }
        format!("{name}: {}: ", self.commands[command].label)
    }

    pub(crate) fn verdicts(&self) -> Vec<(Verdict, String)> {
        let mut lines = Vec::new();
        if self.judgements.is_empty() {
            lines.extend(self.first_doubt().map(|(place, why)| {
                let line = format!("undecided: {}{}", self.place(place), self.reason(why, place));
                (Verdict::Undecided(why), line)
            }));
        }
        for judgement in self.judgements {
            let Judgement { rule, findings, .. } = judgement;
            if findings.is_empty() {
                lines.push((Verdict::Passed, format!("passed: {rule}")));
            }
            let has_passed = judgement.verdict() == Verdict::Passed;
            let mut findings =
                findings.iter().filter(|it| has_passed || it.verdict != Verdict::Passed);
            for finding in findings.by_ref().take(MAX_FINDINGS) {
                let place = self.place(finding.place);
                let why = self.explain(rule, finding);
                let line = format!("{}: {rule}: {place}{why}", word(finding.verdict));
                lines.push((finding.verdict, line));
            }
            if let Some(next) = findings.next() {
                let more = count(1 + findings.count() as u64, "more finding");
                lines.push((next.verdict, format!("and {more} of {rule}")));
            }
        }
        lines.into_iter().map(|(verdict, line)| (verdict, safe(&line).into_owned())).collect()
    }

    /// The first reason to distrust the comparison, and the row and command it applies to, if any.
    fn first_doubt(&self) -> Option<(Option<(usize, usize)>, &'static str)> {
        let rounds = self.estimator.rounds;
        if let Some(why) = rounds.doubt {
            return Some((None, why));
        }
        if rounds.interrupted {
            return Some((None, "the rounds were interrupted"));
        }
        for (at, row) in rounds.rows.values().enumerate() {
            for command in rounds.judged() {
                if let Some(why) = row.absence(command).or(rounds.doubt_of(row)) {
                    return Some((Some((at, command)), why));
                }
                if self.estimator.differs_in_unpaired(row, command) {
                    return Some((Some((at, command)), UNPAIRED));
                }
            }
        }
        None
    }
}
