//! Finds the marker faults that can be detected without a contract.

mod perf_compat;
mod sites;
mod types;

use sdt_tracer::{ElfFile, Site};

use sites::shared_sites;
pub(crate) use sites::{faults, no_base, no_markers};
use types::mixed_types;
pub(crate) use types::{common_signature, common_types, is_literal_of, signatures};

use crate::report::{Check, Report, Section};

pub(crate) fn lint(file: &ElfFile) -> Report {
    let all: Vec<&Site> = file.sites().iter().collect();
    let mut checks = vec![Check::new("has markers", no_markers(file))];
    if !all.is_empty() {
        checks.push(Check::new("has a base", no_base(file, &all)));
        checks.push(Check::new("has an address for each marker", shared_sites(&all)));
        checks.push(Check::new("has a layout that suits stock tools", perf_compat::layout(file)));
    }
    for marker in file.markers() {
        let mut findings = faults(file, &marker.sites);
        findings.extend(mixed_types(&marker.sites));
        findings.extend(perf_compat::operands(file, &marker.sites));
        checks.push(Check::new(marker.sites[0].marker(), findings));
    }
    let mut report = Report::of_file(file.path().to_owned(), Section::new("lint", checks));
    if !file.has_known_operands() {
        report
            .notes
            .push("operands are checked only in x86-64 and aarch64 code, which this is not".into());
    }
    report
}
