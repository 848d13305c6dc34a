//! Checks the windows and exits of functions against the listing of `objdump`, and against what the
//! compiler calls a tail call.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use sdt_tracer::ElfFile;
use sdt_tracer::internal::{Exit, Footprint, function_findings};

use crate::labels::Labels;

/// Takes every function of `program` as wanted. Returns how many have their exits listed.
pub(crate) fn check(program: &Path, labels: &Labels, what: &str) -> usize {
    let starts: Vec<u64> = labels.functions().collect();
    let findings = function_findings(&ElfFile::open(program).unwrap(), &starts);
    let mut footprints: BTreeMap<[u64; 2], &Footprint> = BTreeMap::new();
    let mut escapes: BTreeSet<u64> = BTreeSet::new();
    let mut listed = 0;
    for (&start, found) in starts.iter().zip(&findings) {
        let all = found.returns.iter().chain([&found.entry]).flatten();
        footprints.extend(
            all.filter(|it| !it.window.is_empty()).map(|it| ([it.window.start, it.window.end], it)),
        );
        if let Ok(exits) = &found.exits {
            check_exits(labels, start, exits, &format!("{what}: {}", labels.owner(start)));
            let own = exits.iter().filter(|exit| matches!(exit, Exit::Escape(_)));
            escapes.extend(own.map(|exit| exit.address()));
            listed += 1;
        }
    }
    let mut used: Vec<Range<u64>> = escapes.into_iter().map(|it| it..it + 1).collect();
    for footprint in footprints.into_values() {
        check_footprint(labels, footprint, what);
        let Footprint { window, padding, displaced } = footprint.clone();
        used.extend([window, padding, displaced].into_iter().filter(|it| !it.is_empty()));
    }
    used.sort_by_key(|range| range.start);
    for [one, next] in used.array_windows() {
        assert!(one.end <= next.start, "{what}: {one:x?} overlaps {next:x?}");
    }
    listed
}

fn check_footprint(labels: &Labels, footprint: &Footprint, what: &str) {
    let Footprint { window, padding, displaced } = footprint;
    let mut closed: Vec<Range<u64>> = Vec::new();
    for moved in [window, displaced].into_iter().filter(|it| !it.is_empty()) {
        assert!(labels.listing.contains_key(&moved.start), "{what}: {moved:x?} starts out of step");
        closed.push(moved.start + 1..moved.end);
    }
    if !padding.is_empty() {
        let mut before = labels.listing.range(..padding.end).rev();
        let (&address, last) = before.find(|(_, it)| !it.is_padding()).unwrap();
        let (&next, _) = labels.listing.range(address + 1..).next().unwrap();
        assert!(last.always_leaves() && next <= padding.start, "{what}: {padding:x?} is live code");
        assert!(address + 1 < padding.start, "{what}: a trap's thread would stop at {padding:x?}");
        closed.push(next..padding.end);
    }
    // A `ret` may have a label, if only the window's own branches use that.
    let is_private = |address: u64, name: &str| {
        let moved = labels.listing.range(window.start..address.max(window.start));
        let branches = moved.filter(|(_, line)| line.jump_target() == Some(address)).count();
        name.starts_with(".L")
            && window.contains(&address)
            && labels.listing[&address].is_return()
            && labels.uses[&address] == branches
    };
    let mut covered = closed.into_iter().flat_map(|range| labels.entries.range(range));
    let covered = covered.find(|&(&address, name)| !is_private(address, name));
    assert!(covered.is_none(), "{what}: {footprint:x?} covers {covered:x?}");
}

/// Each `ret` and tail call of the function at `start` must be listed, or be followed.
fn check_exits(labels: &Labels, start: u64, exits: &[Exit], what: &str) {
    for &exit in exits {
        let line = &labels.listing[&exit.address()];
        let fits = if matches!(exit, Exit::Return(_)) { line.is_return() } else { line.is_jump() };
        assert!(fits, "{what}: {exit:x?} is {line:?}");
    }
    let has_escape = exits.iter().any(|exit| matches!(exit, Exit::Escape(_)));
    let mut owners = vec![labels.owner(start)];
    let mut next = 0;
    while let Some(&owner) = owners.get(next) {
        next += 1;
        for (address, is_in_fragment) in labels.instructions_of(owner) {
            let line = &labels.listing[&address];
            // An escape may lie on the way to a cold part.
            if exits.contains(&Exit::Escape(address)) || (is_in_fragment && has_escape) {
                continue;
            }
            if line.is_return() {
                assert!(exits.contains(&Exit::Return(address)), "{what}: {address:#x} is missing");
            } else if let Some(target) = line.jump_target() {
                assert!(labels.listing.contains_key(&target), "{what}: {address:#x} escapes");
                if !owners.contains(&labels.owner(target)) {
                    owners.push(labels.owner(target));
                }
            } else {
                assert!(!labels.tail_calls.contains(&address), "{what}: {address:#x} escapes");
            }
        }
    }
}
