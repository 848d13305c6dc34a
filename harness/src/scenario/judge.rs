//! Runs and checks one scenario, including extra runs for keys such as `alone` and `same_untraced`.

use std::path::Path;
use std::time::Instant;

use nix::unistd::geteuid;
use sdt_tracer::internal::count;
use sdt_tracer::{Backend, ErrorKind, Origin, Result};

use super::alone;
use super::runner::Runner;
use crate::contract::Scenario;
use crate::facts::Facts;
use crate::marker_id::MarkerId;
use crate::report::{Blocker, Check, Code, Finding, Run, Section, Verdict};
use crate::rules::placeholders::Placeholders;
use crate::rules::snapshot::{self, OnMismatch};
use crate::rules::{hits, program, server, strings, verify, xfail};
use crate::sandbox::{Execution, Observed};

/// A marker, one of its sites, and how many hits that site had.
pub(crate) type Reached = (MarkerId, Origin, u64);

pub(crate) struct Judge<'a> {
    pub(crate) runner: Runner<'a>,
    pub(crate) contract: &'a Path,
}

impl Judge<'_> {
    pub(crate) fn run(&self, scenario: &Scenario) -> (Section, Vec<Reached>) {
        let section =
            Section { is_scenario: true, ..Section::new(&scenario.name.value, Vec::new()) };
        // Use the scenario's `backend`, unless the user named one with `--backend`.
        let asked = self.runner.flags.backend;
        let pinned = if asked == Backend::Auto { scenario.backend.as_ref() } else { None };
        match self.judge(scenario, pinned.map_or(asked, |pinned| pinned.value)) {
            Ok((checks, run, reached)) => (Section { checks, run: Some(run), ..section }, reached),
            Err(error) => {
                let mut finding = match pinned {
                    Some(pinned) if error.kind() == ErrorKind::Unavailable => {
                        Finding::new(Code::NoBackend, error.cause()).at(&pinned.span)
                    }
                    _ => Finding::new(Code::CannotRun, error.cause()).at(&scenario.name.span),
                };
                finding.help = error.remedy().map(str::to_owned);
                let checks = vec![Check::new("the command runs", [finding])];
                (Section { checks, ..section }, Vec::new())
            }
        }
    }

    fn judge(
        &self,
        scenario: &Scenario,
        backend: Backend,
    ) -> Result<(Vec<Check>, Run, Vec<Reached>)> {
        let start = Instant::now();
        let execution = self.runner.trace(scenario, &scenario.traced, backend)?;
        let run = &execution.run;
        let (mut facts, window) = self.runner.facts(scenario, run);
        let not_ready = server::not_ready(scenario, run, self.runner.rules);
        let not_run = program::skipped(scenario, run).or(not_ready);
        let complete = facts.complete && not_run.is_none();
        let hits: u64 = facts.hits.values().map(|hits| hits.len() as u64).sum();
        let checks = match not_run {
            Some(finding) => {
                let mut checks = vec![Check::new("the command runs", [finding])];
                checks.extend(broken_before_giving_up(scenario, run, &facts));
                facts.give_up(Blocker::Doubt("the scenario did not run".to_owned()));
                checks
            }
            None => self.checks(scenario, backend, &execution, &facts, window)?,
        };
        let has_failed = checks.iter().any(|check| check.verdict() >= Verdict::Inconclusive);
        let show_all = self.runner.flags.show_output;
        let streams = if has_failed || show_all { run.streams() } else { Vec::new() };
        let output = streams
            .into_iter()
            .map(|(name, it)| (name, if show_all { it.lines() } else { it.excerpt() }));
        let (reached, foreign) = self.reached(run, &facts);
        let run = Run {
            backend: run.cx.quality().backend.clone(),
            isolated: run.unisolated.is_none(),
            complete,
            hits,
            elapsed: start.elapsed(),
            output: output.collect(),
            directory: self.runner.flags.keep.then(|| execution.scratch.keep()),
            notes: [run.notes.clone(), foreign, self.unapplied(scenario, run)].concat(),
        };
        Ok((checks, run, reached))
    }

    /// A note for each setting of the scenario that had no effect.
    fn unapplied(&self, scenario: &Scenario, run: &Observed) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(pinned) = &scenario.backend
            && ![Backend::Auto, pinned.value].contains(&self.runner.flags.backend)
        {
            notes.push(format!("--backend overrides `backend = \"{}\"`", pinned.value));
        }
        if let Some(user) = &scenario.user
            && !geteuid().is_root()
        {
            notes.push(format!("it ran as you, because only root can become `{user}`"));
        }
        if run.server.as_ref().is_some_and(|server| server.ready.is_some() && !server.was_signalled)
        {
            notes.push("the server ended by itself, before it could be sent its signal".to_owned());
        }
        for name in &scenario.unset_in_stdin {
            notes.push(format!("${{{name}}} has no value, so `stdin` holds it as written"));
        }
        if self.runner.flags.accept
            && scenario.snapshot.is_some()
            && expects_wrong_snapshot(scenario)
        {
            notes.push("--accept leaves a snapshot that `xfail` covers as it is".to_owned());
        }
        notes
    }

    fn checks(
        &self,
        scenario: &Scenario,
        backend: Backend,
        execution: &Execution,
        facts: &Facts<'_>,
        window: Vec<Check>,
    ) -> Result<Vec<Check>> {
        let run = &execution.run;
        let mut checks = program::check(scenario, run);
        if let Some(span) = &scenario.same_untraced {
            checks.push(program::same_untraced(span, run, &self.runner.run_untraced(scenario)?));
        }
        checks.extend(window);
        let mut of_rules: Vec<Vec<Check>> =
            scenario.rules.iter().map(|it| hits::check(it, facts)).collect();
        // Skip the `alone` runs if the main run already went wrong, as they would prove nothing.
        if program::check_run(scenario, run).iter().all(|it| it.verdict() < Verdict::Inconclusive) {
            alone::check(&self.runner, scenario, backend, &mut of_rules)?;
        }
        for (rule, own) in scenario.rules.iter().zip(of_rules) {
            let what = format!("the rule for {}", facts.names(&rule.markers.value, ", "));
            checks.extend(xfail::apply(rule.xfail.as_ref(), &what, own));
        }
        checks.extend(self.snapshot(scenario, execution, facts)?);
        checks.extend(self.verify(scenario, execution, facts)?);
        // A rule may have reported the same value, and its `xfail` may expect that.
        if !checks.iter().flat_map(|it| &it.findings).any(|it| it.code == Code::Unreadable) {
            checks.extend(strings::check(facts));
        }
        let mut checks = xfail::apply(scenario.xfail.as_ref(), "the scenario", checks);
        xfail::excuse_gone_markers(&mut checks);
        Ok(checks)
    }

    fn snapshot(
        &self,
        scenario: &Scenario,
        Execution { run, scratch }: &Execution,
        facts: &Facts<'_>,
    ) -> Result<Option<Check>> {
        let Some(snapshot) = &scenario.snapshot else { return Ok(None) };
        let name = "the hits are those of the snapshot";
        let status = match (facts.blocker_of_all(&scenario.traced), run.status()) {
            (None, Some(status)) => status,
            (blocker, _) => {
                let why = blocker
                    .unwrap_or_else(|| Blocker::Failure("the command ran out of time".to_owned()));
                return Ok(Some(Check::new(name, None).blocked(Some(why))));
            }
        };
        let on_mismatch = if expects_wrong_snapshot(scenario) {
            OnMismatch::Report
        } else if self.runner.flags.accept {
            OnMismatch::Accept
        } else {
            OnMismatch::Propose
        };
        let header = snapshot::header(self.contract, &scenario.name.value);
        let placeholders = Placeholders::new(self.runner.variables, &scratch.work_directory());
        let finding =
            snapshot::check(snapshot, facts, status, &placeholders, &header, on_mismatch)?;
        Ok(Some(Check::new(name, finding)))
    }

    fn verify(
        &self,
        scenario: &Scenario,
        execution: &Execution,
        facts: &Facts<'_>,
    ) -> Result<Option<Check>> {
        let Some(words) = &scenario.verify else { return Ok(None) };
        let name = "`verify` accepts the hits";
        if let blocker @ Some(_) = facts.blocker_of_all(&scenario.traced) {
            return Ok(Some(Check::new(name, None).blocked(blocker)));
        }
        if let Some(finding) = facts.any_ambiguity(|_| true) {
            return Ok(Some(Check::new(name, [finding.at(&words.span)])));
        }
        let input = verify::input(facts)?;
        let finding =
            match self.runner.run_beside(scenario, &execution.scratch, &words.value, input) {
                Ok(run) => verify::finding(&words.span, &run),
                Err(error) => Some(Finding::new(Code::CannotRun, error.cause()).at(&words.span)),
            };
        Ok(Some(Check::new(name, finding)))
    }

    /// Counts each site's hits for coverage. Also returns notes on hits in files not under test.
    fn reached(&self, run: &Observed, facts: &Facts<'_>) -> (Vec<Reached>, Vec<String>) {
        let kinds = run.cx.kinds();
        let fired = run.hits_by_kind(run.events.iter());
        let judged = facts.hits.values().flatten().chain(&facts.boundaries);
        let judged = run.hits_by_kind(judged.map(|hit| hit.event));
        let mut reached = Vec::new();
        let mut notes = Vec::new();
        for (at, site) in self.runner.sites(run).into_iter().enumerate() {
            match (site, &kinds[at].origin) {
                (Some((marker, origin)), _) => reached.push((marker, origin, judged[at])),
                (None, Some(Origin { path, .. })) if fired[at] > 0 => notes.push(format!(
                    "left out {} of {} in {}, which is not a file under test",
                    count(fired[at], "hit"),
                    kinds[at].name,
                    path.display()
                )),
                (None, _) => {}
            }
        }
        (reached, notes)
    }
}

fn expects_wrong_snapshot(scenario: &Scenario) -> bool {
    scenario.xfail.as_ref().is_some_and(|xfail| xfail.value.covers(Code::WrongSnapshot))
}

/// Checks a run that exited with `skip_exit`, or whose server never became ready. Returns only the
/// failures that would still stand if the run had gone on and produced more hits.
fn broken_before_giving_up(scenario: &Scenario, run: &Observed, facts: &Facts<'_>) -> Vec<Check> {
    let mut broken = Vec::new();
    if let Some((wanted, server)) = scenario.server.as_ref().zip(run.server.as_ref())
        && server.ready.is_some()
    {
        let checks = vec![server::check_end(wanted, server)];
        broken.extend(xfail::apply(scenario.xfail.as_ref(), "the scenario", checks));
    }
    for rule in &scenario.rules {
        let checks = xfail::apply(rule.xfail.as_ref(), "the rule", hits::check(rule, facts));
        broken.extend(xfail::apply(scenario.xfail.as_ref(), "the scenario", checks));
    }
    xfail::excuse_gone_markers(&mut broken);
    for check in &mut broken {
        check
            .findings
            .retain(|it| it.verdict == Verdict::Failed && it.code != Code::UnexpectedPass);
    }
    broken.retain(|check| !check.findings.is_empty());
    broken
}
