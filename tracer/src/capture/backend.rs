//! The interface of a back end, and the search for one that works. `auto.rs` decides the order.

use super::jump::file_sites::SiteCache;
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
    /// Whether the back end has a buffer whose size `-m` sets.
    pub has_buffer: bool,
    /// Whether it can read every kind of argument. perf cannot read vector registers, for example.
    pub reads_all_values: bool,
    /// Whether hits are cheap enough not to distort the program's timing.
    pub(crate) sound_times: bool,
    /// Whether the back end can capture context switches and any tracepoint, not just system calls.
    pub(crate) kernel_tracepoints: bool,
    /// Whether it can arm a file that was not searched in advance, once the target maps that file.
    pub(crate) late_files: bool,
}

/// These are not in each back end's module, as reports need them even where no back end is built.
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

    fn suits_auto(&self, _plan: &Plan, _target: &Target) -> bool {
        true
    }

    /// Describes any harm that this back end could do with `plan`. `auto` skips a risky back end.
    fn risk(&self, _plan: &Plan) -> Option<String> {
        None
    }

    /// Prepares a session for `plan`. It must not touch the target, as the session may go unused.
    fn prepare<'a>(&self, plan: &'a Plan, target: &Target) -> Result<Box<dyn Session + 'a>>;
}

pub(crate) trait Session {
    /// Describes why this session would miss some hits, if it would. `run` reports the same gap.
    fn expected_gap(&self) -> Option<&str> {
        None
    }

    /// A warning, if running this plan under this back end could harm the target.
    fn hazard(&self) -> Option<&str> {
        None
    }

    /// Accepts the analyses of jump sites that `auto` has already made, to avoid repeating them.
    fn reuse(&mut self, _sites: SiteCache) {}

    /// Defines a kind per probe, arms the probes and calls [`Target::release`]. Then emits events
    /// in `CLOCK_MONOTONIC` order until [`Target::is_over`], and finally disarms.
    fn run(self: Box<Self>, target: &mut Target, stream: &mut Stream<'_>) -> Result<()>;
}

pub(super) struct Entry {
    /// The back end's name, as in `--backend` and in the `backend` key of reports and contracts.
    pub(super) name: &'static str,
    pub(super) capabilities: Capabilities,
    pub(super) driver: &'static dyn CaptureBackend,
}

pub(super) type BackendRef = &'static Entry;

/// The back end that `auto` chose, and why it skipped any that rank higher.
pub(super) struct Choice<T> {
    pub(super) backend: BackendRef,
    pub(super) ready: T,
    pub(super) passed_over: Vec<Error>,
}

/// Returns the first candidate for which `attempt(candidate, later_candidates)` succeeds.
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

pub(super) fn first_working(candidates: &[BackendRef]) -> Result<Choice<()>> {
    first_available(candidates, |backend, _| backend.driver.trial())
}

/// Prepares the first usable back end in `candidates`. A back end is skipped if it could harm the
/// target, or if it would miss hits and a later one can run the plan.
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
        // Skip the trial if the user named the back end, since the real run reports any failure.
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

/// Picks the back end for retrying an incomplete run, and says why. If probes could not be armed or
/// read, it picks the last candidate, which misses the fewest hits. If events were only dropped, it
/// picks the next candidate that works, because only perf drops events.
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
