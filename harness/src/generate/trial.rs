//! Runs the command a few times, and writes down what held each time.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use sdt_tracer::internal::count;
use sdt_tracer::{Error, Event, Result};

use super::dependence::{self, Fired};
use super::draft::Draft;
use super::guess;
use super::head::Head;
use super::toml::string;
use crate::contract::{Contract, Settings};
use crate::facts::Facts;
use crate::files::Files;
use crate::marker_id::{ByMarker, MarkerId};
use crate::report::{MarkerRow, Verdict};
use crate::rules::{program, statics};
use crate::sandbox::{Observed, Probe};
use crate::scenario::Runner;

/// A rule is written down only if it holds in this many runs.
const RUNS: usize = 3;

/// The words by which projects tell the two markers of a span apart.
const OPENERS: [&str; 4] = ["start", "begin", "enter", "entry"];
const CLOSERS: [&str; 7] = ["done", "end", "return", "exit", "stop", "finish", "leave"];

/// A contract whose scenario has no rules yet.
pub(super) struct Trial<'a> {
    head: &'a Head<'a>,
    files: &'a Files,
    text: String,
    contract: Contract,
    rows: ByMarker<MarkerRow>,
    settings: Settings,
}

impl<'a> Trial<'a> {
    fn new(head: &'a Head<'a>, files: &'a Files, text: String) -> Result<Self> {
        let contract = head.parse(text.clone(), files)?;
        let rows = statics::check(&contract, files).rows;
        Ok(Self { head, files, text, contract, rows, settings: head.settings(files) })
    }

    /// One run that arms the markers of whatever it loads.
    pub(super) fn of_every_marker(head: &'a Head<'a>, files: &'a Files) -> Result<Observed> {
        // A contract must list some marker.
        let text = format!("{}markers.\"none:none\" = {{}}\n{}", head.top()?, head.scenario()?);
        let trial = Self::new(head, files, text)?;
        // perf arms only the files that it was told of.
        let backend = sdt_tracer::Backend::Ptrace;
        let probes = [Probe::Written("*:*".to_owned())];
        let run = trial.runner().trace_probes(&trial.contract.scenarios[0], &probes, backend)?.run;
        trial.require_success(&run).map(|()| run)
    }

    fn runner(&self) -> Runner<'_> {
        Runner {
            rules: &self.contract.markers,
            rows: &self.rows,
            files: self.files,
            variables: &self.settings.variables,
            directory: self.head.directory.clone(),
            buffer: None,
            keep: false,
        }
    }

    fn require_success(&self, run: &Observed) -> Result<()> {
        let remedy = match run.status() {
            Some(status) if status == self.contract.scenarios[0].exit.value => return Ok(()),
            Some(_) => {
                "it runs in an empty directory, with no network: give it whole paths, --setup, --env \
                 or --user; if it should end so, pass --exit"
            }
            None => "name a command that ends by itself, or raise --timeout",
        };
        Err(Error::new(format!("the command {}", with_output(run))).with_remedy(remedy))
    }

    fn run(&self, markers: &BTreeSet<MarkerId>) -> Result<Observed> {
        let scenario = &self.contract.scenarios[0];
        let run = self.runner().trace(scenario, markers, self.head.options.backend)?.run;
        self.require_success(&run)?;
        match run.gaps.first() {
            None => Ok(run),
            Some(gap) => Err(Error::new(format!("events are missing: {gap}"))
                .with_remedy("name a command that does less, or use --backend ptrace")),
        }
    }

    fn name(&self, marker: MarkerId) -> &str {
        &self.contract.markers[marker].name
    }

    /// Adds a `pair` for markers that are named like one and paired in every run, and a comment
    /// for those that did not.
    fn pairs(&self, draft: &mut Draft, fired: &[Fired], facts: &[Facts<'_>]) -> Result<()> {
        let names: HashSet<&str> = fired.iter().map(|it| self.name(it.marker)).collect();
        let mut candidates: Vec<(&str, String)> = Vec::new();
        for start in fired.iter().map(|it| self.name(it.marker)) {
            let stems = OPENERS.iter().filter_map(|opener| start.strip_suffix(opener));
            let ends = stems.flat_map(|stem| CLOSERS.map(|closer| format!("{stem}{closer}")));
            candidates.extend(ends.filter(|end| names.contains(&**end)).map(|end| (start, end)));
        }
        let table = |(start, end): &(&str, String)| {
            format!("\n[[scenario.pair]]\nstart = {}\nend = {}\n", string(start), string(end))
        };
        let text = self.text.clone() + &candidates.iter().map(table).collect::<String>();
        let contract = self.head.parse(text, self.files)?;
        for (candidate, rule) in candidates.iter().zip(&contract.scenarios[0].rules) {
            let mut checks = facts.iter().flat_map(|facts| rule.check(facts));
            let Some(broken) = checks.find(|check| check.verdict() != Verdict::Passed) else {
                draft.scenario += &table(candidate);
                continue;
            };
            let (start, end) = candidate;
            let why = broken.findings.first().map(|it| it.message.clone()).or(broken.blocked);
            draft.comment(
                start,
                format!("It did not pair with {end} in each thread: {}.", why.unwrap_or_default()),
            );
        }
        Ok(())
    }

    fn dependences(&self, draft: &mut Draft, fired: &[Fired], say: &dyn Fn(&str)) -> Result<()> {
        let sites = self.files.all.iter().flat_map(|file| file.sites());
        let visible = sites.filter(|site| site.semaphore.is_some());
        let visible: BTreeSet<MarkerId> =
            visible.filter_map(|it| self.contract.markers.id(&it.marker())).collect();
        let runner = self.runner();
        let count_hits = |markers: &BTreeSet<MarkerId>| {
            let run =
                self.run(markers).map_err(|error| error.during("with fewer markers armed"))?;
            Ok(runner.facts(&self.contract.scenarios[0], &run).0.hits.map(|_, hits| hits.len()))
        };
        for found in dependence::find(fired, &Vec::from_iter(visible), &count_hits, say)? {
            let name = self.name(found.fired.marker);
            let text = format!(
                "{name} depends on {}: it fired {} with every marker armed, and {} alone",
                found.on.map_or("other markers", |other| self.name(other)),
                count(found.fired.least as u64, "time"),
                count(found.alone as u64, "time"),
            );
            say(&text);
            draft.comment(name, text + ". A rule with `alone = true` checks this.");
        }
        Ok(())
    }
}

fn with_output(run: &Observed) -> String {
    let output = run.tails().join(" | ");
    format!("{}{}{output}", program::ending(run), if output.is_empty() { "" } else { ": " })
}

/// Adds the scenario to `draft`, with the rules that hold, and what the runs show of each marker.
pub(super) fn fill_in(
    draft: &mut Draft,
    head: &Head<'_>,
    files: &Files,
    say: &dyn Fn(&str),
) -> Result<()> {
    draft.scenario = head.scenario()?;
    for entry in draft.entries.values_mut() {
        guess::prepare(entry);
    }
    let trial = Trial::new(head, files, draft.text(head))?;
    let scenario = &trial.contract.scenarios[0];
    let mut runs = Vec::new();
    for number in 1..=RUNS {
        say(&format!("run {number} of {RUNS}"));
        let run = trial.run(&scenario.traced)?;
        if run.events.iter().all(|event| event.kind().is_none()) {
            return Err(Error::new(format!(
                "the command fired no marker, and {}",
                with_output(&run)
            ))
            .with_remedy(
                "it must run the binary that you named, from an empty directory and with no network",
            ));
        }
        runs.push(run);
    }
    let runner = trial.runner();
    let facts: Vec<Facts<'_>> = runs.iter().map(|run| runner.facts(scenario, run).0).collect();
    let mut fired = Vec::new();
    for (marker, rule) in trial.contract.markers.iter() {
        let hits: Vec<&Event> =
            facts.iter().flat_map(|it| &it.hits[marker]).map(|hit| hit.event).collect();
        if let Some(entry) = draft.entries.get_mut(&rule.name) {
            guess::apply(entry, &hits);
        }
        let least = facts.iter().map(|facts| facts.hits[marker].len()).min().unwrap_or(0);
        match (least, hits.len()) {
            _ if !trial.rows[marker].is_armable => {}
            (0, 0) => draft.comment(&rule.name, "It never fired.".to_owned()),
            (0, _) => draft.comment(&rule.name, "It fired in only some of the runs.".to_owned()),
            (_, all) => fired.push(Fired { marker, least, is_steady: all == least * RUNS }),
        }
    }
    for it in &fired {
        let _ = writeln!(
            draft.scenario,
            "\n[[scenario.expect]]\nmarker = {}",
            string(trial.name(it.marker))
        );
        if it.is_steady && head.options.exact_counts {
            let _ = writeln!(draft.scenario, "count = {}", it.least);
        }
    }
    trial.pairs(draft, &fired, &facts)?;
    trial.dependences(draft, &fired, say)
}
