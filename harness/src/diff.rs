//! Markers added, removed or retyped between two files.

use std::collections::{BTreeMap, BTreeSet};

use sdt_tracer::internal::nearest;
use sdt_tracer::{ElfFile, SiteFault};

use crate::lint::{no_markers, signatures};
use crate::report::{Check, Code, Finding, Report, Section};

/// Each marker's signatures. A note whose code the linker discarded is no marker.
fn typed(file: &ElfFile) -> BTreeMap<String, String> {
    let markers = file.markers().into_iter().filter_map(|mut marker| {
        marker.sites.retain(|site| site.fault != Some(SiteFault::NotInCode));
        Some((marker.sites.first()?.marker(), signatures(&marker.sites)))
    });
    markers.collect()
}

pub(crate) fn diff(old_file: &ElfFile, new_file: &ElfFile) -> Report {
    let old = typed(old_file);
    let new = typed(new_file);
    let added = || new.keys().filter(|&name| !old.contains_key(name)).map(String::as_str);
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let checks = names.into_iter().map(|name| {
        let finding = match (old.get(name), new.get(name)) {
            (None, Some(types)) => Some(Finding::new(Code::Added, format!("{name}{types} is new"))),
            (Some(types), None) => {
                let finding = Finding::new(Code::Removed, format!("{name}{types} is gone"));
                let renamed =
                    nearest(name, added()).map(|near| format!("was it renamed to `{near}`?"));
                Some(renamed.into_iter().fold(finding, Finding::help))
            }
            (Some(before), Some(after)) if before != after => {
                let message = format!("the types of {name} have changed");
                Some(Finding::new(Code::Retyped, message).compare(before, after))
            }
            _ => None,
        };
        Check::new(name, finding)
    });
    let checks = [Check::new("has markers", no_markers(new_file))].into_iter().chain(checks);
    Report::of_file(new_file.path().to_owned(), Section::new("diff", checks.collect()))
}
