//! Checks a contract: first the files, then the scenarios (in parallel), and then coverage.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::num::NonZero;
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use sdt_tracer::internal::{FileUses, capabilities, count};
use sdt_tracer::{Backend, Error, Origin, Result};

use crate::contract::variables::{BINARY, CONTRACT_DIR};
use crate::contract::{Binary, Contract, Scenario, Settings, Source, require_values};
use crate::files::{self, Files};
use crate::flags::Flags;
use crate::marker_id::{ByMarker, MarkerId};
use crate::picks::{self, picks};
use crate::report::{MarkerRow, Report, Section, Verdict};
use crate::rules::{coverage, fields, statics};
use crate::scenario::{Judge, Runner, Stake};
use crate::strict::is_strict;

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
    settings: Settings,
    flags: Flags,
}

pub(crate) struct Opened {
    pub(crate) source: Source,
    pub(crate) contract: Contract,
    pub(crate) files: Files,
    settings: Settings,
}

impl Checker {
    /// Creates a checker for the contract file at this path.
    pub fn new(contract: impl Into<PathBuf>) -> Self {
        Self {
            contract: contract.into(),
            binary: None,
            settings: Settings::default(),
            flags: Flags::default(),
        }
    }

    pub(crate) fn flags(self, flags: Flags) -> Self {
        Self { flags, ..self }
    }

    /// Checks this file in place of the contract's `binary`.
    pub fn binary(mut self, path: impl Into<PathBuf>) -> Self {
        self.binary = Some(path.into());
        self
    }

    /// Runs only the scenarios that match the glob `name` (`*` and `?`). Call it again to add more.
    pub fn scenario(mut self, name: impl Into<String>) -> Self {
        self.flags.scenarios.push(name.into());
        self
    }

    /// Gives `${name}` in the contract a value, as `-D` does.
    pub fn define(mut self, name: impl Into<String>, value: impl Into<OsString>) -> Self {
        self.settings.variables.set(name, value);
        self
    }

    /// Declares a build flavour, such as `tls`, which the contract's `when` keys can test.
    pub fn flavor(mut self, name: impl Into<String>) -> Self {
        self.settings.flavors.insert(name.into());
        self
    }

    /// Overwrites each snapshot that differs from the run, and creates each missing one.
    pub fn accept(mut self, accept: bool) -> Self {
        self.flags.accept = accept;
        self
    }

    /// Leaves each scenario's directory in place, and names the directory in the report.
    pub fn keep(mut self, keep: bool) -> Self {
        self.flags.keep = keep;
        self
    }

    /// Picks the back end.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.flags.backend = backend;
        self
    }

    /// Checks the files, and runs no scenario.
    pub fn static_only(mut self, static_only: bool) -> Self {
        self.flags.static_only = static_only;
        self
    }

    /// Turns every skip into a failure, as `SDT_STRICT=1` does.
    pub fn strict(mut self, strict: bool) -> Self {
        self.flags.strict = strict;
        self
    }

    /// Checks the contract, and prints the report with `print!`, so that test runners capture it.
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

    /// Checks the contract. Failed checks go in the report. `Err` means checking could not start.
    pub fn run(&self) -> Result<Report> {
        let opened = Self::open_all(std::slice::from_ref(self), &mut FileUses::default())?;
        self.check(&opened[0])
    }

    /// Loads and validates the contracts, without running a scenario. All `checkers` must have the
    /// same settings. Adds each file that the check will read or write to `uses`.
    pub(crate) fn open_all(checkers: &[Self], uses: &mut FileUses) -> Result<Vec<Opened>> {
        is_strict()?;
        let loaded = checkers.iter().map(Self::load).collect::<Result<Vec<_>>>()?;
        checkers[0].require_picks(&Vec::from_iter(loaded.iter().map(|(_, contract)| contract)))?;
        let mut snapshots = FileUses::default();
        let mut all = Vec::new();
        for (checker, (source, contract)) in checkers.iter().zip(loaded) {
            checker.require_checkable(&source, &contract)?;
            let opened = checker.open(source, contract)?;
            checker.add_uses(&opened, uses, &mut snapshots)?;
            all.push(opened);
        }
        Ok(all)
    }

    pub(crate) fn load(&self) -> Result<(Source, Contract)> {
        let source = Source::read(&self.contract)?;
        Contract::parse(&source, &self.settings(&source)?, None).map(|contract| (source, contract))
    }

    fn settings(&self, source: &Source) -> Result<Settings> {
        let mut settings = self.settings.clone();
        settings.variables.set(CONTRACT_DIR, directory(source)?);
        Ok(settings)
    }

    /// The paths of the binary and libraries, leaving out a binary that cargo has yet to build.
    pub(crate) fn named_files(&self, source: &Source, contract: &Contract) -> Result<Vec<PathBuf>> {
        let variables = self.settings(source)?.variables;
        let binary = match &contract.binary {
            Some(Binary::Path(path)) => Some(path),
            _ => None,
        };
        let paths = contract.libraries.iter().chain(binary).flat_map(|path| variables.path(path));
        Ok(paths.map(|path| source.directory().join(path)).chain(self.binary.clone()).collect())
    }

    pub(crate) fn require_picks(&self, contracts: &[&Contract]) -> Result<()> {
        picks::require_used(&self.settings, &self.flags.scenarios, contracts)
    }

    fn picked<'a>(&self, contract: &'a Contract) -> Vec<&'a Scenario> {
        let is_picked = |scenario: &&Scenario| {
            let by_name = self.flags.scenarios.iter().any(|pick| picks(pick, &scenario.name.value));
            !self.flags.static_only && (by_name || self.flags.scenarios.is_empty())
        };
        contract.scenarios.iter().filter(is_picked).collect()
    }

    fn require_checkable(&self, source: &Source, contract: &Contract) -> Result<()> {
        if contract.markers.values().all(|marker| !marker.when.holds) {
            let path = source.path.display();
            return Err(Error::new(format!(
                "no marker of {path} is of this flavour, so it would check nothing"
            ))
            .with_remedy("pass the --flavor that a marker's `when` names"));
        }
        self.picked(contract).iter().try_for_each(|it| require_values(&it.unset, source))
    }

    /// Opens the files under test, and builds them first if the contract says how.
    fn files(&self, source: &Source, contract: &Contract) -> Result<Files> {
        let variables = self.settings(source)?.variables;
        let directory = directory(source)?;
        let binary = match (&self.binary, &contract.binary) {
            (Some(path), _) => files::locate(path, Path::new(""))?,
            (None, Some(Binary::Path(path))) => {
                files::locate(&variables.path(path)?, source.directory())?
            }
            (None, Some(Binary::Cargo(bin))) => {
                require_values(&contract.unset, source)?;
                files::cargo_build(bin, &directory)?
            }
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

    pub(crate) fn open(&self, source: Source, mut contract: Contract) -> Result<Opened> {
        let files = self.files(&source, &contract)?;
        let mut settings = self.settings(&source)?;
        settings.variables.set(BINARY, files.binary().path());
        // Gather sites lazily: that sorts every marker, and most contracts need no sites yet.
        let found = LazyCell::new(|| files.by_marker());
        contract.markers.adopt_spellings(files.names());
        // Parse the contract again if its expected values depend on the binary's path or on the
        // types of struct fields. Those were unknown at the first parse, before any build.
        let names_structs = contract.markers.values().any(|rule| rule.params.names_structs());
        if names_structs || source.text.contains(BINARY) {
            let field_types = fields::types(&contract.markers, &found);
            contract = Contract::parse(&source, &settings, Some(&field_types))?;
            contract.markers.adopt_spellings(files.names());
        }
        contract.require_possible(&source, |name| {
            found.get(name).into_iter().flatten().flat_map(|(_, sites)| sites).copied().collect()
        })?;
        Ok(Opened { source, contract, files, settings })
    }

    /// Adds the files that this contract reads and writes to `uses`. `snapshots` collects the
    /// snapshot files of all contracts, so that two scenarios cannot share one.
    fn add_uses(
        &self,
        opened: &Opened,
        uses: &mut FileUses,
        snapshots: &mut FileUses,
    ) -> Result<()> {
        let Opened { source, contract, files, .. } = opened;
        add_inputs(source, contract, uses)?;
        files.add_to(uses)?;
        let no_rows = ByMarker::new(Vec::new());
        let runner = self.runner(opened, &no_rows)?;
        for scenario in &contract.scenarios {
            let whose = format!("`{}` in {}", scenario.name.value, source.path.display());
            for path in runner.named_files(scenario) {
                uses.reads(path, format!("a file of the scenario {whose}"))?;
            }
            if let Some(snapshot) = &scenario.snapshot {
                let what = format!("the snapshot of {whose}");
                snapshots.writes(&snapshot.path.value, &what).map_err(|error| {
                    error.with_remedy("give each scenario a snapshot of its own")
                })?;
                uses.writes(snapshot.proposal(), format!("the proposal for {what}"))?;
            }
        }
        Ok(())
    }

    fn runner<'a>(&self, opened: &'a Opened, rows: &'a ByMarker<MarkerRow>) -> Result<Runner<'a>> {
        Ok(Runner {
            rules: &opened.contract.markers,
            rows,
            files: &opened.files,
            variables: &opened.settings.variables,
            directory: directory(&opened.source)?,
            flags: self.flags.clone(),
            stake: if opened.contract.coverage.is_some() {
                Stake::Coverage
            } else {
                Stake::Nothing
            },
        })
    }

    pub(crate) fn check(&self, opened: &Opened) -> Result<Report> {
        let Opened { source, contract, files, .. } = opened;
        let statics::Statics { checks, mut rows } = statics::check(contract, files);
        let judge = Judge { runner: self.runner(opened, &rows)?, contract: &source.path };
        let picked = self.picked(contract);
        let jobs = self.flags.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);

        let mut sections = vec![Section::new("static checks", checks)];
        let mut totals: HashMap<(MarkerId, Origin), u64> = HashMap::new();
        for (section, reached) in in_parallel(&picked, jobs, |scenario| judge.run(scenario)) {
            sections.push(section);
            for (marker, origin, hits) in reached {
                *totals.entry((marker, origin)).or_default() += hits;
            }
        }
        for (marker, _) in contract.markers.iter() {
            for (site, hits) in &mut rows[marker].sites {
                *hits = totals.get(&(marker, site.clone())).copied().unwrap_or(0);
            }
        }
        let mut notes = contract.notes.clone();
        notes.extend(files.missing.iter().map(|error| error.cause().to_owned()));
        let left_out = (contract.scenarios.len() - picked.len()) as u64;
        if left_out > 0 {
            notes.push(format!("left out {} as asked", count(left_out, "scenario")));
        }
        notes.extend(self.idle_flags(&picked, &sections));
        if let Some(coverage) = &contract.coverage {
            let check = if left_out > 0 || self.flags.static_only {
                coverage::skip(coverage)
            } else {
                coverage::check(coverage, &rows, &sections[1..])
            };
            sections.push(Section::new("required coverage", vec![check]));
        }
        let binary = files.binary().path().to_owned();
        let source = Some(source.clone());
        let mut report = Report { source, binary, sections, markers: rows, notes };
        if self.flags.strict || is_strict()? {
            report.forbid(Verdict::Skipped);
        }
        Ok(report)
    }

    /// Returns a note for each flag that had no effect on this contract. Such a flag is not an
    /// error, since it may be meant for another contract on the command line.
    fn idle_flags(&self, picked: &[&Scenario], sections: &[Section]) -> Vec<String> {
        let none_ran = picked.is_empty();
        let has_snapshot = picked.iter().any(|scenario| scenario.snapshot.is_some());
        let mut backends = sections.iter().filter_map(|it| it.run.as_ref()?.backend.as_deref());
        let has_buffer = backends.any(|name| capabilities(name).is_some_and(|it| it.has_buffer));
        let flags = [
            ("--backend", self.flags.backend != Backend::Auto && none_ran, "no scenario ran"),
            ("--keep", self.flags.keep && none_ran, "no scenario ran"),
            ("--show-output", self.flags.show_output && none_ran, "no scenario ran"),
            ("--accept", self.flags.accept && !has_snapshot, "no scenario that ran has a snapshot"),
            ("-m", self.flags.buffer.is_some() && !has_buffer, "no back end that ran has a buffer"),
        ];
        let idle = flags.into_iter().filter(|&(_, is_idle, _)| is_idle);
        idle.map(|(flag, _, why)| format!("{flag} did nothing: {why}")).collect()
    }
}

pub(crate) fn add_inputs(source: &Source, contract: &Contract, uses: &mut FileUses) -> Result<()> {
    uses.reads(&source.path, "a contract")?;
    for path in &contract.providers.paths {
        uses.reads(path, "a provider file")?;
    }
    let scenarios = contract.scenarios.iter().chain(&contract.other_scenarios);
    for snapshot in scenarios.filter_map(|scenario| scenario.snapshot.as_ref()) {
        uses.reads(&snapshot.path.value, "a snapshot")?;
    }
    Ok(())
}

/// The contract's directory as an absolute path, with no `.` or final slash.
fn directory(source: &Source) -> Result<PathBuf> {
    Ok(path::absolute(Path::new(".").join(source.directory()))?.components().collect())
}

/// Calls `work` for each item, on up to `jobs` threads. The results are in the order of `items`.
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
