//! Checks a contract from start to end: the files, the scenarios in parallel, then coverage.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::num::NonZero;
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use sdt_tracer::internal::count;
use sdt_tracer::{Backend, Error, Result};
use wildmatch::WildMatch;

use crate::contract::variables::{BINARY, CONTRACT_DIR};
use crate::contract::{Binary, Contract, Scenario, Settings, Source, suggest};
use crate::files::{self, Files};
use crate::report::{Report, Section, Verdict};
use crate::rules::statics;
use crate::scenario::{Judge, Runner};

/// Checks a contract, as `sdt-check run` does.
///
/// ```no_run
/// sdt_harness::Checker::new("markers.toml").binary("target/debug/server").assert();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Checker {
    contract: PathBuf,
    binary: Option<PathBuf>,
    pub(crate) scenarios: Vec<String>,
    backend: Backend,
    static_only: bool,
    strict: bool,
    settings: Settings,
    accept: bool,
    keep: bool,
    pub(crate) show_output: bool,
    pub(crate) jobs: Option<NonZero<usize>>,
    pub(crate) buffer: Option<u64>,
}

/// Whether the environment asks that every skip be a failure.
pub(crate) fn is_strict() -> bool {
    env::var_os("SDT_STRICT").is_some_and(|value| value == "1")
}

impl Checker {
    /// Checks the contract in this file.
    pub fn new(contract: impl Into<PathBuf>) -> Self {
        Self {
            contract: contract.into(),
            binary: None,
            scenarios: Vec::new(),
            backend: Backend::Auto,
            static_only: false,
            strict: false,
            settings: Settings::default(),
            accept: false,
            keep: false,
            show_output: false,
            jobs: None,
            buffer: None,
        }
    }

    /// Checks this file in place of the contract's `binary`.
    pub fn binary(mut self, path: impl Into<PathBuf>) -> Self {
        self.binary = Some(path.into());
        self
    }

    /// Runs only the scenarios picked this way. `name` may hold `*` and `?`.
    pub fn scenario(mut self, name: impl Into<String>) -> Self {
        self.scenarios.push(name.into());
        self
    }

    /// Gives `${name}` in the contract a value, as `-D` does.
    pub fn define(mut self, name: impl Into<String>, value: impl Into<OsString>) -> Self {
        self.settings.variables.set(name, value);
        self
    }

    /// Says that the build has this flavour, for the contract's `when`.
    pub fn flavor(mut self, name: impl Into<String>) -> Self {
        self.settings.flavors.insert(name.into());
        self
    }

    /// Replaces each snapshot that differs, or is missing.
    pub fn accept(self, accept: bool) -> Self {
        Self { accept, ..self }
    }

    /// Leaves each scenario's directory in place. The report names it.
    pub fn keep(self, keep: bool) -> Self {
        Self { keep, ..self }
    }

    /// Picks the back end.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Checks the files, and runs no scenario.
    pub fn static_only(self, static_only: bool) -> Self {
        Self { static_only, ..self }
    }

    /// Turns every skip into a failure, as `SDT_STRICT=1` does.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Checks the contract, and prints the report where a test runner captures it.
    ///
    /// # Panics
    /// If the contract does not hold, or cannot be checked.
    #[track_caller]
    pub fn assert(&self) {
        match self.run() {
            Ok(report) if report.holds() => print!("{report}"),
            Ok(report) => panic!("{report}"),
            Err(error) => panic!("{error}"),
        }
    }

    /// Checks the contract. The error is for a contract or binary that cannot be read.
    pub fn run(&self) -> Result<Report> {
        let loaded = self.load()?;
        self.require_picks(std::slice::from_ref(&loaded))?;
        self.check(loaded)
    }

    pub(crate) fn load(&self) -> Result<(Source, Contract)> {
        let source = Source::read(&self.contract)?;
        Contract::parse(&source, &self.settings(&source)?).map(|contract| (source, contract))
    }

    fn settings(&self, source: &Source) -> Result<Settings> {
        let mut settings = self.settings.clone();
        settings.variables.set(CONTRACT_DIR, directory(source)?);
        Ok(settings)
    }

    /// Refuses a `--scenario` or `--flavor` that matches nothing, since less would then be checked.
    pub(crate) fn require_picks(&self, loaded: &[(Source, Contract)]) -> Result<()> {
        let contracts = || loaded.iter().map(|(_, contract)| contract);
        let flavors: BTreeSet<&str> =
            contracts().flat_map(|it| &it.flavors).map(String::as_str).collect();
        if let Some(flavor) = self.settings.flavors.iter().find(|it| !flavors.contains(it.as_str()))
        {
            let error = Error::new(format!("no `when` names the flavour `{flavor}`"));
            return Err(match flavors.is_empty() {
                true => error.with_remedy("leave --flavor out"),
                false => error.with_remedy(suggest(flavor, flavors)),
            });
        }
        let names = contracts().flat_map(|it| &it.scenarios).map(|scenario| &*scenario.name.value);
        let is_unmatched = |pick: &&String| !names.clone().any(|name| picks(pick, name));
        let Some(pick) = self.scenarios.iter().find(is_unmatched) else { return Ok(()) };
        Err(match contracts().flat_map(|it| &it.other_scenarios).find(|name| picks(pick, name)) {
            Some(name) => Error::new(format!("the scenario `{name}` is for another flavour"))
                .with_remedy("pass the --flavor that its `when` names"),
            None => Error::new(format!("there is no scenario `{pick}`"))
                .with_remedy(suggest(pick, names)),
        })
    }

    /// Opens the files under test, and builds them first if the contract says how.
    pub(crate) fn files(&self, source: &Source, contract: &Contract) -> Result<Files> {
        let variables = self.settings(source)?.variables;
        let directory = directory(source)?;
        let binary = match (&self.binary, &contract.binary) {
            (Some(path), _) => files::locate(path, Path::new(""))?,
            (None, Some(Binary::Path(path))) => {
                files::locate(&variables.path(path)?, source.directory())?
            }
            (None, Some(Binary::Cargo(bin))) => files::cargo_build(bin, &directory)?,
            (None, None) => {
                return Err(Error::new(format!("{} names no binary", source.path.display()))
                    .with_remedy("add `binary = \"PATH\"` above its tables, or pass --binary"));
            }
        };
        let mut paths = vec![binary];
        for library in &contract.libraries {
            paths.push(directory.join(variables.path(library)?));
        }
        Files::open(&paths)
    }

    pub(crate) fn check(&self, (source, mut contract): (Source, Contract)) -> Result<Report> {
        let files = self.files(&source, &contract)?;
        let mut settings = self.settings(&source)?;
        settings.variables.set(BINARY, files.binary().path());
        // Expected text is read with the contract, when the binary may not have been built.
        if source.text.contains(BINARY) {
            contract = Contract::parse(&source, &settings)?;
        }
        let found = files.by_marker();
        contract.markers.adopt_spellings(|name| found.contains_key(name));
        contract.require_possible(&source, |name| {
            found.get(name).into_iter().flatten().flat_map(|(_, sites)| sites).copied().collect()
        })?;
        let statics::Statics { checks, mut rows } = statics::check(&contract, &files);
        let runner = Runner {
            rules: &contract.markers,
            rows: &rows,
            files: &files,
            variables: &settings.variables,
            directory: directory(&source)?,
            buffer: self.buffer,
            keep: self.keep,
        };
        let judge = Judge {
            runner,
            contract: &source.path,
            backend: self.backend,
            accept: self.accept,
            show_output: self.show_output,
        };
        let is_picked = |scenario: &&Scenario| {
            let by_name = self.scenarios.iter().any(|pick| picks(pick, &scenario.name.value));
            !self.static_only && (by_name || self.scenarios.is_empty())
        };
        let picked: Vec<&Scenario> = contract.scenarios.iter().filter(is_picked).collect();
        let jobs = self.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);

        let mut sections = vec![Section::new("static checks", checks)];
        for (section, reached) in in_parallel(&picked, jobs, |scenario| judge.run(scenario)) {
            sections.push(section);
            for (marker, origin, hits) in reached {
                let site = rows[marker].sites.iter_mut().find(|(site, _)| *site == origin);
                if let Some((_, total)) = site {
                    *total += hits;
                }
            }
        }
        let mut notes = contract.notes.clone();
        notes.extend(files.missing.iter().map(|error| error.cause().to_owned()));
        let left_out = (contract.scenarios.len() - picked.len()) as u64;
        if left_out > 0 {
            let coverage =
                if contract.coverage.is_some() { ", so coverage was not judged" } else { "" };
            notes.push(format!("left out {} as asked{coverage}", count(left_out, "scenario")));
        } else if let Some(coverage) = contract.coverage.as_ref().filter(|_| !self.static_only) {
            let mut check = coverage.check(&rows);
            let is_whole = |section: &Section| section.run.as_ref().is_some_and(|run| run.complete);
            let unarmed = rows.values().any(|row| !row.is_armable && !row.sites.is_empty());
            if !check.findings.is_empty() && (unarmed || !sections[1..].iter().all(is_whole)) {
                check.findings.clear();
                check.blocked = Some("a scenario or a marker was not traced in full".into());
            }
            sections.push(Section::new("required coverage", vec![check]));
        }
        let binary = files.binary().path().to_owned();
        let mut report = Report { source: Some(source), binary, sections, markers: rows, notes };
        if self.strict || is_strict() {
            report.forbid(Verdict::Skipped);
        }
        Ok(report)
    }
}

/// The contract's directory as an absolute path, with no `.` or final slash.
fn directory(source: &Source) -> Result<PathBuf> {
    Ok(path::absolute(Path::new(".").join(source.directory()))?.components().collect())
}

fn picks(pick: &str, name: &str) -> bool {
    WildMatch::new(pick).matches(name)
}

/// The results of `work`, in the order of `items`.
fn in_parallel<T: Sync, R: Send + Sync>(
    items: &[T],
    jobs: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let results: Vec<OnceLock<R>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    thread::scope(|scope| {
        for _ in 0..jobs.min(items.len()) {
            scope.spawn(|| {
                let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for at in turns.take_while(|&at| at < items.len()) {
                    results[at].get_or_init(|| work(&items[at]));
                }
            });
        }
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
