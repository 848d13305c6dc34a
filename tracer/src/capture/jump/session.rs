//! One run under jump: the ptrace agent's events, merged with those of the rings.

use std::sync::Arc;

use super::decode::Decoder;
use super::rings;
use crate::arch;
use crate::capture::backend::{Capabilities, CaptureBackend, Session};
use crate::capture::plan::Plan;
use crate::capture::ptrace::{self, PtraceBackend};
use crate::capture::shm::arena::Rings;
use crate::capture::shm::clock::Clock;
use crate::capture::shm::collect::Collector;
use crate::capture::shm::merge::Merge;
use crate::capture::target::Target;
use crate::error::{Error, Result};
use crate::event::Stream;
use crate::spec::Class;

const REMEDY: &str = "use --backend ptrace";

pub(crate) struct JumpBackend;

/// Whether any hit could go through a jump. A stack can be taken only at a trap.
fn has_jumps(plan: &Plan) -> bool {
    !plan.stack && plan.specs.iter().any(|spec| spec.class == Class::Marker)
}

/// Stops at system calls distort the times of markers too.
fn has_sound_times(plan: &Plan) -> bool {
    has_jumps(plan) && !plan.wants_syscalls()
}

/// Checks what trampolines need, and makes the memory that they write to.
fn rings(buffer: Option<u64>) -> Result<Rings> {
    let unavailable = |cause: String| Error::unavailable(cause).with_remedy(REMEDY);
    if let Some(feature) = arch::jump::missing_feature() {
        return Err(unavailable(format!("jumps need {feature}")));
    }
    if !Clock::has_steady_cycles() {
        return Err(unavailable("jumps need a cycle counter that the kernel trusts".to_owned()));
    }
    Rings::in_segment(rings::sizes(buffer)).map_err(|error| {
        unavailable(format!("cannot make System V shared memory for jumps: {error}"))
    })
}

impl CaptureBackend for JumpBackend {
    fn name(&self) -> &'static str {
        "jump"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::JUMP
    }

    fn trial(&self) -> Result<()> {
        rings(None)?;
        PtraceBackend.trial()
    }

    /// A running process is patched only on request: see the limits in the manual.
    fn suits_auto(&self, plan: &Plan, target: &Target) -> bool {
        target.is_launched() && has_sound_times(plan)
    }

    fn prepare<'a>(&self, plan: &'a Plan, _target: &Target) -> Result<Box<dyn Session + 'a>> {
        ptrace::check(plan, self.name())?;
        Ok(Box::new(JumpSession { plan, rings: Arc::new(rings(plan.buffer)?) }))
    }
}

struct JumpSession<'a> {
    plan: &'a Plan,
    rings: Arc<Rings>,
}

impl Session for JumpSession<'_> {
    fn run(self: Box<Self>, target: &mut Target, stream: &mut Stream<'_>) -> Result<()> {
        stream.quality().distorted = !has_sound_times(self.plan);
        if !has_jumps(self.plan) {
            return ptrace::run(self.plan, None, target, stream);
        }
        let quality = stream.quality().clone();
        let collector = Collector::start(Arc::clone(&self.rings), Clock::Cycles)?;
        let mut merge = Merge::new(collector, Decoder::new(), stream);
        let mut from_agent = Stream::new(&mut merge);
        *from_agent.quality() = quality;
        ptrace::run(self.plan, Some(&self.rings), target, &mut from_agent)?;
        let agent_context = from_agent.finish();
        merge.finish(&agent_context)
    }
}
