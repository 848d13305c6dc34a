//! Checks that a run really loaded the files under test, and that tracing did not end too early.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use sdt_tracer::What;

use crate::files::Files;
use crate::report::MarkerRow;
use crate::sandbox::Observed;

/// What happened to the files under test during a run. Paths are those in [`Files`].
#[derive(Default)]
pub(crate) struct Loaded<'a> {
    mapped: HashSet<&'a Path>,
    /// The files mapped by a process that we killed because it outlived the command.
    cut_off: HashSet<&'a Path>,
    changed: HashSet<&'a Path>,
    /// For each marker that fired in a file that is not under test, the path of that file.
    elsewhere: HashMap<&'a str, &'a Path>,
}

impl<'a> Loaded<'a> {
    pub(crate) fn of(run: &'a Observed, files: &'a Files) -> Self {
        let mut loaded = Self::default();
        let mut known: HashMap<&PathBuf, Option<&Path>> = HashMap::new();
        let mut under_test = |path: &'a PathBuf| {
            *known.entry(path).or_insert_with(|| files.find(path).map(|file| file.path()))
        };
        let mut by_process: HashMap<u32, HashSet<&Path>> = HashMap::new();

        for event in &run.events {
            match &event.what {
                What::Map(mapping) => {
                    let file = under_test(&mapping.file.path);
                    loaded.mapped.extend(file);
                    by_process.entry(event.pid).or_default().extend(file);
                }
                What::Fork { parent_pid, .. } if *parent_pid != event.pid => {
                    by_process
                        .insert(event.pid, by_process.get(parent_pid).cloned().unwrap_or_default());
                }
                What::Exec(_) => drop(by_process.remove(&event.pid)),
                What::Exit if run.cut_off_at.is_some_and(|time| event.time >= time) => {
                    loaded.cut_off.extend(by_process.get(&event.pid).into_iter().flatten());
                }
                _ => {}
            }
        }
        let hits = run.hits_by_kind(run.events.iter());
        for (kind, _) in run.cx.kinds().iter().zip(hits).filter(|&(_, hits)| hits > 0) {
            if let Some(origin) = kind.origin.as_ref().filter(|it| under_test(&it.path).is_none()) {
                loaded.elsewhere.insert(&kind.name, &origin.path);
            }
        }
        loaded.changed =
            files.all.iter().filter(|file| file.has_changed()).map(|it| it.path()).collect();
        loaded
    }

    /// Why the run cannot be trusted for this marker, or `None` if it can. `has_fired` says whether
    /// the marker had a hit in a file under test.
    pub(crate) fn doubt(&self, marker: &MarkerRow, has_fired: bool) -> Option<String> {
        let paths = || marker.sites.iter().map(|(site, _)| site.path.as_path());
        let among =
            |set: &HashSet<&Path>| paths().find(|path| set.contains(path)).map(Path::display);
        if let Some(path) = among(&self.changed) {
            Some(format!("{path} was changed while the contract was being checked"))
        } else if let Some(path) = among(&self.cut_off) {
            Some(format!("a process with {path} in it outlived the command, and was killed"))
        } else if has_fired {
            None
        } else if let Some(other) = self.elsewhere.get(&*marker.name) {
            Some(format!(
                "{} fired in {}, which is not a file under test",
                marker.name,
                other.display()
            ))
        } else if among(&self.mapped).is_none() {
            paths().next().map(|path| format!("the command never loaded {}", path.display()))
        } else {
            None
        }
    }
}
