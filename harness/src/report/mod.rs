//! The result of `run`, `lint` or `diff` as plain data, and its text, JSON and JUnit output.

mod finding;
pub(crate) mod json;
#[cfg(feature = "cli")]
pub(crate) mod junit;
pub(crate) mod text;

use std::path::PathBuf;
use std::time::Duration;

use sdt_tracer::Origin;
use sdt_tracer::internal::count;

pub(crate) use crate::code::Code;
pub use crate::code::Verdict;
pub(crate) use finding::{Aspect, Blocker, Check, Finding};

use crate::contract::Source;
use crate::marker_id::ByMarker;

/// The result of checking a contract. `Display` prints it as `sdt-check run` does.
#[derive(Clone, Debug)]
#[must_use = "a broken contract is a report, not an error"]
pub struct Report {
    /// The contract; `None` for `lint` and `diff`.
    pub(crate) source: Option<Source>,
    pub(crate) binary: PathBuf,
    pub(crate) sections: Vec<Section>,
    pub(crate) markers: ByMarker<MarkerRow>,
    pub(crate) notes: Vec<String>,
}

/// A group of checks in a report: the static checks, a scenario's checks, or the coverage check.
#[derive(Clone, Debug)]
pub(crate) struct Section {
    pub(crate) name: String,
    pub(crate) is_scenario: bool,
    pub(crate) checks: Vec<Check>,
    /// Details of the scenario's run. `None` if this is not a scenario, or it could not be run.
    pub(crate) run: Option<Run>,
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    /// The back end's name. `None` if there was nothing to arm, so the command ran untraced.
    pub(crate) backend: Option<String>,
    pub(crate) isolated: bool,
    pub(crate) complete: bool,
    pub(crate) hits: u64,
    pub(crate) elapsed: Duration,
    /// The name and lines of each output stream. The lines are an excerpt if the scenario failed,
    /// or the whole output with `--show-output`.
    pub(crate) output: Vec<(&'static str, Vec<String>)>,
    /// The working directory, if it was kept.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) notes: Vec<String>,
}

/// A row of the report's marker table: one marker from the contract, with its hits per site.
#[derive(Clone, Debug)]
pub(crate) struct MarkerRow {
    pub(crate) name: String,
    pub(crate) types: String,
    /// Whether every site can be armed, and its arguments read with the contract's types.
    pub(crate) is_armable: bool,
    /// Whether the marker is missing from the build, as its `xfail` expects. Rules then treat it as
    /// a marker that never fired.
    pub(crate) is_known_gone: bool,
    /// Each site that lies in executable code, with its number of hits.
    pub(crate) sites: Vec<(Origin, u64)>,
}

impl MarkerRow {
    pub(crate) fn hits(&self) -> u64 {
        self.sites.iter().map(|(_, hits)| hits).sum()
    }

    pub(crate) fn unreached(&self) -> impl Iterator<Item = String> {
        let sites = self.sites.iter().filter(|(_, hits)| *hits == 0);
        sites.map(|(site, _)| format!("{} at {}", self.name, site.address))
    }

    pub(crate) fn reached(&self) -> usize {
        self.sites.iter().filter(|(_, hits)| *hits > 0).count()
    }
}

impl Section {
    pub(crate) fn new(name: impl Into<String>, checks: Vec<Check>) -> Self {
        Self { name: name.into(), is_scenario: false, checks, run: None }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.checks.iter().map(Check::verdict).max().unwrap_or(Verdict::Passed)
    }
}

impl Report {
    /// A report with no contract, for `lint` and `diff`.
    pub(crate) fn of_file(binary: PathBuf, section: Section) -> Self {
        Self {
            source: None,
            binary,
            sections: vec![section],
            markers: ByMarker::new(Vec::new()),
            notes: Vec::new(),
        }
    }

    /// The worst verdict of any check.
    pub fn verdict(&self) -> Verdict {
        self.sections.iter().map(Section::verdict).max().unwrap_or(Verdict::Passed)
    }

    /// True unless some check failed or was inconclusive.
    pub fn holds(&self) -> bool {
        self.verdict() < Verdict::Inconclusive
    }

    /// Turns each finding that has this verdict into a failure.
    pub(crate) fn forbid(&mut self, verdict: Verdict) {
        let checks = self.sections.iter_mut().flat_map(|section| &mut section.checks);
        for finding in checks.flat_map(|check| &mut check.findings) {
            if finding.verdict == verdict {
                finding.verdict = Verdict::Failed;
            }
        }
    }

    pub(crate) fn allow(&mut self, codes: &[Code]) {
        for &code in codes {
            let mut dropped: u64 = 0;
            for check in self.sections.iter_mut().flat_map(|section| &mut section.checks) {
                dropped += check.findings.extract_if(.., |it| it.code == code).count() as u64;
            }
            if dropped > 0 {
                self.notes.push(format!(
                    "allowed {} of `{}`",
                    count(dropped, "finding"),
                    code.name()
                ));
            }
        }
    }

    fn subject(&self) -> String {
        self.source.as_ref().map_or(&self.binary, |source| &source.path).display().to_string()
    }

    fn checks(&self) -> impl Iterator<Item = &Check> {
        self.sections.iter().flat_map(|section| &section.checks)
    }

    fn ran_scenarios(&self) -> bool {
        self.sections.iter().any(|section| section.run.is_some())
    }

    /// The worst verdict in each cell of the marker table, or `None` where nothing was checked.
    fn grid(&self) -> ByMarker<[Option<Verdict>; Aspect::ALL.len()]> {
        let mut grid = self.markers.map(|_, _| [None; Aspect::ALL.len()]);
        for check in self.checks() {
            for &(marker, aspect) in &check.cells {
                let cell = &mut grid[marker][aspect as usize];
                *cell = (*cell).max(Some(check.verdict()));
            }
        }
        grid
    }
}

pub(crate) fn conclusion(verdict: Verdict) -> (u8, &'static str) {
    match verdict {
        Verdict::Failed => (1, "broken"),
        Verdict::Inconclusive => (2, "could not check"),
        Verdict::Passed | Verdict::Warning | Verdict::Skipped => (0, "holds"),
    }
}

pub(crate) fn overall(reports: &[Report]) -> Verdict {
    reports.iter().map(Report::verdict).max().unwrap_or(Verdict::Passed)
}
