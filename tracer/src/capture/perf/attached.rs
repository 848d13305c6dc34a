//! Reads a running process's threads, mappings and probe-site code through `/proc`. The code is
//! read before arming, and again before disarming.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::forks::HELPER_NAME;
use crate::arch::code::{LONG_NOP_OFFSET, TRAP};
use crate::capture::mapped;
use crate::capture::plan::{Plan, Probe};
use crate::error::{Error, Result};
use crate::sys::procfs::{self, Region};
use crate::sys::thread_stat;

/// The bytes at the start of a site that a uprobe may change.
type Code = [u8; LONG_NOP_OFFSET as usize + TRAP.len()];

/// The threads and mappings that a process had when we attached.
pub(super) struct Snapshot {
    pub(super) pid: u32,
    pub(super) live_thread: u32,
    pub(super) names: Vec<(u32, String)>,
    pub(super) regions: Vec<Region>,
}

impl Snapshot {
    pub(super) fn take(pid: u32) -> Self {
        let name = |tid: u32| {
            let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
            let name = String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name));
            Some((tid, name.into_owned()))
        };
        let names = procfs::threads(pid).into_iter().filter_map(name).collect();
        let live_thread = procfs::live_thread(pid);
        let regions = procfs::regions(live_thread).unwrap_or_default();
        Self { pid, live_thread, names, regions }
    }
}

/// Reads the code now in memory at each probe site that `tid` has mapped from the probe's file.
fn sites<'a>(plan: &'a Plan, tid: u32, regions: &[Region]) -> Vec<(&'a Probe, Code)> {
    let Ok(memory) = File::open(format!("/proc/{tid}/mem")) else { return Vec::new() };
    let read = |(probe, address): (&'a Probe, u64)| {
        procfs::region_at(regions, address).filter(|region| {
            region.executable && region.has_inode(probe.file.version().identity.1)
        })?;
        let mut code = Code::default();
        memory.read_exact_at(&mut code, address).ok().map(|()| (probe, code))
    };
    mapped::addresses(regions, &plan.probes).into_iter().filter_map(read).collect()
}

/// Returns a message for each coverage gap that arming `root` and its descendants will leave.
///
/// Fails if a ptrace tracer has a breakpoint or a jump at a site. The kernel would mistake that
/// breakpoint for a uprobe's, and whichever tracer ended first would remove it for both.
pub(super) fn before_arming(plan: &Plan, root: u32) -> Result<Vec<String>> {
    let mut gaps = Vec::new();
    for tid in procfs::family(root).into_iter().map(procfs::live_thread) {
        let regions = procfs::regions(tid).unwrap_or_default();
        gaps.extend(mapped::gap_if_moved(&regions, &plan.probes));
        let is_ours = |tracer: &u32| {
            fs::read(format!("/proc/{tracer}/comm"))
                .is_ok_and(|name| name.trim_ascii() == HELPER_NAME.to_bytes())
        };
        if let Some(tracer) = thread_stat::tracer(tid).filter(|tracer| !is_ours(tracer))
            && let Some((probe, _)) = sites(plan, tid, &regions)
                .iter()
                .find(|(probe, code)| !probe.code().starts_with(code))
        {
            return Err(Error::unavailable(format!(
                "process {tracer} traces process {tid}, and has a breakpoint at {}",
                probe.kind.name
            ))
            .with_remedy("end that tracer first, or run both under perf"));
        }
    }
    Ok(gaps)
}

/// Returns a gap message if a site is no longer armed in process `root` or in a descendant.
pub(super) fn before_disarming(plan: &Plan, root: u32) -> Option<String> {
    procfs::family(root).into_iter().find_map(|pid| disarmed_site(plan, pid))
}

fn disarmed_site(plan: &Plan, pid: u32) -> Option<String> {
    let tid = procfs::live_thread(pid);
    let regions = procfs::regions(tid).ok()?;
    if let Some(gap) = mapped::gap_if_moved(&regions, &plan.probes) {
        return Some(gap);
    }
    let sites = sites(plan, tid, &regions);
    let (probe, _) = sites
        .iter()
        .find(|(probe, code)| !probe.file.has_changed() && probe.code().starts_with(code))?;
    Some(format!(
        "the breakpoint of {} was removed, as by another tracer, so later hits were missed",
        probe.kind.name
    ))
}
