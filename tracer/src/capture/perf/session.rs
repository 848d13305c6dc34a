//! One run under perf: defines the probes, records, and reports what was missed.

use std::sync::OnceLock;

use super::group::Group;
use super::hits::Hits;
use super::maps::Maps;
use super::overwrites::Overwrites;
use super::prepare::Prepared;
use super::reconcile::Reconciler;
use super::tracefs::{Tracefs, Tracepoint};
use super::{arm, attached, buffer, forks, hazards, probes, read_loop, signals, stacks, syscalls};
use crate::arch;
use crate::capture::backend::{CaptureBackend, Session};
use crate::capture::plan::Plan;
use crate::capture::target::Target;
use crate::error::Result;
use crate::event::{Quality, SYS_ENTER, Status, Stream, Topic};
use crate::sys::memory::page_size;
use crate::text;
use crate::units::Nanos;

pub(crate) struct PerfBackend;

impl CaptureBackend for PerfBackend {
    fn trial(&self) -> Result<()> {
        static OUTCOME: OnceLock<Result<()>> = OnceLock::new();
        OUTCOME.get_or_init(arm::trial).clone()
    }

    fn risk(&self, plan: &Plan) -> Option<String> {
        hazards::for_auto(plan)
    }

    fn prepare<'a>(&self, plan: &'a Plan, target: &Target) -> Result<Box<dyn Session + 'a>> {
        let tracefs = Tracefs::open()?;
        let tracepoints = tracefs.matching(&plan.tracepoints)?;
        let mut group = Group::new(&tracefs)?;
        let mut prepared = Prepared::new(plan, target, &tracefs, &mut group)?;
        if !target.is_launched() && !plan.probes.is_empty() {
            prepared.expected_gaps.extend(attached::before_arming(plan, target.pid())?);
        }
        let hazard = hazards::of_returns(plan);
        let capacity = buffer::capacity(plan.buffer, stacks::are_copied(plan))?;
        Ok(Box::new(PerfSession {
            plan,
            prepared,
            hazard,
            tracepoints,
            capacity,
            _group: group,
            tracefs,
        }))
    }
}

/// The fields are in drop order: perf events must go first, then the probe group, then tracefs.
struct PerfSession<'a> {
    plan: &'a Plan,
    tracepoints: Vec<Tracepoint>,
    /// The size in bytes of each processor's ring buffer.
    capacity: u64,
    hazard: Option<String>,
    prepared: Prepared<'a>,
    _group: Group,
    tracefs: Tracefs,
}

impl Session for PerfSession<'_> {
    fn expected_gap(&self) -> Option<&str> {
        self.prepared.expected_gaps.first().map(String::as_str)
    }

    fn hazard(&self) -> Option<&str> {
        self.hazard.as_deref()
    }

    fn run(mut self: Box<Self>, target: &mut Target, stream: &mut Stream<'_>) -> Result<()> {
        let plan = self.plan;
        let prepared = std::mem::take(&mut self.prepared);
        for why in &prepared.expected_gaps {
            let text = format!("{why}; use --backend ptrace");
            stream.quality().gap(Topic::UnfitForPerf.says(text).listed_as(why));
        }
        for note in prepared.notes {
            stream.quality().note(note);
        }
        let mut overwrites = Overwrites::watch(plan);
        let is_all_armed = prepared.uprobes.len() == plan.probes.len();
        let paths = self.path_tracepoints(stream);
        let sites = probes::sites(plan, prepared.uprobes, stream);
        let mut hits = Hits::new(sites, &prepared.events, &self.tracepoints, &paths, stream);
        let signal = signals::tracepoint(&self.tracefs, stream);
        if let Some(signal) = &signal {
            hits.take_signals(&signal.format, plan.extras.signals);
        }
        if let Some(note) = hazards::of_clock() {
            stream.quality().note(note);
        }
        stream.quality().has_switches = plan.extras.switches;

        let mut events: Vec<&Tracepoint> =
            prepared.events.iter().chain(&self.tracepoints).collect();
        let is_new = |it: &&Tracepoint| self.tracepoints.iter().all(|old| old.name != it.name);
        events.extend(paths.iter().map(|(_, tracepoint)| tracepoint).chain(&signal).filter(is_new));
        let armed = self.arm(target, &events, !prepared.events.is_empty())?;
        hits.armed = Nanos::now();
        hits.at_gate = target.is_launched();
        hits.unsure = armed.unsure;
        hits.maps = (plan.stack || plan.wants_syscalls()).then(Maps::default);
        hits.reconciler = plan.wants_code().then(|| Reconciler::new(plan));
        target.disarm_with(armed.perf.stopper());
        let is_attached = !target.is_launched();
        let root = target.pid();
        // Read `/proc` now, since the caller may end the target once we report that all is armed.
        let running = if is_attached { armed.family } else { Vec::new() };
        let snapshots: Vec<_> = running.into_iter().map(attached::Snapshot::take).collect();
        target.release(stream)?;
        // Closing these events is slow, so do it only after the target has been released.
        drop(prepared.held);
        for snapshot in snapshots {
            hits.describe(snapshot, stream)?;
        }

        let mut last_gap = None;
        let mut is_done = |is_over: bool| {
            if is_over && is_all_armed && is_attached {
                last_gap = attached::before_disarming(plan, root);
            }
            is_over || overwrites.find().is_some()
        };
        let (mut hits, ended) = read_loop::run(
            armed.perf,
            &armed.output,
            hits,
            self.capacity,
            target,
            &mut is_done,
            plan.extras.remote.as_deref(),
            stream,
        )?;
        overwrites.finish(stream.quality());
        // If the watchdog stopped perf, disarmed sites are expected and are not a gap.
        if let Some(gap) = last_gap
            && !target.was_disarmed_early()
        {
            stream.quality().gap(gap);
        }
        hits.flush(Nanos::now(), stream)?;
        // Wait for the target too. perf can end first, if it fails or sees the exit before we do.
        target.wait_until_over()?;

        let quality = stream.quality();
        if let Err(said) = ended {
            quality.gap(format!("perf failed while recording: {said}"));
        } else if hits.at_gate && !target.was_stopped() {
            quality.gap(
                "perf never saw the command start; the kernel hides set-user-ID programs from it",
            );
        }
        stacks::explain_loss(plan, quality);
        self.explain_death(target.status(), quality);
        match armed.follower.map(|follower| follower?.finish(quality)) {
            Some(Ok(())) => forks::explain_failure(target.status(), quality),
            Some(Err(why)) if hits.forked => quality.gap(format!(
                "the target forked or started threads, whose hits kernels before 6.12 drop unless \
                 they are followed with ptrace: {}",
                why.cause()
            )),
            _ => {}
        }
        if !hits.unsure.is_empty() {
            let threads = text::count(hits.unsure.len() as u64, "thread");
            quality
                .gap(format!("perf may have missed {threads} that started while it was attaching"));
        }
        Ok(())
    }
}

impl PerfSession<'_> {
    /// If the command died of a signal that our probes can cause, reports them as the likely cause.
    fn explain_death(&self, status: Option<Status>, quality: &mut Quality) {
        let signal = match status {
            Some(Status::Killed(signal)) => signal,
            // A shell exits with 128 + N when its child is killed by signal N.
            Some(Status::Exited(code)) => code - 128,
            None => 0,
        };
        match (signal, &self.hazard) {
            (libc::SIGSEGV | libc::SIGILL | libc::SIGABRT, Some(hazard)) => {
                quality.gap(format!("the command crashed, perhaps because of us: {hazard}; use --backend ptrace"));
            }
            (libc::SIGTRAP, _) if !self.plan.probes.is_empty() => quality.gap(
                "the command died of SIGTRAP, as one does that copies its code with our breakpoints \
                 in it, for instance to huge pages; --backend ptrace survives that",
            ),
            (_, Some(hazard)) => quality.note(hazard),
            _ => {}
        }
    }

    fn has_syscall_entries(&self) -> bool {
        self.plan.tracepoints.iter().any(|spec| spec.matches(SYS_ENTER))
    }

    fn path_tracepoints(&self, stream: &mut Stream<'_>) -> Vec<(i64, Tracepoint)> {
        if !self.has_syscall_entries() || self.plan.extras.skip_paths {
            return Vec::new();
        }
        let paths = syscalls::path_tracepoints(&self.tracefs);
        if paths.is_empty() {
            stream.quality().note(Topic::SyscallPaths.says(
                "this kernel's tracepoints do not copy the paths of system calls, so they show as \
                 addresses; --backend ptrace reads them",
            ));
        }
        paths
    }

    fn arm(
        &self,
        target: &Target,
        events: &[&Tracepoint],
        has_uprobes: bool,
    ) -> Result<arm::Armed> {
        let may_count = !self.tracepoints.iter().all(Tracepoint::is_raw_call);
        // Each sample field costs time, so omit the period if we can. A counting tracepoint such as
        // `sched_stat_runtime` needs it, or else gives one sample per nanosecond.
        let mut flags = vec!["--sample-cpu", if may_count { "--period" } else { "--no-period" }];
        flags.extend(stacks::flags(self.plan));
        flags.extend(self.plan.extras.switches.then_some("--switch-events"));
        // Request the registers only if we do not copy stacks, since a stack copy includes them.
        let needs_registers = self.has_syscall_entries() && !stacks::are_copied(self.plan);
        flags.extend(needs_registers.then_some(arch::syscall::PERF_REGISTERS));
        let pages = format!("-m{}", self.capacity / page_size());
        let flags: Vec<String> = flags.into_iter().map(str::to_owned).chain([pages]).collect();
        arm::arm(target, events, &flags, |event| stacks::terms(self.plan, event), has_uprobes)
    }
}
