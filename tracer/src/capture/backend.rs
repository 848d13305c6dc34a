//! The interface of a back end, and the search for one that works. `auto.rs` decides the order.

use super::plan::Plan;
use super::target::Target;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Quality, Stream};
use crate::text;

/// What a back end can do. It is used to choose a back end and to judge its results.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Whether it attaches with ptrace, under which LeakSanitizer cannot work.
    pub uses_ptrace: bool,
    /// Whether it has a buffer that `-m` sizes.
    pub has_buffer: bool,
    /// Whether it can read every kind of argument. perf cannot read vector registers, for example.
    pub reads_all_values: bool,
    /// Whether hits are cheap enough not to distort the program's timing.
    pub(crate) sound_times: bool,
    /// Whether it gives context switches, and tracepoints other than those of system calls.
    pub(crate) kernel_tracepoints: bool,
    /// Whether it can arm a file that was not searched in advance, once the target maps that file.
    pub(crate) late_files: bool,
}

/// The constants are here because reports need them even where the back ends are not compiled.
impl Capabilities {
    pub(super) const PERF: Self = Self {
        uses_ptrace: false,
        has_buffer: true,
        reads_all_values: false,
        sound_times: true,
        kernel_tracepoints: true,
        late_files: false,
    };
    pub(super) const PTRACE: Self = Self {
        uses_ptrace: true,
        has_buffer: false,
        reads_all_values: true,
        sound_times: false,
        kernel_tracepoints: false,
        late_files: true,
    };
    pub(super) const JUMP: Self = Self { has_buffer: true, sound_times: true, ..Self::PTRACE };
}

/// A way to capture hits. To add one, implement this and list it in `registry.rs`.
pub(crate) trait CaptureBackend: Sync {
    /// Tests that the back end works here. On an `Unavailable` error, `auto` tries the next one.
    fn trial(&self) -> Result<()>;

    /// Whether `auto` should consider this back end for this plan and target.
    fn suits_auto(&self, _plan: &Plan, _target: &Target) -> bool {
        true
    }

    /// Describes any harm that this back end could do with `plan`. `auto` skips a risky back end.
    fn risk(&self, _plan: &Plan) -> Option<String> {
        None
    }

    /// Gets ready for `plan` without touching the target, so that the session can still be dropped.
    fn prepare<'a>(&self, plan: &'a Plan, target: &Target) -> Result<Box<dyn Session + 'a>>;
}

/// A back end that is ready for one run.
pub(crate) trait Session {
    /// Describes why this session would miss some hits, if it would. `run` reports the same gap.
    fn expected_gap(&self) -> Option<&str> {
        None
    }

    /// How the plan could harm the target under this back end.
    fn hazard(&self) -> Option<&str> {
        None
    }

    /// Defines a kind for each probe, arms them, calls [`Target::release`], emits events in time
    /// order on `CLOCK_MONOTONIC` until [`Target::is_over`], and disarms.
    fn run(self: Box<Self>, target: &mut Target, stream: &mut Stream<'_>) -> Result<()>;
}

/// A back end, as `registry.rs` lists it.
pub(super) struct Entry {
    /// The value of `--backend`, and of `backend` in reports and contracts.
    pub(super) name: &'static str,
    pub(super) capabilities: Capabilities,
    pub(super) driver: &'static dyn CaptureBackend,
}

pub(super) type BackendRef = &'static Entry;

/// What `auto` chose, and why it passed over the back ends that it prefers.
pub(super) struct Choice<T> {
    pub(super) backend: BackendRef,
    pub(super) ready: T,
    pub(super) passed_over: Vec<Error>,
}

/// Returns the first candidate for which `attempt` succeeds. The second argument of `attempt` is
/// the list of candidates still to be tried.
fn first_available<T>(
    candidates: &[BackendRef],
    mut attempt: impl FnMut(BackendRef, &[BackendRef]) -> Result<T>,
) -> Result<Choice<T>> {
    let mut passed_over: Vec<Error> = Vec::new();
    for (at, &backend) in candidates.iter().enumerate() {
        let later = &candidates[at + 1..];
        match attempt(backend, later) {
            Ok(ready) => {
                log::debug!("chose the {} back end", backend.name);
                return Ok(Choice { backend, ready, passed_over });
            }
            Err(why) if why.kind() == ErrorKind::Unavailable && !later.is_empty() => {
                log::debug!("passed over the {} back end: {}", backend.name, why.cause());
                passed_over.push(why);
            }
            Err(mut error) => {
                for (why, skipped) in passed_over.iter().zip(candidates).rev() {
                    error = error.during(format!("{}; and without {}", why.cause(), skipped.name));
                }
                return Err(error);
            }
        }
    }
    Err(Error::unavailable("there is no back end"))
}

/// The first of `candidates` that works on this machine.
pub(super) fn first_working(candidates: &[BackendRef]) -> Result<Choice<()>> {
    first_available(candidates, |backend, _| backend.driver.trial())
}

/// Prepares the first of `candidates` that works, unless it could harm the target, or it
/// would miss hits of this plan and a later one can take the plan.
pub(super) fn choose<'a>(
    candidates: &[BackendRef],
    plan: &'a Plan,
    target: &Target,
) -> Result<Choice<Box<dyn Session + 'a>>> {
    let can_take_over = |backend: &BackendRef| {
        let has_events = backend.capabilities.kernel_tracepoints || plan.kernel_event().is_none();
        let has_switches = backend.capabilities.kernel_tracepoints || !plan.extras.needs_switches;
        has_events && has_switches && backend.driver.trial().is_ok()
    };
    let mut candidates = candidates.to_vec();
    let is_auto = candidates.len() > 1;
    candidates.retain(|backend| !is_auto || backend.driver.suits_auto(plan, target));
    first_available(&candidates, |backend, later| {
        if !backend.capabilities.late_files
            && let Some((_, error)) = plan.unresolved.first()
        {
            return Err(if later.iter().any(can_take_over) {
                Error::unavailable(error.cause())
            } else {
                error.clone()
            });
        }
        // A sole candidate was asked for by name. It reports its own failures, so needs no trial.
        if is_auto {
            if let Some(risk) = backend.driver.risk(plan) {
                return Err(Error::unavailable(risk));
            }
            backend.driver.trial()?;
        }
        let session = backend.driver.prepare(plan, target)?;
        match session.expected_gap() {
            Some(why) if later.iter().any(can_take_over) => Err(Error::unavailable(why)),
            _ => Ok(session),
        }
    })
}

/// Picks the back end for a retry of an incomplete run, and returns it with the reason. If probes
/// could not be armed or read, that is the last candidate, which misses the fewest hits. If events
/// were only dropped, it is the next one that works, because only perf drops events.
pub(super) fn choose_again(
    candidates: &[BackendRef],
    first: &Quality,
) -> Option<(BackendRef, String)> {
    let used = first.backend.as_deref()?;
    let later = &candidates[candidates.iter().position(|it| it.name == used)? + 1..];
    if let Some(gap) = first.gaps.first() {
        return Some((*later.last()?, format!("a first run under {used} was incomplete: {gap}")));
    }
    if first.lost == 0 {
        return None;
    }
    let lost = text::count(first.lost, "event");
    Some((first_working(later).ok()?.backend, format!("a first run under {used} lost {lost}")))
}
