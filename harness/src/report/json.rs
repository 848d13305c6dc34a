//! Reports for scripts. Keys may be added, never removed or changed.

use sdt_tracer::internal::write_json;
use serde_json::{Map, Value as Json, json};

use super::{Aspect, Check, Finding, Report, Section, Verdict, overall};

impl Report {
    /// The report as `sdt-check run --format json` prints it.
    pub fn to_json(&self) -> String {
        render(std::slice::from_ref(self))
    }
}

pub(crate) fn render(reports: &[Report]) -> String {
    let document = json!({
        "holds": reports.iter().all(Report::holds),
        "verdict": overall(reports).name(),
        "reports": reports.iter().map(report).collect::<Json>(),
    });
    let mut line = Vec::new();
    write_json(&mut line, &document).expect("writing to memory cannot fail");
    String::from_utf8_lossy(&line).into_owned()
}

fn report(report: &Report) -> Json {
    let findings = report.sections.iter().flat_map(|section| {
        let checks = section.checks.iter();
        checks.flat_map(move |check| {
            check.findings.iter().map(move |found| finding(found, check, section, report))
        })
    });
    let grid = report.grid();
    let markers = report.markers.iter().map(|(id, marker)| {
        let checks = Aspect::ALL
            .iter()
            .zip(grid[id])
            .map(|((_, name), verdict)| ((*name).to_owned(), json!(verdict.map(Verdict::name))));
        let sites = marker.sites.iter().map(|(site, hits)| {
            json!({ "file": site.path.to_string_lossy(), "address": site.address, "hits": hits })
        });
        json!({
            "name": marker.name,
            "checks": checks.collect::<Map<_, _>>(),
            "hits": marker.hits(),
            "sites": sites.collect::<Json>(),
        })
    });
    json!({
        "contract": report.source.as_ref().map(|source| source.path.to_string_lossy()),
        "binary": report.binary.to_string_lossy(),
        "holds": report.holds(),
        "verdict": report.verdict().name(),
        "findings": findings.collect::<Json>(),
        "sections": report.sections.iter().map(section).collect::<Json>(),
        "markers": markers.collect::<Json>(),
        "notes": report.notes,
    })
}

fn section(section: &Section) -> Json {
    let checks = section.checks.iter().map(|check| {
        let blocked = check.blocked.as_ref().map(ToString::to_string);
        json!({ "name": check.name, "verdict": check.verdict().name(), "blocked": blocked })
    });
    let run = section.run.as_ref().map(|run| {
        json!({
            "backend": run.backend,
            "isolated": run.isolated,
            "complete": run.complete,
            "hits": run.hits,
            "elapsed_ns": sdt_tracer::Nanos::from(run.elapsed),
            "notes": run.notes,
            "output": Map::from_iter(run.output.iter().map(|(name, lines)| (name.replace(' ', "_"), json!(lines)))),
            "directory": run.directory.as_ref().map(|path| path.to_string_lossy()),
        })
    });
    json!({
        "name": section.name,
        "scenario": section.is_scenario,
        "verdict": section.verdict().name(),
        "run": run,
        "checks": checks.collect::<Json>(),
    })
}

fn finding(finding: &Finding, check: &Check, section: &Section, report: &Report) -> Json {
    let place = report.source.as_ref().zip(finding.span.as_ref());
    let (line, column) = place.map(|(source, span)| source.position(span.start)).unzip();
    let (expected, actual) = finding.comparison.clone().unzip();
    json!({
        "code": finding.code.name(),
        "verdict": finding.verdict.name(),
        "message": finding.message,
        "scenario": section.is_scenario.then_some(&section.name),
        "check": check.name,
        "line": line,
        "column": column,
        "expected": expected,
        "actual": actual,
        "evidence": finding.evidence,
        "help": finding.help,
    })
}
