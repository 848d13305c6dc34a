//! The perf back end: our own uprobe definitions, recorded by `perf record` into a pipe.
//! The system calls of a command take a cheaper way: see [`direct`].

mod arm;
mod blind;
mod direct;
mod fetch;
mod group;
mod hits;
mod kernel;
mod lease;
mod maps;
mod probes;
mod process;
mod pump;
mod syscalls;
mod tracefs;

use std::sync::OnceLock;

use nix::poll::{PollFd, PollFlags, poll};

use super::plan::{Plan, Probe};
use super::target::Target;
use crate::error::Result;
use crate::event::{Quality, SYS_ENTER, Stream};
use crate::text;
use crate::units::Nanos;
use arm::Recorder;
use group::Group;
use hits::Hits;
use lease::Lease;
use maps::Maps;
use probes::dead_semaphore;
use tracefs::{Tracefs, Tracepoint};

const PAGE: u64 = 4096;

pub(super) fn trial() -> Result<()> {
    static OUTCOME: OnceLock<Result<()>> = OnceLock::new();
    OUTCOME.get_or_init(arm::rehearse).clone()
}

/// 16 MiB for each processor, or less where there are so many that all would pass 256 MiB.
fn default_buffer() -> u64 {
    let online = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).ok().flatten();
    let processors = online.map_or(1, i64::unsigned_abs).next_power_of_two();
    ((256 << 20) / processors).clamp(1 << 20, 16 << 20)
}

pub(super) fn run(
    plan: &Plan,
    target: &mut Target,
    buffer: Option<u64>,
    stream: &mut Stream<'_>,
) -> Result<()> {
    let tracefs = Tracefs::open()?;
    let tracepoints = tracefs.matching(&plan.tracepoints)?;
    let has_entries = plan.tracepoints.iter().any(|spec| spec.matches(SYS_ENTER));
    let wants_paths = has_entries && !plan.skip_paths;
    let paths = if wants_paths { syscalls::path_tracepoints(&tracefs) } else { Vec::new() };
    let calls = tracepoints.iter().filter(|it| it.is_raw_call());
    // It must outlive the group: while the kernel releases tracepoints, removing a probe waits.
    let _lease = Lease::new(calls.chain(paths.iter().map(|(_, it)| it)));
    let mut group = Group::new(&tracefs)?;
    let (sites, probes) = probes::define(plan, &tracefs, &mut group, stream)?;
    warn_of_semaphores(plan, target, stream.quality());
    let mut hits = Hits::new(sites, &probes, &tracepoints, &paths, stream);

    let capacity = buffer.unwrap_or_else(default_buffer).clamp(PAGE, 1 << 30).next_power_of_two();
    let mut events: Vec<&Tracepoint> = probes.iter().chain(&tracepoints).collect();
    let is_new = |it: &&Tracepoint| tracepoints.iter().all(|old| old.name != it.name);
    events.extend(paths.iter().map(|(_, tracepoint)| tracepoint).filter(is_new));
    let may_count = !tracepoints.iter().all(Tracepoint::is_raw_call);
    let is_plain_calls = has_entries && !may_count && !plan.stack;
    let armed = match is_plain_calls.then(|| arm::directly(target, &events, capacity)).flatten() {
        Some(armed) => armed,
        None => arm::arm(target, &events, &flags(plan, capacity, may_count, has_entries))?,
    };
    (hits.armed, hits.at_gate, hits.unsure) = (Nanos::now(), target.is_launched(), armed.unsure);
    hits.maps = (plan.stack || plan.wants_syscalls()).then(Maps::default);
    target.release(stream)?;
    if !target.is_launched() {
        for &pid in &armed.family {
            maps::describe(pid, hits.armed, hits.maps.as_mut(), stream)?;
        }
    }

    let (mut hits, ended) = match armed.recorder {
        Recorder::Perf(perf, early) => pump::pump(perf, &early, hits, capacity, target, stream)?,
        Recorder::Direct(direct) => (direct.pump(hits, target, stream)?, Ok(())),
    };
    hits.flush(Nanos::now(), stream)?;
    wait_out(target)?;

    let quality = stream.quality();
    if let Err(said) = ended {
        quality.gap(format!("perf failed while recording: {said}"));
    } else if hits.at_gate && !target.was_stopped() {
        quality
            .gap("perf never saw the command start; the kernel hides set-user-ID programs from it");
    }
    if hits.forked && !armed.follows_forks && !plan.probes.is_empty() {
        quality.gap(
            "the target forked or started threads, whose hits kernels before 6.12 can drop \
             unseen; --backend ptrace gets them all",
        );
    }
    if !hits.unsure.is_empty() {
        let threads = text::count(hits.unsure.len() as u64, "thread");
        quality.gap(format!("perf may have missed {threads} that started while it was attaching"));
    }
    Ok(())
}

/// Those of `perf record` that depend on the run. Each field of a sample costs the target time.
fn flags(plan: &Plan, capacity: u64, may_count: bool, has_entries: bool) -> Vec<String> {
    // Without its period, a tracepoint that counts, as `sched_stat_runtime` does nanoseconds, would
    // give a sample for each unit.
    let mut flags = vec!["--sample-cpu", if may_count { "--period" } else { "--no-period" }];
    if plan.stack {
        flags.extend(["--call-graph=fp", "--user-callchains"]);
    }
    flags.extend(has_entries.then_some(syscalls::REGISTERS));
    flags.into_iter().map(str::to_owned).chain([format!("-m{}", capacity / PAGE)]).collect()
}

/// Why perf would miss every hit of some marker, if it would.
pub(super) fn blind_spot(plan: &Plan, target: &Target) -> Option<String> {
    plan.probes.iter().filter(|probe| is_dead_now(probe, target)).find_map(dead_semaphore)
}

/// Once the loader has made the other segment read-only, the kernel finds a shadowed semaphore.
fn is_dead_now(probe: &Probe, target: &Target) -> bool {
    target.is_launched() || probe.semaphore.is_some_and(|it| it.file_offset.is_none())
}

fn warn_of_semaphores(plan: &Plan, target: &Target, quality: &mut Quality) {
    for probe in &plan.probes {
        let Some(why) = dead_semaphore(probe) else { continue };
        if is_dead_now(probe, target) {
            quality.gap(format!("{why}; use --backend ptrace, or see `sdt-check lint`"));
        } else {
            quality.note(format!("in processes that load it from now on, {why}"));
        }
    }
}

/// perf may end first: it sees a process exit before its parent does, and it may have failed.
fn wait_out(target: &mut Target) -> Result<()> {
    while !target.is_over()? {
        let Some(fd) = target.fd() else { break };
        let _ = poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], 25_u8);
    }
    Ok(())
}
