//! The ptrace and jump back ends, which both trace through the agent process.

use std::sync::Arc;

use super::session;
use crate::arch;
use crate::capture::backend::{CaptureBackend, Session};
use crate::capture::jump::conflict;
use crate::capture::jump::decode::Decoder;
use crate::capture::jump::file_sites::SiteCache;
use crate::capture::jump::{rings, stack};
use crate::capture::plan::Plan;
use crate::capture::shm::arena::Rings;
use crate::capture::shm::clock::Clock;
use crate::capture::shm::collect::Collector;
use crate::capture::shm::merge::Merge;
use crate::capture::target::Target;
use crate::error::{Error, Result};
use crate::event::{SYS_ENTER, SYS_EXIT, Stream};
use crate::sys::procfs;

fn check(plan: &Plan, name: &str) -> Result<()> {
    procfs::check_is_ours()?;
    let Some(spec) = plan.kernel_event() else { return Ok(()) };
    Err(Error::unavailable(format!(
        "the {name} back end cannot capture the kernel tracepoint `{}`",
        spec.pattern
    ))
    .with_remedy(format!(
        "run as root with --backend perf; {name} gives only {SYS_ENTER} and {SYS_EXIT}"
    )))
}

pub(crate) struct PtraceBackend;

impl CaptureBackend for PtraceBackend {
    fn trial(&self) -> Result<()> {
        procfs::check_is_ours()?;
        session::trial()
    }

    fn prepare<'a>(&self, plan: &'a Plan, _target: &Target) -> Result<Box<dyn Session + 'a>> {
        check(plan, "ptrace")?;
        Ok(Box::new(AgentSession { plan, rings: None, sites: SiteCache::default() }))
    }
}

pub(crate) struct JumpBackend;

/// Whether `plan` probes user code, which is the only place where jumps can be planted.
fn has_jumps(plan: &Plan) -> bool {
    plan.wants_code()
}

/// Whether times are reliable: true if hits use jumps and no system call stops the thread.
fn has_sound_times(plan: &Plan) -> bool {
    has_jumps(plan) && !plan.wants_syscalls()
}

/// Checks that this machine can run trampolines, and creates the shared memory for their rings.
fn rings(buffer: Option<u64>, has_stacks: bool) -> Result<Rings> {
    let unavailable = |cause: String| Error::unavailable(cause).with_remedy("use --backend ptrace");
    if let Some(feature) = arch::jump::missing_feature() {
        return Err(unavailable(format!("jumps need {feature}")));
    }
    if !Clock::has_steady_cycles() {
        return Err(unavailable("jumps need a cycle counter that the kernel trusts".to_owned()));
    }
    let snapshot_bytes = if has_stacks { stack::SNAPSHOT_BYTES } else { 0 };
    Rings::in_segments(rings::sizes(buffer), snapshot_bytes).map_err(|error| {
        unavailable(format!("cannot make System V shared memory for jumps: {error}"))
    })
}

impl CaptureBackend for JumpBackend {
    fn trial(&self) -> Result<()> {
        rings(None, false)?;
        PtraceBackend.trial()
    }

    /// `auto` uses jumps only for launched commands. The manual gives the risks of attaching.
    fn suits_auto(&self, plan: &Plan, target: &Target) -> bool {
        target.is_launched() && has_sound_times(plan)
    }

    fn risk(&self, plan: &Plan) -> Option<String> {
        conflict::find(plan)
    }

    fn prepare<'a>(&self, plan: &'a Plan, _target: &Target) -> Result<Box<dyn Session + 'a>> {
        check(plan, "jump")?;
        let rings = rings(plan.buffer.or(plan.extras.ring_size), plan.stack)?;
        Ok(Box::new(AgentSession {
            plan,
            rings: Some(Arc::new(rings)),
            sites: SiteCache::default(),
        }))
    }
}

struct AgentSession<'a> {
    plan: &'a Plan,
    /// The rings that trampolines write to. It is `None` under the ptrace back end.
    rings: Option<Arc<Rings>>,
    sites: SiteCache,
}

impl Session for AgentSession<'_> {
    fn reuse(&mut self, sites: SiteCache) {
        self.sites = sites;
    }

    fn run(self: Box<Self>, target: &mut Target, stream: &mut Stream<'_>) -> Result<()> {
        stream.quality().distorted = self.rings.is_none() || !has_sound_times(self.plan);
        let (Some(rings), true) = (&self.rings, has_jumps(self.plan)) else {
            return session::run(self.plan, None, &self.sites, target, stream);
        };
        // Set this before the agent copies our `Quality`, since its copy later replaces ours.
        stream.quality().marks_cut_stacks |= self.plan.stack;
        let quality = stream.quality().clone();
        let collector = Collector::start(Arc::clone(rings), Clock::Cycles)?;
        let mut merge = Merge::new(collector, Decoder::new(self.plan.extras.unwind), stream);
        if self.plan.extras.remote.is_some() {
            merge.advance_at_once();
        }
        let mut from_agent = Stream::new(&mut merge);
        *from_agent.quality() = quality;
        session::run(self.plan, Some(rings), &self.sites, target, &mut from_agent)?;
        let agent_context = from_agent.finish();
        merge.finish(&agent_context)
    }
}
