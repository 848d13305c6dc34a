//! Compares the code that the target really maps with the files that were armed.

use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::capture::mapped;
use crate::capture::plan::{Plan, Probe};
use crate::elf::ElfFile;
use crate::event::{Event, Quality, Topic, What};
use crate::sys::file::Version;
use crate::sys::procfs::{self, Region};
use crate::text;
use crate::units::Nanos;

/// How long we assume a program takes from mapping a copy of its code to moving it into place.
const MOVE_TIME: Nanos = Nanos(10_000_000);

const UNCHECKED: &str = "a process made anonymous code, and ended or called exec before we could see whether it had moved \
    armed code there, which loses the hits or kills it with SIGTRAP; use --backend ptrace";

/// A process that has armed code.
#[derive(Clone, Debug, Default)]
struct Process {
    armed: Vec<Range<u64>>,
    /// When we last searched the process's mappings for code moved to anonymous memory.
    checked: Option<Nanos>,
    /// When we last checked anonymous code that might be a copy of armed code.
    suspicion_checked: Option<Nanos>,
}

pub(super) struct Reconciler<'a> {
    plan: &'a Plan,
    armed: Vec<&'a Rc<ElfFile>>,
    searched: HashSet<Version>,
    started: Nanos,
    processes: HashMap<u32, Process>,
}

impl<'a> Reconciler<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        let searched = plan.files.iter().map(|file| file.version()).collect();
        let armed = plan.armed_files().collect();
        Self { plan, armed, searched, started: Nanos::now(), processes: HashMap::default() }
    }

    pub(super) fn task(&mut self, event: &Event, quality: &mut Quality) {
        match event.what {
            What::Fork { parent_pid, .. } if parent_pid != event.pid => {
                self.processes.remove(&event.pid);
                let parent = self
                    .processes
                    .get(&parent_pid)
                    .map(|parent| Process { armed: parent.armed.clone(), ..Process::default() });
                self.processes.extend(parent.map(|parent| (event.pid, parent)));
            }
            What::Exec(_) => {
                let checked = self.processes.remove(&event.pid).and_then(|it| it.suspicion_checked);
                // If we checked for moved code only after the exec, we saw the wrong program.
                if checked.is_some_and(|checked| checked > event.time) {
                    quality.gap(UNCHECKED);
                }
            }
            What::Exit
                if event.pid == event.tid
                    && self.processes.contains_key(&event.pid)
                    && procfs::threads(event.pid).len() <= 1 =>
            {
                self.processes.remove(&event.pid);
            }
            _ => {}
        }
    }

    /// Checks a code mapping that `tid` made at `time`. Returns the file, if it is armed.
    pub(super) fn mapping(
        &mut self,
        [pid, tid]: [u32; 2],
        time: Nanos,
        region: &Region,
        quality: &mut Quality,
    ) -> Option<&'a ElfFile> {
        if mapped::is_anonymous(region) {
            self.anonymous(pid, time, region, quality);
            return None;
        }
        let path = region.open_path(tid);
        let version = path.as_deref().and_then(Version::at);
        // The process runs on, so the path may name another file by now.
        let version = version.filter(|it| region.has_inode(it.identity.1));
        let armed = self.armed.iter().copied().find(|file| match version {
            Some(now) => file.version().identity == now.identity,
            None => region.has_inode(file.version().identity.1),
        });
        if let Some(file) = armed {
            self.processes.entry(pid).or_default().armed.push(region.start.0..region.end.0);
            return Some(file);
        }
        if version.is_none_or(|version| self.searched.insert(version)) {
            let problem = match mapped::open(region, path.as_deref()) {
                Ok(Some(file)) => self.search(region, Rc::new(file), quality),
                Ok(None) => None,
                Err(why) => Some(format!("{why}; use --backend ptrace")),
            };
            let time = time.max(self.started);
            // The file may also have changed during the search.
            let latest = || path.as_deref().and_then(Version::at).or(version);
            if let Some(why) = problem.or_else(|| gap_if_changed(region, latest()?, time)) {
                quality.gap(Topic::UnarmedFile.says(why));
            }
        }
        None
    }

    /// Returns the text of a gap, unless the file has nothing that we would have armed.
    fn search(&self, region: &Region, file: Rc<ElfFile>, quality: &mut Quality) -> Option<String> {
        let path = region.path.display();
        match self.plan.probes_in(&file, quality) {
            Ok(probes) if probes.is_empty() => None,
            Ok(probes) => {
                let mut names: Vec<&str> =
                    probes.iter().map(|probe: &Probe| &*probe.kind.name).collect();
                names.sort_unstable();
                names.dedup();
                Some(format!(
                    "the target loaded {path}, which has {} but was not armed; name it with -x, or use --backend ptrace",
                    text::some_of(names)
                ))
            }
            Err(error) => Some(format!("{path} was not armed: {}", error.cause())),
        }
    }

    /// Checks `/proc` for armed code moved to anonymous memory, as perf does not report `mremap`.
    fn anonymous(&mut self, pid: u32, time: Nanos, region: &Region, quality: &mut Quality) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let now = Nanos::now();
        let covers_probes =
            process.armed.iter().any(|it| it.start < region.end.0 && region.start.0 < it.end);
        // Most anonymous code comes from a JIT. So suspect a copy of armed code only if the mapping
        // overlaps armed code, or is the process's first read-only one.
        let is_suspect = covers_probes || (!region.writable && process.suspicion_checked.is_none());
        if is_suspect {
            process.suspicion_checked = Some(now);
        } else if process.checked.is_some_and(|checked| checked.since(time) > MOVE_TIME) {
            return;
        }
        process.checked = Some(now);
        let regions = procfs::regions(procfs::live_thread(pid)).unwrap_or_default();
        if let Some(gap) = mapped::gap_if_moved(&regions, &self.plan.probes) {
            quality.gap(gap);
        } else if is_suspect && regions.is_empty() {
            quality.gap(UNCHECKED);
        }
    }
}

/// We search a file some time after it was mapped, and a hot reload may have put other code under
/// its inode by then. Memfds and shared JIT code are always new, so they are left out.
fn gap_if_changed(region: &Region, version: Version, mapped_at: Nanos) -> Option<String> {
    let name = region.path.to_string_lossy();
    if region.shared || name.starts_with("/memfd:") || !version.may_be_newer_than(mapped_at) {
        return None;
    }
    Some(format!(
        "the target ran code from {name}, which may have changed before we searched it; use --backend ptrace"
    ))
}
