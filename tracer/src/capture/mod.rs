//! Live capture: turns specs into a probe plan, and runs it on a back end to produce events.

#[cfg(traceable)]
mod agent;
mod auto;
mod backend;
mod calibration;
mod cpu_watch;
mod extras;
mod guard;
#[cfg(traceable)]
mod instrument;
mod instrument_mode;
#[cfg(traceable)]
mod jump;
mod jvm;
#[cfg(traceable)]
mod mapped;
mod not_found;
#[cfg(traceable)]
mod open_calls;
#[cfg(traceable)]
mod perf;
mod plan;
mod registry;
mod remote;
mod search;
#[cfg(traceable)]
mod shm;
mod slowdown;
mod target;
#[cfg(not(traceable))]
mod unsupported;
mod untraced;
#[cfg(traceable)]
mod walk;
mod watchdog;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use crate::sys::launch::Launch;
pub use backend::Capabilities;
pub use extras::Unwind;
pub(crate) use extras::{Extras, MAX_STACK_COPY, StackScope};
pub(crate) use instrument_mode::Instrument;
pub(crate) use jump::file_sites::function_traps;
pub(crate) use jump::sites::JumpSites;
#[cfg(traceable)]
pub use jump::sites::{FunctionFindings, accepted_windows, function_findings};
pub(crate) use registry::CHOICES as BACKEND_CHOICES;
pub use registry::{
    Backend, backend_for_rerun, backend_name, backend_named, backends, capabilities,
};
pub(crate) use remote::{Order, Remote};
pub(crate) use search::Files;
pub use untraced::run_untraced;
pub(crate) use watchdog::IS_OUTPUT_STUCK;

use crate::error::Result;
use crate::event::{Context, Costs, Sink, Stream, report_crashes};
use crate::spec::{Class, Spec};
use crate::sys::cpu_limit::CpuLimit;
use crate::units::Nanos;
use auto::{Circumstances, Pick};
use calibration::Calibration;
use cpu_watch::CpuWatch;
use guard::Guard;
use plan::Plan;
use target::{Limits, Target};
#[cfg(not(traceable))]
use unsupported::{agent, instrument, jump, perf};

/// What to capture, and how.
#[derive(Clone, Debug, Default)]
pub struct Capture {
    specs: Vec<Spec>,
    files: Vec<PathBuf>,
    backend: Backend,
    is_perf_first: bool,
    buffer: Option<u64>,
    extras: Extras,
    limits: Limits,
    on_warning: Option<fn(&str)>,
}

/// Arranges for `hook` to be called with the hit's time at each hit that stops its thread. The hook
/// runs before the thread resumes. It runs in the tracing process, a fork of the caller.
pub fn call_at_stops(mut capture: Capture, hook: fn(crate::units::Nanos)) -> Capture {
    capture.extras.at_stop = Some(hook);
    capture
}

/// Makes `auto` try perf first even for a launched command. Contract checks use this because perf
/// disturbs the program under test less than a ptrace tracer does.
pub fn prefer_perf(mut capture: Capture) -> Capture {
    capture.is_perf_first = true;
    capture
}

/// Measures what a hit costs under `backend`, for every type of probe.
pub(crate) fn measure_costs(backend: Backend) -> Result<Costs> {
    costs_of(backend, &calibration::ALL_CLASSES)
}

/// Measures what a marker's hit costs under `backend`, apart from any stop of its thread.
pub fn measure_marker_cost(backend: Backend) -> Result<Nanos> {
    let costs = costs_of(backend, &[Class::Marker])?;
    let without_stop = costs.hits.values().filter(|cost| !cost.is_stop);
    Ok(without_stop.map(|cost| cost.time).max().unwrap_or_default())
}

fn costs_of(backend: Backend, classes: &[Class]) -> Result<Costs> {
    let backend =
        backend.implementation().ok_or_else(|| crate::Error::new("`auto` is no back end"))?;
    Calibration::default().measure(backend, classes, None)
}

impl Capture {
    /// Captures the events that `specs` name. Each spec must match at least one site.
    pub fn new(specs: impl IntoIterator<Item = Spec>) -> Self {
        Self { specs: specs.into_iter().collect(), ..Self::default() }
    }

    /// Adds a file to search, such as a library that is loaded later or a child's program. The perf
    /// back end needs this, while jump and ptrace find such files by themselves.
    #[must_use]
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// Sets the back end to trace with.
    #[must_use]
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Sets the bytes of buffer for each CPU (perf) or thread (jump), rounded up to a power of two.
    #[must_use]
    pub fn buffer(mut self, bytes: u64) -> Self {
        self.buffer = Some(bytes);
        self
    }

    /// Sets whether to capture the user call stack at each hit.
    #[must_use]
    pub fn stack(mut self, stack: bool) -> Self {
        self.extras.stack = stack;
        self
    }

    /// Picks how stacks are walked.
    #[must_use]
    pub fn unwind(mut self, method: Unwind) -> Self {
        self.extras.unwind = method;
        self
    }

    pub(crate) fn extras(self, extras: Extras) -> Self {
        Self { extras, ..self }
    }

    /// Makes this a live test's capture: it takes orders from `remote`, and a launched command is
    /// killed if we die. The sink must apply the specs' filters itself, since it has to see every
    /// hit that pauses a thread.
    pub(crate) fn remote(mut self, remote: Arc<Remote>) -> Self {
        self.extras.remote = Some(remote);
        self
    }

    pub(crate) fn on_warning(mut self, warn: fn(&str)) -> Self {
        self.on_warning = Some(warn);
        self
    }

    /// Ends tracing after this long. A launched command is stopped; an attached process runs on.
    #[must_use]
    pub fn duration(mut self, duration: Duration) -> Self {
        self.limits.duration = Some(duration);
        self
    }

    /// Ends tracing once `flag` is set, in the same way as when [`Self::duration`] runs out.
    #[must_use]
    pub fn stop_when(mut self, flag: Arc<AtomicBool>) -> Self {
        self.limits.stop = Some(flag);
        self
    }

    /// Runs a command, and traces it and all its descendants. None of them outlives this call.
    pub fn run(&self, launch: Launch, sink: &mut dyn Sink) -> Result<Context> {
        let mut cx = self.run_command(launch, sink)?;
        report_crashes(&mut cx, self.extras.instrument.is_some());
        Ok(cx)
    }

    fn run_command(&self, launch: Launch, sink: &mut dyn Sink) -> Result<Context> {
        let Some(mode) = self.extras.instrument else { return self.run_probed(launch, sink) };
        instrument::run(mode, self.buffer, launch, sink, |launch, sink| match self.specs[..] {
            // Advance the sink's time every millisecond, since calls are decoded only then.
            [] => untraced::run(launch, self.limits.clone(), 1, sink),
            _ => self.run_probed(launch, sink),
        })
    }

    fn run_probed(&self, launch: Launch, sink: &mut dyn Sink) -> Result<Context> {
        let mut files = Files::default();
        files.add_program(&launch)?;
        self.files
            .iter()
            .try_for_each(|path| files.add(path, launch.variable("LD_LIBRARY_PATH")))?;
        // The command may be a wrapper such as `env`, so also search the programs that it names. Do
        // so even if the specs already match, since those programs may have the same markers.
        files.add_wrapped(&launch);
        jvm::add_libjvm(&mut files);
        let mut circumstances =
            Circumstances { is_perf_first: self.is_perf_first, ptrace_conflict: None };
        if self.backend == Backend::Auto && !self.is_perf_first {
            circumstances.ptrace_conflict = auto::ptrace_conflict(&files, &launch);
        }
        self.trace(&files, &circumstances, || Target::launch(launch, self.limits.clone()), sink)
    }

    /// Traces a running process, with all of its current and future threads and descendants.
    pub fn attach(&self, pid: u32, sink: &mut dyn Sink) -> Result<Context> {
        let mut files = Files::default();
        if self.extras.remote.as_ref().is_some_and(|remote| remote.own_thread.is_some()) {
            // A test is tracing itself. Skip child processes, which belong to other tests.
            files.add(&std::env::current_exe()?, std::env::var_os("LD_LIBRARY_PATH").as_deref())?;
        } else {
            files.add_process(pid)?;
        }
        self.files.iter().try_for_each(|path| files.add(path, None))?;
        let circumstances = Circumstances { is_perf_first: true, ptrace_conflict: None };
        let target = || Ok(Target::attach(pid, self.limits.clone()));
        let mut cx = self.trace(&files, &circumstances, target, sink)?;
        report_crashes(&mut cx, false);
        Ok(cx)
    }

    fn trace(
        &self,
        files: &Files,
        circumstances: &Circumstances,
        target: impl FnOnce() -> Result<Target>,
        sink: &mut dyn Sink,
    ) -> Result<Context> {
        crate::sys::time_namespace::check_is_entered()?;
        let filters = if self.extras.remote.is_some() { Vec::new() } else { self.specs.clone() };
        let mut filtered = crate::spec::Filtered::new(filters, sink);
        let is_out_of_time = Cell::new(false);
        let mut watch;
        // Do not end early under `--instrument`: its hooks cannot be removed from the program, and
        // would wait for ever if we stopped reading.
        let mut stream = if let Some(limit) = CpuLimit::soft()
            && self.extras.instrument.is_none()
        {
            watch = CpuWatch::new(&mut filtered, limit, &is_out_of_time);
            Stream::new(&mut watch)
        } else {
            Stream::new(&mut filtered)
        };
        let plan = Plan {
            stack: self.extras.stack,
            extras: self.extras.clone(),
            buffer: self.buffer,
            ..Plan::new(&self.specs, files, stream.quality())?
        };
        // Fail a live test on an unknown name, or a typo would look like a marker that never fires.
        if self.extras.remote.is_some()
            && let Some((_, error)) = plan.unresolved.first()
        {
            return Err(error.clone());
        }
        // Declare the guard first, so that it outlives `target`.
        let _guard;
        let mut target = target()?;
        if let Some(remote) = &self.extras.remote {
            remote.pid.get_or_init(|| target.pid());
            if target.is_launched() {
                _guard = Guard::start(target.pid())?;
            }
        }
        let Pick { backend, session, mut reasons } =
            auto::pick(self.backend, circumstances, &plan, &target)?;
        stream.quality().backend = Some(backend.name.to_owned());
        stream.quality().distorted = !backend.capabilities.sound_times;
        reasons.note_if_costly(&plan, stream.quality());
        if let Some(warn) = self.on_warning {
            for (spec, _) in &plan.unresolved {
                warn(&format!(
                    "no file searched so far has `{}`; it is armed if the target loads one",
                    spec.pattern
                ));
            }
            session.hazard().into_iter().for_each(warn);
            if backend.capabilities.uses_ptrace {
                circumstances.ptrace_conflict.as_deref().into_iter().for_each(warn);
            }
            if !target.is_launched()
                && let Some(warning) = slowdown::warning(&plan, backend)
            {
                warn(&warning);
            }
        }
        let mut calibration = Calibration::default();
        if self.extras.measures_costs {
            match calibration.for_plan(backend, &plan) {
                Ok(costs) => stream.quality().costs = Some(costs),
                Err(error) => stream.quality().note(format!(
                    "no row is marked for the cost of a hit, which could not be measured: {}",
                    error.cause()
                )),
            }
        }
        if let Err(error) = session.run(&mut target, &mut stream) {
            if !is_out_of_time.get() {
                return Err(error);
            }
            // The back end has removed its probes, so a command can finish untraced.
            stream.quality().gap(error.cause());
            target.disarmed();
            target.wait_until_over()?;
        }
        reasons.note_if_costly(&plan, stream.quality());
        target.finish(stream.quality());
        let mut cx = stream.finish();
        let is_armed = |spec: &Spec| cx.kinds().iter().any(|kind| spec.selects(kind));
        if let Some((_, error)) = plan.unresolved.iter().find(|(spec, _)| !is_armed(spec)) {
            return Err(error.clone());
        }
        filtered.finish(&mut cx)?;
        Ok(cx)
    }
}
