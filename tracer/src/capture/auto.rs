//! Decides which back end `--backend auto` picks, and explains that choice to the user.

use std::ffi::OsStr;
use std::rc::Rc;

use super::backend::{self, BackendRef, Choice, Session};
use super::extras::Unwind;
use super::jump::file_sites::SiteCache;
use super::plan::{Plan, Probe};
use super::registry::{Backend, Preference};
use super::search::Files;
use super::target::Target;
use crate::elf::ElfFile;
use crate::error::{Error, Result};
use crate::event::Quality;
use crate::sys::launch::Launch;

/// A trap costs about as much as this many hits under perf. We cannot know which sites are hot, so
/// the jump back end is preferred only if fewer than 1 in `SITES_PER_TRAP` sites need a trap.
const SITES_PER_TRAP: usize = 15;

/// The functions through which debuggers and tracers call ptrace, in C and in Go.
const PTRACE_CALLS: [&str; 3] = ["ptrace", "syscall.PtraceAttach", "syscall.PtraceCont"];

/// The facts, other than the plan, that `--backend auto` needs to pick a back end.
pub(super) struct Circumstances {
    /// Whether to try perf first for any plan. This is set for contracts and when attaching.
    pub(super) is_perf_first: bool,
    /// Why the command may fail under ptrace: see [`ptrace_conflict`].
    pub(super) ptrace_conflict: Option<String>,
}

pub(super) struct Pick<'a> {
    pub(super) backend: BackendRef,
    pub(super) session: Box<dyn Session + 'a>,
    pub(super) reasons: Reasons,
}

/// The reasons why `--backend auto` passed over the back ends that it prefers.
pub(super) struct Reasons(Vec<String>);

impl Reasons {
    /// Adds the reasons to the report, once, if the back end that we fell back to did worse. The
    /// jump back end does no worse if no hit stopped its thread and no context switches are needed.
    pub(super) fn note_if_costly(&mut self, plan: &Plan, quality: &mut Quality) {
        let name = quality.backend.clone().unwrap_or_default();
        let is_free = name == Backend::Jump.to_string()
            && !quality.distorted
            && quality.trapped.is_empty()
            && !plan.extras.needs_switches;
        if !is_free && !self.0.is_empty() {
            let reasons = std::mem::take(&mut self.0).join("; and ");
            quality.note(format!("used {name}, because {reasons}"));
        }
    }
}

/// Prepares the back end `wanted`. For `auto`, picks the most accurate one that works.
pub(super) fn pick<'a>(
    wanted: Backend,
    circumstances: &Circumstances,
    plan: &'a Plan,
    target: &Target,
) -> Result<Pick<'a>> {
    let needs_perf = plan.extras.switches || !plan.tracepoints.is_empty();
    let may_jump = wanted == Backend::Auto && !circumstances.is_perf_first && !needs_perf;
    let mut against_jump = None;
    let mut sites = SiteCache::default();
    if may_jump {
        against_jump =
            circumstances.ptrace_conflict.clone().or_else(|| costly_traps(plan, &mut sites));
    }
    let order = if may_jump && against_jump.is_none() {
        Preference::JumpFirst
    } else {
        Preference::PerfFirst
    };
    let Choice { backend, ready: mut session, passed_over } =
        backend::choose(&wanted.candidates(order), plan, target)?;
    session.reuse(sites);
    let mut reasons: Vec<String> = passed_over.iter().map(Error::cause).map(String::from).collect();
    if reasons.is_empty() {
        reasons.extend(against_jump);
    }
    Ok(Pick { backend, session, reasons: Reasons(reasons) })
}

/// Says why the command may fail under ptrace. A process can have only one tracer, so the command
/// fails if it traces itself, as LeakSanitizer does, or its children, as a debugger does.
pub(super) fn ptrace_conflict(files: &Files, launch: &Launch) -> Option<String> {
    let options = ["ASAN_OPTIONS", "LSAN_OPTIONS"].into_iter().filter_map(|it| launch.variable(it));
    let mut texts = options.chain(launch.argv.iter().map(OsStr::new));
    let checks_leaks = !texts.any(|text| text.to_string_lossy().contains("detect_leaks=0"));
    for file in files.files.iter().filter(|file| !file.is_c_runtime()) {
        let path = file.path().display();
        if file.has_symbol("__lsan_do_leak_check") {
            if checks_leaks {
                return Some(format!(
                    "{path} has LeakSanitizer, which fails under jump and ptrace unless \
                     LSAN_OPTIONS=detect_leaks=0 is set"
                ));
            }
        } else if is_program(file) && file.uses(&PTRACE_CALLS).is_some() {
            return Some(format!("{path} can call ptrace, which may fail under jump and ptrace"));
        }
    }
    None
}

/// Whether `file` is an executable. Only executables are checked for ptrace calls, since many
/// programs link a library that has them, such as libdw, and never trace anything.
fn is_program(file: &ElfFile) -> bool {
    file.interpreter().is_some() || file.stands_alone()
}

/// If so many sites need a trap that perf would be faster, returns a message naming one.
fn costly_traps(plan: &Plan, cache: &mut SiteCache) -> Option<String> {
    // Never prefer perf in these cases: it loses most hits when it copies stacks, and its return
    // probes can crash the program.
    if (plan.stack && plan.extras.unwind == Unwind::Tables) || plan.wants_returns() {
        return None;
    }
    let mut traps: Vec<(&Probe, &str)> = Vec::new();
    for probes in plan.probes.chunk_by(|one, other| Rc::ptr_eq(&one.file, &other.file)) {
        let sites = cache.get(&probes[0].file, probes);
        traps.extend(probes.iter().filter_map(|probe| Some((probe, sites.why_trap(probe)?))));
    }
    let (probe, why) = traps.first()?;
    let path = probe.file.path().display();
    (traps.len() * SITES_PER_TRAP >= plan.probes.len())
        .then(|| format!("{} at {} in {path} cannot jump: {why}", probe.kind.name, probe.address))
}
