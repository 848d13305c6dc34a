//! Runs one scenario in the sandbox, and judges what it showed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;

use sdt_tracer::internal::count;
use sdt_tracer::{Backend, Error, ErrorKind, Origin, Result};

use crate::contract::{Markers, Scenario};
use crate::facts::{Facts, Hit, TaskEvent};
use crate::files::Files;
use crate::loaded::Loaded;
use crate::marker_id::{ByMarker, MarkerId};
use crate::report::{Check, Code, Finding, MarkerRow, Run, Section};
use crate::rules::program;
use crate::sandbox::{self, Job, Observed, Probe, Scratch, Tracing};

/// What all scenarios of one contract share.
pub(crate) struct Runner<'a> {
    pub(crate) rules: &'a Markers,
    pub(crate) rows: &'a ByMarker<MarkerRow>,
    pub(crate) files: &'a Files,
    /// The contract's directory, as an absolute path.
    pub(crate) directory: PathBuf,
    pub(crate) backend: Backend,
    pub(crate) buffer: Option<u64>,
}

/// A marker, one of its sites, and how many hits that site had.
pub(crate) type Reached = (MarkerId, Origin, u64);

impl Runner<'_> {
    fn variables(&self) -> [(&'static str, &Path); 2] {
        [("SDT_BINARY", self.files.binary().path()), ("SDT_CONTRACT_DIR", &self.directory)]
    }

    /// Fills in our own two `${NAME}`s. All else is left for the command.
    fn expand(&self, mut text: &str) -> OsString {
        let mut out = OsString::new();
        while let Some((before, after)) = text.split_once("${") {
            out.push(before);
            let mut variables = self.variables().into_iter();
            let known = variables.find_map(|(name, value)| {
                Some((value, after.strip_prefix(name)?.strip_prefix('}')?))
            });
            let (value, rest) = known.unwrap_or((Path::new("${"), after));
            out.push(value);
            text = rest;
        }
        out.push(text);
        out
    }

    /// A program with a slash in its name counts from the contract, not from the scratch directory.
    fn command(&self, words: &[String]) -> Vec<OsString> {
        let mut argv: Vec<OsString> = words.iter().map(|word| self.expand(word)).collect();
        if words[0].contains('/') {
            argv[0] = self.directory.join(&argv[0]).into();
        }
        argv
    }

    fn tracing(&self, scenario: &Scenario, backend: Backend) -> Option<Tracing> {
        let armed = scenario
            .traced
            .iter()
            .filter(|&&id| self.rows[id].is_armable)
            .map(|&id| &self.rules[id]);
        let probes: Vec<Probe> = armed
            .map(|rule| {
                let types = rule.params().iter().map(|param| param.ty.map(|ty| ty.to_string()));
                Probe::Marker(rule.name.clone(), types.collect())
            })
            .collect();
        let files =
            self.files.all[..self.files.named].iter().map(|file| file.path().into()).collect();
        let backend = backend.to_string();
        (!probes.is_empty()).then_some(Tracing { probes, files, backend, buffer: self.buffer })
    }

    pub(crate) fn trace(&self, scenario: &Scenario, backend: Backend) -> Result<Observed> {
        sandbox::on_backend(backend, |backend| self.observe(scenario, Some(backend)))
    }

    /// Runs the set-up and the command, traced unless `backend` is `None`.
    fn observe(&self, scenario: &Scenario, backend: Option<Backend>) -> Result<Observed> {
        let scratch = Scratch::new(scenario.user.as_deref())?;
        let ours = self.variables().map(|(name, value)| (name.into(), value.into()));
        let theirs = scenario.env.iter().map(|(name, value)| (name.into(), self.expand(value)));
        let job = |argv: Vec<OsString>| Job {
            argv,
            env: ours.iter().cloned().chain(theirs.clone()).collect(),
            stdin: Vec::new(),
            timeout: scenario.timeout.value,
            tracing: None,
        };
        if let Some(setup) = &scenario.setup {
            let run = sandbox::run(&scratch, &job(self.command(setup)))?;
            if run.status() != Some(sdt_tracer::Status::Exited(0)) {
                let ending = program::ending(&run);
                let words = run.stderr.tail().join(" | ");
                return Err(Error::new(format!("`setup` {ending}: {words}")));
            }
        }
        let argv = match &scenario.command {
            Some(command) => self.command(command),
            None => {
                let args = scenario.args.iter().map(|arg| self.expand(arg));
                [self.files.binary().path().into()].into_iter().chain(args).collect()
            }
        };
        let tracing = backend.and_then(|backend| self.tracing(scenario, backend));
        let job = Job { stdin: scenario.stdin.clone().into(), tracing, ..job(argv) };
        let mut run = sandbox::run(&scratch, &job)?;
        // The scratch directory's name is random, and would make the output differ between runs.
        for output in [&mut run.stdout, &mut run.stderr] {
            scratch.anonymise(&mut output.bytes);
        }
        Ok(run)
    }

    /// For each kind of the run: its marker and site, unless it lies in a file not under test.
    fn sites(&self, run: &Observed) -> Vec<Option<(MarkerId, Origin)>> {
        let site = |kind: &sdt_tracer::Kind| {
            let origin = kind.origin.as_ref()?;
            let file = self.files.find(&origin.path)?;
            let marker = self.rules.id(&kind.name)?;
            Some((marker, Origin::new(file.path(), origin.address)))
        };
        run.cx.kinds().iter().map(site).collect()
    }

    pub(crate) fn facts<'a>(&'a self, run: &'a Observed) -> Facts<'a> {
        let sites = self.sites(run);
        let mut hits = self.rules.map(|_, _| Vec::new());
        let mut task_events = Vec::new();
        let mut number = 0;
        for event in &run.events {
            let Some(kind) = event.kind() else {
                task_events.push(TaskEvent { after: number, event });
                continue;
            };
            number += 1;
            if let Some((marker, _)) = sites[kind.index()] {
                hits[marker].push(Hit { marker, number, event });
            }
        }
        Facts {
            rules: self.rules,
            rows: self.rows,
            hits,
            task_events,
            loaded: Loaded::of(run, self.files),
            complete: run.gaps.is_empty(),
            distorted: run.cx.quality().distorted,
        }
    }

    pub(crate) fn run(&self, scenario: &Scenario) -> (Section, Vec<Reached>) {
        let section =
            Section { is_scenario: true, ..Section::new(&scenario.name.value, Vec::new()) };
        // The scenario's own choice counts unless the user named a back end.
        let pinned = scenario.backend.as_ref().filter(|_| self.backend == Backend::Auto);
        match self.judge(scenario, pinned.map_or(self.backend, |pinned| pinned.value)) {
            Ok((checks, run, reached)) => (Section { checks, run: Some(run), ..section }, reached),
            Err(error) => {
                let finding = match pinned.filter(|_| error.kind() == ErrorKind::Unavailable) {
                    Some(pinned) => Finding::new(Code::NoBackend, error.cause()).at(&pinned.span),
                    None => Finding::new(Code::CannotRun, error.cause()).at(&scenario.name.span),
                };
                let finding = error.remedy().into_iter().fold(finding, Finding::help);
                (
                    Section { checks: vec![Check::new("the command runs", [finding])], ..section },
                    Vec::new(),
                )
            }
        }
    }

    fn judge(
        &self,
        scenario: &Scenario,
        backend: Backend,
    ) -> Result<(Vec<Check>, Run, Vec<Reached>)> {
        let start = Instant::now();
        let run = self.trace(scenario, backend)?;
        let facts = self.facts(&run);
        let mut checks = program::check(scenario, &run);
        if let Some(span) = &scenario.same_untraced {
            checks.push(program::same_untraced(span, &run, &self.observe(scenario, None)?));
        }
        checks.extend(scenario.check_hits(&facts));

        let mut notes = run.notes.clone();
        let mut hits = vec![0; run.cx.kinds().len()];
        for kind in run.events.iter().filter_map(|event| event.kind()) {
            hits[kind.index()] += 1;
        }
        let mut reached = Vec::new();
        for ((site, kind), hits) in self.sites(&run).into_iter().zip(run.cx.kinds()).zip(hits) {
            match (site, &kind.origin) {
                (Some((marker, origin)), _) => reached.push((marker, origin, hits)),
                (None, Some(Origin { path, .. })) if hits > 0 => notes.push(format!(
                    "left out {} of {} in {}, which is not a file under test",
                    count(hits, "hit"),
                    kind.name,
                    path.display()
                )),
                (None, _) => {}
            }
        }
        let run = Run {
            backend: run.cx.quality().backend.clone(),
            isolated: run.unisolated.is_none(),
            complete: facts.complete,
            hits: facts.hits.values().map(|hits| hits.len() as u64).sum(),
            elapsed: start.elapsed(),
            notes,
        };
        Ok((checks, run, reached))
    }
}
