//! Runs the command a few times, and adds the rules that held in every run to the new contract.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;

use sdt_tracer::internal::{backends, count};
use sdt_tracer::{Backend, Error, Event, Result};

use super::dependence::{self, Dependence, Fired};
use super::draft::Draft;
use super::guess;
use super::head::Head;
use super::toml::{string, xfail};
use crate::contract::{Contract, Settings};
use crate::facts::Facts;
use crate::files::Files;
use crate::flags::Flags;
use crate::marker_id::{ByMarker, MarkerId};
use crate::report::{Code, MarkerRow, Verdict};
use crate::rules::{hits, program, server, statics, strings};
use crate::sandbox::{Observed, Probe};
use crate::scenario::{Runner, Stake};

/// How many trial runs to make. A rule goes into the contract only if it holds in all of them.
const RUNS: usize = 3;

/// Common name suffixes of markers that start a span. `CLOSERS` has those of markers that end one.
const OPENERS: [&str; 4] = ["start", "begin", "enter", "entry"];
const CLOSERS: [&str; 7] = ["done", "end", "return", "exit", "stop", "finish", "leave"];

/// A draft contract that has a scenario but no rules yet, with everything needed to run it.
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

    /// Runs the command once, with every marker armed in every file that it loads.
    pub(super) fn of_every_marker(head: &'a Head<'a>, files: &'a Files) -> Result<Observed> {
        // An empty marker list is an error, so list the marker that `--ready` names, or a dummy.
        let listed = match &head.options.ready {
            Some((kind, marker)) if kind == "marker" => marker,
            _ => "none:none",
        };
        let text =
            format!("{}markers.{} = {{}}\n{}", head.top()?, string(listed), head.scenario()?);
        let trial = Self::new(head, files, text)?;
        // Use ptrace, because perf arms only the files that are known in advance.
        let backend = Backend::Ptrace;
        let probes = [Probe::Written("*:*".to_owned())];
        let run =
            trial.runner().trace_probes(&trial.contract.scenarios[0], &probes, backend, false)?.run;
        trial.require_success(&run).map(|()| run)
    }

    fn runner(&self) -> Runner<'_> {
        Runner {
            rules: &self.contract.markers,
            rows: &self.rows,
            files: self.files,
            variables: &self.settings.variables,
            directory: self.head.directory.clone(),
            flags: Flags::default(),
            stake: Stake::Counts,
        }
    }

    fn require_success(&self, run: &Observed) -> Result<()> {
        let scenario = &self.contract.scenarios[0];
        let server = scenario.server.as_ref().zip(run.server.as_ref());
        let wrong_end = || server.and_then(|(it, run)| server::check_end(it, run).findings.pop());
        if let Some(fault) =
            server::not_ready(scenario, run, &self.contract.markers).or_else(wrong_end)
        {
            let cause = [vec![fault.message], fault.evidence].concat().join(" | ");
            return Err(Error::new(cause).with_remedy(
                "it must stay in the foreground of an empty directory, give the sign of --ready, \
                     and end at the signal of --stop",
            ));
        }
        let remedy = match run.status() {
            Some(status) if status == scenario.exit.value => return Ok(()),
            Some(_) => {
                "it runs in an empty directory, with no network: give it whole paths, --setup, --env \
                 or --user; if it should end so, pass --exit"
            }
            None => "name a command that ends by itself, or raise --timeout",
        };
        Err(Error::new(format!("the command {}", with_output(run))).with_remedy(remedy))
    }

    fn run(&self, markers: &BTreeSet<MarkerId>, backend: Backend) -> Result<Observed> {
        let scenario = &self.contract.scenarios[0];
        let run = self.runner().trace(scenario, markers, backend)?.run;
        self.require_success(&run)?;
        match run.gaps.first() {
            None => Ok(run),
            Some(gap) => Err(Error::new(format!("events are missing: {gap}"))
                .with_remedy("name a command that does less, or use --backend ptrace")),
        }
    }

    /// Runs the command once on each back end except `used`. Back ends differ in speed, so this
    /// exposes markers that depend on timing, which the contract must not expect.
    fn runs_on_other_backends(&self, used: Option<&str>, say: &dyn Fn(&str)) -> Vec<Observed> {
        let mut runs = Vec::new();
        for backend in backends().filter(|backend| Some(&*backend.to_string()) != used) {
            match self.run(&self.contract.scenarios[0].traced, backend) {
                Ok(run) => {
                    say(&format!("ran it under {backend} too"));
                    runs.push(run);
                }
                Err(error) => say(&format!("not tried under {backend}: {}", error.cause())),
            }
        }
        runs
    }

    fn name(&self, marker: MarkerId) -> &str {
        &self.contract.markers[marker].name
    }

    /// Finds markers named like `x_start` and `x_done`. Adds a `pair` rule if they paired in every
    /// run, and otherwise a comment.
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
            let mut checks = facts.iter().flat_map(|facts| hits::check(rule, facts));
            let Some(broken) = checks.find(|check| check.verdict() != Verdict::Passed) else {
                draft.scenario += &table(candidate);
                continue;
            };
            let (start, end) = candidate;
            let why = broken
                .findings
                .first()
                .map(|it| it.message.clone())
                .or(broken.blocked.map(|why| why.to_string()));
            draft.comment(
                start,
                format!("It did not pair with {end} in each thread: {}.", why.unwrap_or_default()),
            );
        }
        Ok(())
    }

    /// Finds the markers that fire less often unless another is armed, with a message for each.
    fn dependences(
        &self,
        fired: &[Fired],
        say: &dyn Fn(&str),
    ) -> Result<BTreeMap<MarkerId, (Dependence, String)>> {
        let sites = self.files.all.iter().flat_map(|file| file.sites());
        let visible = sites.filter(|site| site.semaphore.is_some());
        let visible: BTreeSet<MarkerId> =
            visible.filter_map(|it| self.contract.markers.id(&it.marker())).collect();
        let runner = self.runner();
        let count_hits = |markers: &BTreeSet<MarkerId>| {
            let run = self
                .run(markers, self.head.options.backend)
                .map_err(|error| error.during("with fewer markers armed"))?;
            Ok(runner.facts(&self.contract.scenarios[0], &run).0.hits.map(|_, hits| hits.len()))
        };
        let mut dependences = BTreeMap::new();
        for found in dependence::find(fired, &Vec::from_iter(visible), &count_hits, say)? {
            let name = self.name(found.fired.marker);
            let text = format!(
                "{name} depends on {}: it fired {} with every marker armed, and {} alone",
                found.on.map_or("other markers", |other| self.name(other)),
                count(found.fired.least as u64, "time"),
                count(found.alone as u64, "time"),
            );
            say(&text);
            dependences.insert(found.fired.marker, (found, text));
        }
        Ok(dependences)
    }
}

fn with_output(run: &Observed) -> String {
    let output = run.excerpts().join(" | ");
    format!("{}{}{output}", program::ending(run), if output.is_empty() { "" } else { ": " })
}

/// The message about a declared string that is a number, if every run that could tell found one.
fn false_string(facts: &[Facts<'_>]) -> Option<String> {
    let message = |facts| Some(strings::check(facts).pop()?.findings.pop()?.message);
    let in_each: Option<Vec<String>> =
        facts.iter().filter(|it| it.reads_all).map(message).collect();
    in_each?.pop()
}

/// Runs the command a few times, and adds to `draft` a scenario with the rules that always held.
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
        let run = trial.run(&scenario.traced, head.options.backend)?;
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
    if head.options.backend == Backend::Auto {
        let used = runs[0].cx.quality().backend.clone();
        runs.extend(trial.runs_on_other_backends(used.as_deref(), say));
    }
    let runner = trial.runner();
    let facts: Vec<Facts<'_>> = runs.iter().map(|run| runner.facts(scenario, run).0).collect();
    if let Some(reason) = false_string(&facts) {
        say(&format!("marked as a known fault: {reason}"));
        draft.scenario += &xfail(&[Code::Unreadable], None, &reason);
    }
    let mut fired = Vec::new();
    for (marker, rule) in trial.contract.markers.iter() {
        let hits: Vec<&Event> =
            facts.iter().flat_map(|it| &it.hits[marker]).map(|hit| hit.event).collect();
        if let Some(entry) = draft.entries.get_mut(&rule.name) {
            guess::apply(entry, &hits);
        }
        let least = facts.iter().map(|facts| facts.hits[marker].len()).min().unwrap_or(0);
        let row = &trial.rows[marker];
        let comment = match (least, hits.len()) {
            _ if row.sites.is_empty() => continue,
            _ if !row.is_armable => "It could not be armed, so no rule checks it.",
            (0, 0) if facts.iter().any(|it| !it.startup[marker].is_empty()) => {
                "It fired only before the server was ready."
            }
            (0, 0) => "It never fired.",
            (0, _) => "It fired in only some of the runs, so it may depend on timing.",
            (_, all) => {
                fired.push(Fired { marker, least, is_steady: all == least * runs.len() });
                continue;
            }
        };
        draft.comment(&rule.name, comment.to_owned());
    }
    let dependences = trial.dependences(&fired, say)?;
    for it in &fired {
        let marker = string(trial.name(it.marker));
        let _ = writeln!(draft.scenario, "\n[[scenario.expect]]\nmarker = {marker}");
        let dependence = dependences.get(&it.marker);
        if it.is_steady && head.options.exact_counts {
            let _ = writeln!(draft.scenario, "count = {}", it.least);
        } else if let Some((found, _)) = dependence.filter(|(found, _)| found.alone > 0) {
            // Set the minimum above the count that the marker reaches when armed alone. The rule
            // then fails under `alone = true`, which the `xfail` written below expects.
            let least = found.alone.midpoint(it.least) + 1;
            let _ = writeln!(draft.scenario, "count = {{ min = {least} }}");
        }
        if let Some((_, reason)) = dependence {
            let _ =
                write!(draft.scenario, "alone = true\n{}", xfail(&[Code::NotAlone], None, reason));
        }
    }
    trial.pairs(draft, &fired, &facts)
}
