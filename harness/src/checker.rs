//! Checks a contract from start to end: the files, the scenarios in parallel, then coverage.

use std::cell::LazyCell;
use std::env;
use std::num::NonZero;
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use sdt_tracer::internal::count;
use sdt_tracer::{Backend, Error, Result};
use wildmatch::WildMatch;

use crate::contract::{Binary, Contract, Scenario, Source, suggest};
use crate::files::{self, Files};
use crate::report::{Report, Section, Verdict};
use crate::rules::statics;
use crate::scenario::Runner;

/// Checks a contract, as `sdt-check run` does.
///
/// ```no_run
/// sdt_harness::Checker::new("markers.toml").binary("target/debug/server").assert();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Checker {
    contract: PathBuf,
    pub(crate) binary: Option<PathBuf>,
    pub(crate) scenarios: Vec<String>,
    backend: Backend,
    static_only: bool,
    strict: bool,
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
        Contract::parse(&source).map(|contract| (source, contract))
    }

    /// Refuses a `--scenario` that matches nothing, since a run of no scenario would hold.
    pub(crate) fn require_picks(&self, loaded: &[(Source, Contract)]) -> Result<()> {
        let scenarios = loaded.iter().flat_map(|(_, contract)| &contract.scenarios);
        let names = scenarios.map(|scenario| &*scenario.name.value);
        match self.scenarios.iter().find(|pick| !names.clone().any(|name| picks(pick, name))) {
            Some(pick) => Err(Error::new(format!("there is no scenario `{pick}`"))
                .with_remedy(suggest(pick, names))),
            None => Ok(()),
        }
    }

    fn files(&self, contract: &Contract, source: &Source, directory: &Path) -> Result<Files> {
        let binary = match (&self.binary, &contract.binary) {
            (Some(path), _) => files::locate(path, Path::new(""))?,
            (None, Some(Binary::Path(path))) => files::locate(path.as_ref(), source.directory())?,
            (None, Some(Binary::Cargo(bin))) => files::cargo_build(bin, directory)?,
            (None, None) => {
                return Err(Error::new(format!("{} names no binary", source.path.display()))
                    .with_remedy("add `binary = \"PATH\"` above its tables, or pass --binary"));
            }
        };
        let libraries = contract.libraries.iter().map(|library| directory.join(library));
        Files::open(&Vec::from_iter([binary].into_iter().chain(libraries)))
    }

    pub(crate) fn check(&self, (source, contract): (Source, Contract)) -> Result<Report> {
        let directory = path::absolute(Path::new(".").join(source.directory()))?;
        let files = self.files(&contract, &source, &directory)?;
        let found = LazyCell::new(|| files.by_marker());
        contract.require_possible(&source, |name| {
            found.get(name).into_iter().flatten().flat_map(|(_, sites)| sites).copied().collect()
        })?;
        let statics::Statics { checks, mut rows } = statics::check(&contract, &files);
        let runner = Runner {
            rules: &contract.markers,
            rows: &rows,
            files: &files,
            directory,
            backend: self.backend,
            buffer: self.buffer,
        };
        let is_picked = |scenario: &&Scenario| {
            let by_name = self.scenarios.iter().any(|pick| picks(pick, &scenario.name.value));
            !self.static_only && (by_name || self.scenarios.is_empty())
        };
        let picked: Vec<&Scenario> = contract.scenarios.iter().filter(is_picked).collect();
        let jobs = self.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);

        let mut sections = vec![Section::new("static checks", checks)];
        for (section, reached) in in_parallel(&picked, jobs, |scenario| runner.run(scenario)) {
            sections.push(section);
            for (marker, origin, hits) in reached {
                let site = rows[marker].sites.iter_mut().find(|(site, _)| *site == origin);
                if let Some((_, total)) = site {
                    *total += hits;
                }
            }
        }
        let mut notes: Vec<String> =
            files.missing.iter().map(|error| error.cause().to_owned()).collect();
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
