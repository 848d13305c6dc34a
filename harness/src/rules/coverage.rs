//! The `coverage` check, which requires the scenarios together to hit every marker or every site.

use sdt_tracer::internal::count;

use crate::contract::{At, Coverage};
use crate::marker_id::ByMarker;
use crate::report::{Blocker, Check, Code, Finding, MarkerRow, Section};

/// Reports the coverage check as skipped, because some scenarios were not run.
pub(crate) fn skip(wanted: &At<Coverage>) -> Check {
    let message = "coverage was not judged, because not every scenario was to run";
    let finding = Finding::new(Code::LeftOut, message).at(&wanted.span);
    Check::new("the scenarios reach all", [finding.help("leave out -s and --static-only")])
}

pub(crate) fn check(
    wanted: &At<Coverage>,
    markers: &ByMarker<MarkerRow>,
    scenarios: &[Section],
) -> Check {
    let (noun, missed): (&str, Vec<String>) = match wanted.value {
        Coverage::Markers => {
            let missed = markers.values().filter(|row| !row.sites.is_empty() && row.hits() == 0);
            ("marker", missed.map(|row| row.name.clone()).collect())
        }
        Coverage::Sites => ("site", markers.values().flat_map(MarkerRow::unreached).collect()),
    };
    let finding = (!missed.is_empty()).then(|| {
        let message = format!("no scenario reached {}", count(missed.len() as u64, noun));
        let finding = Finding::new(Code::NotReached, message).at(&wanted.span).evidence(missed);
        finding.help("add a scenario that does, or remove the dead code")
    });
    let name = format!("every {noun} is reached");
    let is_whole = |section: &Section| section.run.as_ref().is_some_and(|run| run.complete);
    let is_unarmed = |row: &MarkerRow| !row.is_armable && !row.sites.is_empty();
    if finding.is_some() && (markers.values().any(is_unarmed) || !scenarios.iter().all(is_whole)) {
        let why = "a scenario or a marker was not traced in full".to_owned();
        return Check::new(name, None).blocked(Some(Blocker::Doubt(why)));
    }
    Check::new(name, finding)
}
