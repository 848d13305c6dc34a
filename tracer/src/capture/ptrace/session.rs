//! One run under ptrace: starts the agent, and passes its events on.

use std::ffi::CStr;
use std::net::Shutdown;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::engine::Engine;
use super::jumps::state::JumpState;
use super::outbox::Outbox;
use super::output::Output;
use super::syscalls;
use crate::arch;
use crate::capture::backend::{Capabilities, CaptureBackend, Session};
use crate::capture::plan::Plan;
use crate::capture::shm::arena::Rings;
use crate::capture::target::{Limits, Target};
use crate::error::{Error, Result};
use crate::event::{Context, Event, Quality, SYS_ENTER, SYS_EXIT, Stream};
use crate::recording::{Recorder, RecordingReader};
use crate::spec::Class;
use crate::sys::helper::{Helper, Link};
use crate::sys::launch::Launch;
use crate::sys::procfs;
use crate::units::Nanos;

/// The agent's command name. It differs from ours so that `killall -9 sdt-trace` spares it.
const AGENT_NAME: &CStr = c"sdt-ptrace";

const REMEDY: &str = "ptrace needs the process's own user (or CAP_SYS_PTRACE), no other debugger \
    on it, and a sandbox that allows it; where kernel.yama.ptrace_scope is 1, attaching needs \
    root, but starting the command does not";

pub(crate) struct PtraceBackend;

impl CaptureBackend for PtraceBackend {
    fn name(&self) -> &'static str {
        "ptrace"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::PTRACE
    }

    /// Seizes a process that waits before its `exec`, and is never released.
    fn trial(&self) -> Result<()> {
        procfs::check_is_ours()?;
        let target = Target::launch(Launch::new("/proc/self/exe"), Limits::default())?;
        let mut sink = |_: &Context, _: &Event| Ok(());
        Agent::start(&Plan::default(), None, &target, &mut Stream::new(&mut sink)).map(drop)
    }

    fn prepare<'a>(&self, plan: &'a Plan, _target: &Target) -> Result<Box<dyn Session + 'a>> {
        check(plan, self.name())?;
        Ok(Box::new(PtraceSession(plan)))
    }
}

/// Whether the engine can take `plan`, for the back end called `name`.
pub(in crate::capture) fn check(plan: &Plan, name: &str) -> Result<()> {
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

struct PtraceSession<'a>(&'a Plan);

impl Session for PtraceSession<'_> {
    fn run(self: Box<Self>, target: &mut Target, stream: &mut Stream<'_>) -> Result<()> {
        run(self.0, None, target, stream)
    }
}

/// As [`Session::run`]. With `rings`, markers get jumps that write there.
pub(in crate::capture) fn run(
    plan: &Plan,
    rings: Option<&Arc<Rings>>,
    target: &mut Target,
    stream: &mut Stream<'_>,
) -> Result<()> {
    /// Advancing decodes the rings, so it goes in steps, between which the limits are looked at.
    const MAX_ADVANCE: u64 = 20_000_000;
    // No event before `time` is still to come, nor any of the agent's before `known`.
    let mut time = Nanos::now();
    let mut known = time;
    let mut agent = Agent::start(plan, rings, target, stream)?;
    let socket = agent.process.data().try_clone()?;
    // As `Helper::request_stop` does.
    target.disarm_with(Box::new(move |_| drop(socket.shutdown(Shutdown::Write))));
    target.release(stream)?;
    let mut over = false;
    while !agent.reader.ended {
        if time >= known {
            agent.process.wait(target.fd().filter(|_| !over))?;
            let sent = agent.process.sent_until();
            if agent.process.has_data() {
                agent.read(stream)?;
                time = time.max(agent.reader.time());
            } else {
                known = sent;
            }
        }
        time = known.clamp(time, Nanos(time.0 + MAX_ADVANCE));
        stream.advance(time)?;
        if target.is_over()? && !over {
            over = true;
            agent.process.request_stop();
        }
    }
    // The command's status comes a moment after the last tracee has ended.
    target.wait_until_over()
}

/// The caller's side of an agent that has armed everything.
struct Agent {
    process: Helper,
    reader: RecordingReader,
    buffer: Vec<u8>,
}

impl Agent {
    fn start(
        plan: &Plan,
        rings: Option<&Arc<Rings>>,
        target: &Target,
        stream: &mut Stream<'_>,
    ) -> Result<Self> {
        let quality = stream.quality().clone();
        let process = Helper::spawn_in_new_session(AGENT_NAME, |link| {
            serve(plan, rings, target, quality, link)
        })?;
        let reader = RecordingReader::new(&mut process.data()).map_err(|_| agent_died())?;
        let mut agent = Self { process, reader, buffer: Vec::new() };
        let kinds = plan.probes.len() + syscalls::kinds(plan).iter().flatten().count();
        loop {
            agent.read(stream)?;
            // An agent that cannot attach sends only the reason.
            if agent.reader.ended {
                let cause = stream.quality().gaps.last().cloned().unwrap_or_default();
                return Err(Error::unavailable(cause).with_remedy(REMEDY));
            }
            if stream.context().kinds().len() >= kinds {
                return Ok(agent);
            }
        }
    }

    fn read(&mut self, stream: &mut Stream<'_>) -> Result<()> {
        let cut = self.reader.next_block(&mut self.process.data(), &mut self.buffer, stream)?;
        cut.map_or(Ok(()), |_| Err(agent_died()))
    }
}

fn agent_died() -> Error {
    Error::new(format!(
        "the {} process, which does the tracing, died",
        AGENT_NAME.to_string_lossy()
    ))
    .with_remedy("never kill that one: it takes the breakpoints out of the target")
}

/// The agent's main function. It fails only if the caller has closed the socket.
fn serve(
    plan: &Plan,
    rings: Option<&Arc<Rings>>,
    target: &Target,
    quality: Quality,
    link: &Link,
) -> Result<()> {
    let mut recorder = Recorder::new(Outbox::new(link))?;
    let mut stream = Stream::new(&mut recorder);
    // This also makes sure that there is a first block, which is the sign that all is armed.
    *stream.quality() = quality;
    stream.quality().backend.get_or_insert_with(|| PtraceBackend.name().to_owned());
    if plan.probes.iter().any(|probe| probe.class != Class::Marker) {
        arch::relocate::prepare_decoder();
    }
    let mut engine = Engine::new(plan, Output::new(stream), link);
    engine.jumps = rings.map(|rings| JumpState::new(rings, plan));
    // Even a bug of ours must not leave breakpoints behind.
    let traced = catch_unwind(AssertUnwindSafe(|| {
        engine.attach(target.pid(), target.is_launched()).map(|()| engine.follow())
    }));
    engine.detach();
    engine.report_waits();
    match traced {
        Ok(Ok(())) => {}
        Ok(Err(error)) => engine.out.gap(error.cause()),
        Err(_) => engine.out.gap("tracing ended early, because the ptrace back end crashed"),
    }
    let cx = engine.out.finish();
    Ok(recorder.finish(&cx)?.finish()?)
}
