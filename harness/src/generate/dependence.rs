//! Finds markers that fire less often unless some other marker is armed too.

use std::collections::BTreeSet;

use sdt_tracer::Result;

use crate::marker_id::{ByMarker, MarkerId};

/// The most groups to split the markers into. Each group is armed by itself in one run.
const MAX_GROUPS: usize = 16;
/// The most markers for which we search out the marker they depend on. A search takes several runs.
const MAX_SEARCHES: usize = 4;

/// Runs the scenario with the given markers armed, and counts each one's hits.
pub(super) type Count<'a> = dyn Fn(&BTreeSet<MarkerId>) -> Result<ByMarker<usize>> + 'a;

/// A marker that fired. `least` is its lowest number of hits in the runs with all markers armed.
#[derive(Clone, Copy)]
pub(super) struct Fired {
    pub(super) marker: MarkerId,
    pub(super) least: usize,
    /// Whether every run had exactly `least` hits.
    pub(super) is_steady: bool,
}

impl Fired {
    /// Whether `hits` is too far below `least` to be normal variation between runs.
    fn is_short(self, hits: usize) -> bool {
        if self.is_steady { hits < self.least } else { hits * 2 < self.least }
    }
}

pub(super) struct Dependence {
    pub(super) fired: Fired,
    pub(super) alone: usize,
    /// The other marker that must be armed for all of `fired`'s hits to occur. It is `None` if no
    /// single marker is enough.
    pub(super) on: Option<MarkerId>,
}

/// Finds the markers that fire less often when armed alone. `visible` lists the markers that have a
/// semaphore. Only they can affect others, since the program can tell when they are armed.
pub(super) fn find(
    fired: &[Fired],
    visible: &[MarkerId],
    count: &Count<'_>,
    say: &dyn Fn(&str),
) -> Result<Vec<Dependence>> {
    let has_others = |it: &&Fired| visible.iter().any(|&other| other != it.marker);
    let fired: Vec<Fired> = fired.iter().filter(has_others).copied().collect();
    let groups = fired.len().min(MAX_GROUPS);
    if fired.len() > MAX_GROUPS {
        say(&format!(
            "trying {} markers in {groups} groups; `alone = true` tries each by itself",
            fired.len()
        ));
    }
    let mut found: Vec<Dependence> = Vec::new();
    for number in 0..groups {
        say(&format!("run {} of {groups} with fewer markers armed", number + 1));
        let group = || fired.iter().skip(number).step_by(groups);
        let hits = count(&group().map(|it| it.marker).collect())?;
        for &suspect in group().filter(|it| it.is_short(hits[it.marker])) {
            let mut dependence =
                Dependence { fired: suspect, alone: hits[suspect.marker], on: None };
            if found.len() < MAX_SEARCHES {
                say("a marker fired less; looking for the one that it depends on");
                // Run again with only this marker, in case the low count was just variation.
                dependence.alone = count(&[suspect.marker].into())?[suspect.marker];
                if !suspect.is_short(dependence.alone) {
                    continue;
                }
                dependence.on = bisect(&dependence, visible, count)?;
            }
            found.push(dependence);
        }
    }
    Ok(found)
}

fn bisect(
    dependence: &Dependence,
    visible: &[MarkerId],
    count: &Count<'_>,
) -> Result<Option<MarkerId>> {
    let Fired { marker, least, .. } = dependence.fired;
    let is_enough = |others: &[MarkerId]| -> Result<bool> {
        let hits = count(&others.iter().copied().chain([marker]).collect())?[marker];
        Ok(hits * 2 > least + dependence.alone)
    };
    let others: Vec<MarkerId> = visible.iter().copied().filter(|&other| other != marker).collect();
    let mut candidates = &others[..];
    while candidates.len() > 1 {
        let (first, second) = candidates.split_at(candidates.len() / 2);
        candidates = if is_enough(first)? { first } else { second };
    }
    Ok(is_enough(candidates)?.then(|| candidates[0]))
}
