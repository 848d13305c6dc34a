//! Runs a scenario in the sandbox, and collects its hits into `Facts` for the rules to check.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use sdt_tracer::internal::possible_paths;
use sdt_tracer::{Backend, Error, Kind, Nanos, Origin, Result, Status};

use super::readiness::{self, Stake};
use crate::contract::variables::{BINARY, CONTRACT_DIR, Variables};
use crate::contract::{Body, Invocation, Markers, Ready, Scenario, Server};
use crate::facts::{Facts, Hit, TaskEvent};
use crate::files::Files;
use crate::flags::Flags;
use crate::hit_costs::HitCosts;
use crate::loaded::Loaded;
use crate::marker_id::{ByMarker, MarkerId};
use crate::report::{Blocker, Check, Code, MarkerRow};
use crate::rules::{hits, program, strings, window};
use crate::sandbox::{
    self, Execution, Job, Observed, Probe, ReadySign, Scratch, ServerJob, Tracing,
};
use crate::stops::Stops;

pub(crate) struct Runner<'a> {
    pub(crate) rules: &'a Markers,
    pub(crate) rows: &'a ByMarker<MarkerRow>,
    pub(crate) files: &'a Files,
    pub(crate) variables: &'a Variables,
    /// The contract's directory, as an absolute path.
    pub(crate) directory: PathBuf,
    pub(crate) flags: Flags,
    pub(crate) stake: Stake,
}

impl Runner<'_> {
    /// Expands a command's words. A program with a slash in its name is relative to the contract,
    /// not to the scratch directory.
    fn command(&self, words: &[String]) -> Vec<OsString> {
        let mut program = self.variables.expand_program(&words[0]);
        if program.as_encoded_bytes().contains(&b'/') {
            program = self.directory.join(program).into();
        }
        let args = words[1..].iter().map(|word| self.variables.expand(word));
        [program].into_iter().chain(args).collect()
    }

    fn argv(&self, invocation: &Invocation) -> Vec<OsString> {
        match invocation {
            Invocation::Command(words) => self.command(words),
            Invocation::Args(args) => {
                let args = args.iter().map(|arg| self.variables.expand(arg));
                [self.files.binary().path().into()].into_iter().chain(args).collect()
            }
        }
    }

    fn server(&self, server: &Server) -> Result<ServerJob> {
        let ready = match &server.ready.value {
            Ready::Path(path) => ReadySign::Path(self.variables.expand(path)),
            Ready::Port(port) => ReadySign::Port(*port),
            Ready::Stdout(pattern) => ReadySign::Stdout(pattern.clone()),
            Ready::Stderr(pattern) => ReadySign::Stderr(pattern.clone()),
            &Ready::Marker(id) if self.rows[id].is_armable => {
                ReadySign::Marker(self.rules[id].name.clone())
            }
            &Ready::Marker(id) => {
                let name = &self.rules[id].name;
                return Err(Error::new(format!(
                    "the server gets ready by {name}, which could not be armed"
                )));
            }
        };
        Ok(ServerJob {
            argv: self.argv(&server.invocation),
            ready,
            stop: server.stop,
            timeout: server.timeout,
        })
    }

    /// The existing files that the scenario's commands and environment name by an absolute path.
    pub(crate) fn named_files(&self, scenario: &Scenario) -> Vec<PathBuf> {
        let of_server = scenario.server.as_ref().map(|server| &server.invocation);
        let traced = scenario.invocation.iter().chain(of_server).map(|it| self.argv(it));
        let beside = scenario.setup.iter().chain(scenario.verify.as_ref().map(|it| &it.value));
        let env = scenario.env.iter().map(|(_, value)| self.variables.expand(value));
        let words: Vec<OsString> =
            traced.chain(beside.map(|words| self.command(words))).flatten().chain(env).collect();
        let mut paths = Vec::new();
        for path in words.iter().flat_map(|word| possible_paths(word)) {
            // A script may use `$SDT_CONTRACT_DIR`, so expand it as the shell would.
            match path.strip_prefix(format!("${CONTRACT_DIR}")) {
                Ok(rest) => paths.push(self.directory.join(rest)),
                Err(_) => paths.push(path.to_owned()),
            }
        }
        // Skip /dev/stdout and /dev/stderr: ours may be regular files, but a scenario's are pipes.
        let is_stream = |path: &Path| ["/dev/stdout", "/dev/stderr"].iter().any(|it| path == *it);
        paths.retain(|path| path.is_absolute() && path.is_file() && !is_stream(path));
        paths
    }

    fn job(&self, scenario: &Scenario, argv: Vec<OsString>) -> Job {
        let ours = [(BINARY, self.files.binary().path()), (CONTRACT_DIR, &self.directory)];
        let ours = ours.map(|(name, value)| (name.into(), value.into()));
        let theirs =
            scenario.env.iter().map(|(name, value)| (name.into(), self.variables.expand(value)));
        let env = ours.into_iter().chain(theirs).collect();
        Job { argv, env, timeout: scenario.timeout.value, ..Job::default() }
    }

    /// Runs the command `words` untraced in `scratch`. `setup` and `verify` use this.
    pub(super) fn run_beside(
        &self,
        scenario: &Scenario,
        scratch: &Scratch,
        words: &[String],
        stdin: Vec<u8>,
    ) -> Result<Observed> {
        sandbox::run(scratch, &Job { stdin, ..self.job(scenario, self.command(words)) })
    }

    /// Runs the scenario with `markers` armed, except any that cannot be armed.
    pub(crate) fn trace(
        &self,
        scenario: &Scenario,
        markers: &BTreeSet<MarkerId>,
        backend: Backend,
    ) -> Result<Execution> {
        let armed =
            markers.iter().filter(|&&id| self.rows[id].is_armable).map(|&id| &self.rules[id]);
        let mut probes = Vec::new();
        for rule in armed {
            let args: Vec<String> = rule.params.iter().map(ToString::to_string).collect();
            probes.extend(rule.spellings.iter().map(|it| Probe::Marker(it.clone(), args.clone())));
        }
        let mut first = self.trace_or_jump(scenario, &probes, backend)?;
        let facts_from = |time: Nanos| self.facts_from(scenario, &first.run, time);
        if !readiness::is_in_doubt(scenario, &first.run, self.stake, facts_from) {
            return Ok(first);
        }
        let doubt = "a hit came too close to the server's readiness to tell which was first";
        match self.trace_probes(scenario, &probes, Backend::Ptrace, true) {
            Ok(mut second) => {
                second.run.notes.push(format!("ran it again under ptrace, because {doubt}"));
                Ok(second)
            }
            Err(error) => {
                first.run.gaps.push(format!("{doubt}, and ptrace failed: {}", error.cause()));
                Ok(first)
            }
        }
    }

    /// If `auto` chose perf and jump may decide more, runs the scenario again under jump.
    fn trace_or_jump(
        &self,
        scenario: &Scenario,
        probes: &[Probe],
        backend: Backend,
    ) -> Result<Execution> {
        let trace_on = |backend| {
            sandbox::on_backend(backend, |it| self.trace_probes(scenario, probes, it, false))
        };
        let first = trace_on(backend)?;
        if backend == Backend::Auto
            && first.run.capabilities().is_some_and(|it| !it.uses_ptrace)
            && let Some(why) = doubt_under_perf(scenario, &self.facts(scenario, &first.run).0)
            && let Ok(mut second) = trace_on(Backend::Jump)
        {
            second.run.notes.push(format!("ran it again under jump, because {why}"));
            return Ok(second);
        }
        Ok(first)
    }

    pub(crate) fn trace_probes(
        &self,
        scenario: &Scenario,
        probes: &[Probe],
        backend: Backend,
        lockstep: bool,
    ) -> Result<Execution> {
        let named = &self.files.all[..self.files.named];
        let tracing = (!probes.is_empty()).then(|| Tracing {
            probes: probes.to_vec(),
            files: named.iter().map(|file| file.path().into()).collect(),
            backend: backend.to_string(),
            buffer: self.flags.buffer,
            lockstep,
        });
        let first = self.execute(scenario, tracing.clone(), false)?;
        if !self.has_stopped_leak_sanitizer(scenario, &first.run) {
            return Ok(first);
        }
        let mut second = self.execute(scenario, tracing, true)?;
        let note = "ran it again with LSAN_OPTIONS=detect_leaks=0, since LeakSanitizer cannot work under ptrace";
        second.run.notes.push(note.to_owned());
        Ok(second)
    }

    /// Whether the run seems to have failed because of LeakSanitizer. LeakSanitizer ptraces its own
    /// process at exit, and fails the program if we are already tracing it.
    fn has_stopped_leak_sanitizer(&self, scenario: &Scenario, run: &Observed) -> bool {
        const MESSAGE: &str = "LeakSanitizer does not work under ptrace";
        let is_told = run.excerpts().iter().any(|line| line.contains(MESSAGE));
        // A wrapper script may hide the message, so also guess from the failure and the symbols.
        let is_likely = || {
            let is_ptraced = run.capabilities().is_some_and(|it| it.uses_ptrace);
            let has_it = |symbol: &str| self.files.all.iter().any(|file| file.has_symbol(symbol));
            let has_failed = run.status().is_some_and(|status| status != scenario.exit.value);
            is_ptraced && has_failed && has_it("__lsan_do_leak_check")
        };
        is_told || is_likely()
    }

    pub(super) fn run_untraced(&self, scenario: &Scenario) -> Result<Observed> {
        Ok(self.execute(scenario, None, false)?.run)
    }

    /// Runs `setup`, then the command. If `setup` exits with the `skip_exit` status, the command is
    /// skipped, and the result of `setup` is returned instead.
    fn execute(
        &self,
        scenario: &Scenario,
        tracing: Option<Tracing>,
        without_leak_check: bool,
    ) -> Result<Execution> {
        let server = scenario.server.as_ref().map(|server| self.server(server)).transpose()?;
        let scratch = Scratch::new(scenario.user.as_deref())?;
        if let Some(setup) = &scenario.setup {
            let run = self.run_beside(scenario, &scratch, setup, Vec::new())?;
            if program::skipped(scenario, &run).is_some() {
                return Ok(Execution { run, scratch });
            }
            if run.status() != Some(Status::Exited(0)) {
                let output = [run.stdout.excerpt(), run.stderr.excerpt()].concat().join(" | ");
                let error = Error::new(format!("`setup` {}: {output}", program::ending(&run)));
                if self.flags.keep {
                    return Err(error.with_remedy(format!("look in {}", scratch.keep().display())));
                }
                return Err(error);
            }
        }
        let argv = match (&scenario.invocation, &server) {
            (Some(invocation), _) => self.argv(invocation),
            (None, Some(_)) => Vec::new(),
            (None, None) => self.argv(&Invocation::Args(Vec::new())),
        };
        let stdin = self.variables.expand(&scenario.stdin).into_encoded_bytes();
        let mut job = Job { stdin, tracing, server, ..self.job(scenario, argv) };
        if without_leak_check {
            job.env.push(("LSAN_OPTIONS".into(), "detect_leaks=0".into()));
        }
        let mut run = sandbox::run(&scratch, &job)?;
        // The scratch directory's name is random, and would make the output differ between runs.
        for output in [&mut run.stdout, &mut run.stderr] {
            scratch.anonymise(&mut output.bytes);
        }
        Ok(Execution { run, scratch })
    }

    /// Returns the marker and site for each event kind in the run. An entry is `None` unless the
    /// kind is one of the contract's markers and is in a file under test.
    pub(super) fn sites<'r>(&self, run: &'r Observed) -> Vec<Option<(MarkerId, Origin)>> {
        let mut known: HashMap<&Path, Option<&Path>> = HashMap::new();
        let site = |kind: &'r Kind| {
            let origin = kind.origin.as_ref()?;
            let under_test = || self.files.find(&origin.path).map(|file| file.path());
            let path = (*known.entry(&origin.path).or_insert_with(under_test))?;
            Some((self.rules.id(&kind.name)?, Origin::new(path, origin.address)))
        };
        run.cx.kinds().iter().map(site).collect()
    }

    /// Collects the hits for the rules, and checks that the scenario's `from` and `until` matched.
    pub(crate) fn facts<'a>(
        &'a self,
        scenario: &Scenario,
        run: &'a Observed,
    ) -> (Facts<'a>, Vec<Check>) {
        let ready = run.server.as_ref().and_then(|server| server.ready.as_ref());
        self.facts_from(scenario, run, ready.map_or(Nanos(0), |ready| ready.end))
    }

    fn facts_from<'a>(
        &'a self,
        scenario: &Scenario,
        run: &'a Observed,
        ready_at: Nanos,
    ) -> (Facts<'a>, Vec<Check>) {
        let mut facts = self.all_facts(run);
        facts.is_cut_short = program::skipped(scenario, run).is_some();
        let doubt = |why: &str| Blocker::Doubt(why.to_owned());
        let is_ready = run.server.as_ref().map(|server| server.ready.is_some());
        match (is_ready, scenario.server.as_ref().and_then(Server::ready_marker)) {
            (None, _) => {}
            (Some(false), _) => facts.give_up(doubt("the server did not get ready")),
            (Some(true), None) => facts.split_off_startup(|hit| hit.event.time < ready_at),
            (Some(true), Some(marker)) => match facts.hits[marker].first().copied() {
                Some(first) => facts.split_off_startup(|hit| hit.number < first.number),
                None => facts
                    .give_up(doubt("the server's marker fired in a file that is not under test")),
            },
        }
        let checks = window::apply(&scenario.window, &mut facts);
        (facts, checks)
    }

    fn all_facts<'a>(&'a self, run: &'a Observed) -> Facts<'a> {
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
            startup: self.rules.map(|_, _| Vec::new()),
            boundaries: Vec::new(),
            unjudged: None,
            is_cut_short: false,
            task_events,
            loaded: Loaded::of(run, self.files),
            complete: run.gaps.is_empty(),
            distorted: run.is_distorted(),
            uses_ptrace: run.capabilities().is_some_and(|it| it.uses_ptrace),
            stops: Stops::of(&run.events),
            hit_costs: HitCosts::of(run),
            reads_all: run.reads_all_values(),
        }
    }
}

/// What perf left open and jump may settle. Jump can tell a bad pointer from a page that is not in
/// memory. Its hits are cheaper, and it can time what it adds to a fork.
fn doubt_under_perf(scenario: &Scenario, facts: &Facts<'_>) -> Option<&'static str> {
    if !strings::never_read(facts).is_empty() {
        return Some("perf could not read a string");
    }
    let timed = scenario.rules.iter();
    let timed = timed.filter(|it| matches!(&it.body, Body::Pair(pair) if !pair.limits.is_empty()));
    let mut findings = timed.flat_map(|rule| hits::check(rule, facts)).flat_map(|it| it.findings);
    findings.any(|it| it.code == Code::NotTimed).then_some("perf could not judge a time")
}
