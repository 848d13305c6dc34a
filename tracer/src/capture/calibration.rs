//! Measures what a hit costs, by tracing a tiny program of our own with the run's back end. The
//! target is not involved. The program's source is in `calibration/`, beside `src/`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::backend::BackendRef;
use super::extras::{Extras, Unwind};
use super::plan::Plan;
use super::search::Files;
use super::target::{Limits, Target};
use crate::error::{During, Error, Result};
use crate::event::{Context, Costs, Event, HitCost, ProbeType, Sink, Stream, What};
use crate::pairing::Distribution;
use crate::spec::{Class, Spec};
use crate::sys::launch::Launch;
use crate::units::Nanos;

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/calibration"));

/// The calibration program stops itself with a signal after each hit of this marker.
const STOP_MARKER: &str = "cost:stop";

const NO_HITS: &str = "our test program gave no hits";

pub(super) const ALL_CLASSES: [Class; 4] =
    [Class::Marker, Class::Entry, Class::Return, Class::Tracepoint];

fn events_of(class: Class) -> &'static [&'static str] {
    match class {
        Class::Marker => &["cost:*marker"],
        Class::Entry => &["fn:stepped", "fn:emulated"],
        Class::Return => &["ret:stepped", "ret:emulated"],
        Class::Tracepoint => &["tp:raw_syscalls:sys_enter", "tp:raw_syscalls:sys_exit"],
    }
}

#[derive(Clone, PartialEq)]
struct Request {
    backend: &'static str,
    classes: Vec<Class>,
    /// The unwind method and perf's stack copy size. It is `None` to measure hits without stacks.
    stacks: Option<(Unwind, Option<u32>)>,
}

/// A cache of measured costs, so that `bench` measures once instead of before every run.
static MEASURED: Mutex<Vec<(Request, Costs)>> = Mutex::new(Vec::new());

/// The threads that run the measurements. Each sends its result before it cleans up, because the
/// kernel takes tens of milliseconds to release each perf event. Dropping this joins the threads.
#[derive(Default)]
pub(super) struct Calibration {
    trials: Vec<JoinHandle<()>>,
}

impl Calibration {
    /// Measures the hit cost of each probe class in `plan`. If the plan takes stacks, measures the
    /// cost with a stack as well.
    pub(super) fn for_plan(&mut self, backend: BackendRef, plan: &Plan) -> Result<Costs> {
        let specs = || plan.specs.iter().chain(&plan.tracepoints);
        let mut classes = ALL_CLASSES.to_vec();
        classes.retain(|&class| specs().any(|spec| spec.class == class));
        let mut costs = self.measure(backend, &classes, None)?;
        if plan.stack {
            let stacks = Some((plan.extras.unwind, plan.extras.stack_copy));
            for (key, cost) in self.measure(backend, &classes, stacks)?.hits {
                costs.hits.entry(key).or_insert(cost);
            }
        }
        Ok(costs)
    }

    pub(super) fn measure(
        &mut self,
        backend: BackendRef,
        classes: &[Class],
        stacks: Option<(Unwind, Option<u32>)>,
    ) -> Result<Costs> {
        let request = Request { backend: backend.name, classes: classes.to_vec(), stacks };
        let measured = || MEASURED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, costs)) = measured().iter().find(|(known, _)| *known == request) {
            return Ok(costs.clone());
        }
        let (sender, receiver) = mpsc::channel();
        let theirs = request.clone();
        self.trials.push(thread::Builder::new().spawn(move || {
            let mut gaps = Gaps { sender: Some(sender.clone()), ..Gaps::default() };
            let error = trace(backend, &theirs, &mut gaps).err();
            // If the costs were already sent, nobody reads this error.
            let _ = sender.send(Err(error.unwrap_or_else(|| Error::new(NO_HITS))));
        })?);
        let costs = receiver.recv().map_err(|_| Error::new("the trial crashed"))??;
        measured().push((request, costs.clone()));
        Ok(costs)
    }
}

impl Drop for Calibration {
    fn drop(&mut self) {
        for trial in self.trials.drain(..) {
            // Ignore a panic in the thread: it was printed, and `measure` has reported it.
            let _ = trial.join();
        }
    }
}

fn trace(backend: BackendRef, request: &Request, gaps: &mut Gaps) -> Result<()> {
    let mut names: Vec<&str> =
        request.classes.iter().flat_map(|&it| events_of(it)).copied().collect();
    if backend.capabilities.uses_ptrace {
        names.push(STOP_MARKER);
    }
    let specs = names.into_iter().map(str::parse).collect::<Result<Vec<Spec>>>()?;
    let stack = request.stacks.is_some();
    let (unwind, stack_copy) = request.stacks.unwrap_or_default();
    // The program runs from memory, so it needs no writable directory and leaves nothing behind.
    let mut file = File::from(memfd_create(c"sdt-calibration", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(PROGRAM).during(|| "cannot write the program")?;
    let launch = Launch::new(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
    let mut files = Files::default();
    files.add_program(&launch)?;
    let mut stream = Stream::new(gaps);
    // A small buffer is quicker to set up, and holds all the hits unless they have stacks.
    let buffer = if stack { 16 << 20 } else { 128 << 10 };
    let plan = Plan {
        stack,
        extras: Extras { skip_paths: true, stack, unwind, stack_copy, ..Extras::default() },
        buffer: Some(buffer),
        ..Plan::new(&specs, &files, stream.quality())?
    };
    let mut target = Target::launch(launch, Limits::default())?;
    backend.driver.prepare(&plan, &target)?.run(&mut target, &mut stream)
}

/// What the time from one hit to the next measures: the cost of that hit, or of a stop.
#[derive(Clone, Copy)]
enum Sample {
    /// The cost of a hit on this type of probe. The flag says whether the hit took a stack.
    Hit(ProbeType, bool),
    Stop,
}

/// Collects the time from each hit to the next.
#[derive(Default)]
struct Gaps {
    last_hit: Option<(Nanos, Sample)>,
    /// The length of each stop since the last hit.
    stops: Vec<Nanos>,
    stopped_at: Nanos,
    /// For each type of hit, the intervals to the next hit, and how many intervals included a stop.
    after_hits: BTreeMap<(ProbeType, bool), (Distribution, u64)>,
    after_stop_marker: Distribution,
    wakeups: Distribution,
    sender: Option<mpsc::Sender<Result<Costs>>>,
}

impl Gaps {
    fn add(&mut self, gap: Nanos, sample: Sample) {
        match (sample, &self.stops[..]) {
            (Sample::Hit(probe, has_stack), stops) => {
                let (gaps, with_stop) = self.after_hits.entry((probe, has_stack)).or_default();
                gaps.add(gap);
                *with_stop += u64::from(!stops.is_empty());
            }
            (Sample::Stop, []) => {}
            (Sample::Stop, stops) => {
                let count = stops.len() as u64;
                let timed: u64 = stops.iter().map(|length| length.0).sum();
                self.after_stop_marker.add(Nanos(gap.0 / count));
                self.wakeups.add(Nanos(gap.0.saturating_sub(timed) / count));
            }
        }
    }

    fn costs(&mut self) -> Result<Costs> {
        let median = |it: &mut Distribution| it.summary().map_or(Nanos(0), |summary| summary.p50);
        let mut hits = BTreeMap::new();
        for (&key, (gaps, with_stop)) in &mut self.after_hits {
            let Some(summary) = gaps.summary() else { continue };
            hits.insert(
                key,
                HitCost { time: summary.p50, is_stop: 2 * *with_stop > summary.calls },
            );
        }
        if hits.is_empty() {
            return Err(Error::new(NO_HITS));
        }
        let stop = median(&mut self.after_stop_marker);
        Ok(Costs { hits, stop, wakeups: median(&mut self.wakeups) })
    }
}

impl Sink for Gaps {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        match event.what {
            What::Stop { length, .. } => {
                self.stops.push(length);
                self.stopped_at = event.time;
            }
            What::Exit => {
                if let Some(sender) = self.sender.take() {
                    let _ = sender.send(self.costs());
                }
            }
            What::Lost { .. } => self.last_hit = None,
            What::Hit(kind) => {
                // A trap under jump gives two `Stop` events, which must count as one stop.
                if self.stopped_at == event.time
                    && let [first, .., last] = &mut self.stops[..]
                {
                    *first = first.plus(*last);
                    self.stops.pop();
                }
                if let Some((time, sample)) = self.last_hit.take() {
                    self.add(event.time.since(time), sample);
                }
                self.stops.clear();
                let kind = cx.kind(kind);
                if kind.name == STOP_MARKER {
                    self.last_hit = Some((event.time, Sample::Stop));
                } else if let Some(probe) = kind.probe_type() {
                    self.last_hit = Some((event.time, Sample::Hit(probe, !event.stack.is_empty())));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
