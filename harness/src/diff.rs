//! Finds the markers that were added, removed or given new argument types between two builds.

use std::collections::{BTreeMap, BTreeSet};

use sdt_tracer::{ElfFile, Site, SiteFault};

use crate::lint::{common_signature, no_markers, signatures};
use crate::renames::Renames;
use crate::report::{Check, Code, Finding, Report, Section};

fn markers<'a>(files: &[&'a ElfFile]) -> BTreeMap<String, Vec<&'a Site>> {
    let mut markers: BTreeMap<String, Vec<&Site>> = BTreeMap::new();
    let sites = files.iter().flat_map(|file| file.sites());
    for site in sites.filter(|site| site.fault != Some(SiteFault::NotInCode)) {
        markers.entry(site.marker()).or_default().push(site);
    }
    markers
}

/// Compares two builds. Each list holds a binary, and then any libraries of the same project.
pub(crate) fn diff(old_files: &[&ElfFile], new_files: &[&ElfFile]) -> Report {
    let old = markers(old_files);
    let new = markers(new_files);
    let added: Vec<&str> =
        new.keys().filter(|&name| !old.contains_key(name)).map(String::as_str).collect();
    let mut renames = Renames::new(&added);
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let checks = names.into_iter().map(|name| {
        let finding = match (old.get(name), new.get(name)) {
            (None, Some(sites)) => {
                Some(Finding::new(Code::Added, format!("{name}{} is new", signatures(sites))))
            }
            (Some(sites), None) => {
                let mut finding =
                    Finding::new(Code::Removed, format!("{name}{} is gone", signatures(sites)));
                finding.help =
                    renames.nearest(name).map(|near| format!("was it renamed to `{near}`?"));
                Some(finding)
            }
            (Some(before), Some(after)) if is_retyped(before, after) => {
                let message = format!("the types of {name} have changed");
                Some(
                    Finding::new(Code::Retyped, message)
                        .compare(signatures(before), signatures(after)),
                )
            }
            _ => None,
        };
        Check::new(name, finding)
    });
    let is_empty = new_files.iter().all(|file| file.sites().is_empty());
    let has_markers =
        Check::new("has markers", if is_empty { no_markers(new_files[0]) } else { None });
    let checks = [has_markers].into_iter().chain(checks);
    Report::of_file(new_files[0].path().to_owned(), Section::new("diff", checks.collect()))
}

fn is_retyped(before: &[&Site], after: &[&Site]) -> bool {
    signatures(before) != signatures(after) && common_signature(before) != common_signature(after)
}
