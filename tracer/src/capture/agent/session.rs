//! Runs one tracing session: starts the agent, and passes its events on to the caller.

use std::ffi::CStr;
use std::net::Shutdown;
use std::sync::Arc;

use super::Agent;
use super::objects::Objects;
use super::orders::Orders;
use super::outbox::Outbox;
use super::output::Output;
use super::patcher::Patcher;
use super::report::{Reporter, syscall_kinds};
use crate::arch;
use crate::capture::jump::conflict;
use crate::capture::jump::file_sites::SiteCache;
use crate::capture::plan::Plan;
use crate::capture::shm::arena::Rings;
use crate::capture::target::{Limits, Target};
use crate::error::{Error, Result};
use crate::event::{Context, Event, Quality, Stream};
use crate::recording::{Recorder, RecordingReader};
use crate::spec::Class;
use crate::sys::helper::{Helper, Link};
use crate::sys::launch::Launch;
use crate::sys::yama;
use crate::units::Nanos;

/// The agent's process name. It is not `sdt-trace`, so `killall -9 sdt-trace` spares the agent.
const AGENT_NAME: &CStr = c"sdt-ptrace";

const REMEDY: &str = "ptrace needs the process's own user (or CAP_SYS_PTRACE), no other debugger \
    on it, and a sandbox that allows it";

/// Tests that ptrace works, by seizing a child that is paused before `exec` and never runs.
pub(super) fn trial() -> Result<()> {
    let target = Target::launch(Launch::new("/proc/self/exe"), Limits::default())?;
    let mut sink = |_: &Context, _: &Event| Ok(());
    let sites = SiteCache::default();
    Connection::start(&Plan::default(), None, &sites, &target, &mut Stream::new(&mut sink))
        .map(drop)
}

/// Traces `target` until it ends or a limit is reached. If `rings` is given, probe sites are
/// patched to jump to trampolines, which write hits to those rings.
pub(super) fn run(
    plan: &Plan,
    rings: Option<&Arc<Rings>>,
    sites: &SiteCache,
    target: &mut Target,
    stream: &mut Stream<'_>,
) -> Result<()> {
    /// How many nanoseconds of the trace to decode, at most, before rechecking the run's limits.
    const MAX_ADVANCE: u64 = 20_000_000;
    // The stream has advanced to `time`. The agent has sent every event that is older than `known`.
    let mut time = Nanos::now();
    let mut known = time;
    if rings.is_some()
        && let Some(why) = conflict::find(plan)
    {
        stream.quality().note(format!("{why}; --backend ptrace is safe"));
    }
    let mut agent = Connection::start(plan, rings, sites, target, stream)?;
    let socket = agent.process.data().try_clone()?;
    // From its own thread, the watchdog stops the agent the same way as `Helper::request_stop`.
    target.disarm_with(Box::new(move |_| drop(socket.shutdown(Shutdown::Write))));
    target.release(stream)?;
    let mut over = false;
    // The agent has sent all events up to this time. `known` catches up once we have read them.
    let mut sent = known;
    while !agent.reader.ended {
        if time >= known {
            if sent <= known {
                agent.process.wait(if over { None } else { target.fd() })?;
            }
            sent = sent.max(agent.process.sent_until());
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
    target.wait_until_over()
}

struct Connection {
    process: Helper,
    reader: RecordingReader,
    buffer: Vec<u8>,
}

impl Connection {
    fn start(
        plan: &Plan,
        rings: Option<&Arc<Rings>>,
        sites: &SiteCache,
        target: &Target,
        stream: &mut Stream<'_>,
    ) -> Result<Self> {
        let quality = stream.quality().clone();
        let orders = plan.extras.remote.as_ref().map(|remote| remote.fd());
        let process = Helper::spawn_in_new_session(AGENT_NAME, orders.as_slice(), |link| {
            serve(plan, rings, sites, target, quality, link)
        })?;
        let reader = RecordingReader::new(&mut process.data()).map_err(|_| agent_died())?;
        let mut agent = Self { process, reader, buffer: Vec::new() };
        let kinds = plan.probes.len() + syscall_kinds(plan).iter().flatten().count();
        loop {
            agent.read(stream)?;
            // An agent that cannot attach sends only the reason.
            if agent.reader.ended {
                let cause = stream.quality().gaps.last().cloned().unwrap_or_default();
                return Err(refusal(&cause, target));
            }
            if stream.context().kinds().len() >= kinds {
                return Ok(agent);
            }
        }
    }

    fn read(&mut self, stream: &mut Stream<'_>) -> Result<()> {
        let cut = self.reader.next_block(&mut self.process.data(), &mut self.buffer, stream)?;
        if cut.is_some() { Err(agent_died()) } else { Ok(()) }
    }
}

fn refusal(cause: &str, target: &Target) -> Error {
    let is_denied = cause.ends_with(&std::io::Error::from_raw_os_error(libc::EPERM).to_string());
    if is_denied && let Some((scope, remedy)) = yama::obstacle(target.is_launched()) {
        let cause = format!("{cause}; Yama's kernel.yama.ptrace_scope is {scope}");
        return Error::unavailable(cause).with_remedy(remedy);
    }
    Error::unavailable(cause).with_remedy(REMEDY)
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
    sites: &SiteCache,
    target: &Target,
    quality: Quality,
    link: &Link,
) -> Result<()> {
    let orders = plan.extras.remote.as_deref().map(Orders::new).transpose()?;
    let is_caller_traced = orders.as_ref().is_some_and(Orders::is_own_process);
    let mut recorder = Recorder::new(Outbox::new(link, is_caller_traced))?;
    let mut stream = Stream::new(&mut recorder);
    *stream.quality() = quality;
    // The caller takes the recording's first block to mean that all probes are armed. Set the back
    // end's name, so that this block has something to carry and is sure to be sent.
    stream.quality().backend.get_or_insert_with(|| "ptrace".to_owned());
    if plan.probes.iter().any(|probe| probe.class != Class::Marker) {
        arch::relocate::prepare_decoder();
    }
    let patcher = rings.map(Patcher::new);
    let objects = Objects::new(plan, rings.is_some(), sites.clone());
    let mut agent = Agent::new(link, Reporter::new(objects, Output::new(stream), orders), patcher);
    agent.run(target.pid(), target.is_launched());
    let cx = agent.reporter.out.stream.finish();
    Ok(recorder.finish(&cx)?.finish()?)
}
