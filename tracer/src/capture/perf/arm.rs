//! Attaches perf to the target, or finds out why that failed.

use std::io::Read;
use std::os::fd::AsRawFd;

use foldhash::HashSet;

use super::buffer;
use super::forks::ForkFollower;
use super::group::{Group, kernel_too_old};
use super::process::{Perf, TICK};
use super::stacks::EventSettings;
use super::tracefs::{self, Tracefs, Tracepoint};
use crate::capture::target::Target;
use crate::error::{Error, Result};
use crate::sys::perf_event;
use crate::sys::procfs;

/// A dummy event that carries the fork, exit, comm and mmap records, so that losing them is counted
/// separately from losing hits.
const TRACKER: &str = "dummy";
/// [`TRACKER`] with PERF_SAMPLE_READ, which Linux allows on an inherited event from 6.12 on.
/// Without the flag, a context switch may swap the event contexts of a parent and its child, which
/// silently disarms uprobes.
const PINNING_TRACKER: &str = "dummy:S";
/// How many times to try attaching if the target keeps starting threads while perf attaches.
const TRIES: u32 = 3;
/// How many times to try if perf fails, as when a process exits while perf is attaching.
const TRIES_IF_FAILING: u32 = 10;

/// How a tracepoint is named on perf's command line.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    /// By numeric id, which works even with a perf that was built without tracepoint support.
    ById,
    ByName,
}

impl Naming {
    fn arguments(self, tracepoint: &Tracepoint, settings: EventSettings) -> Vec<String> {
        let Tracepoint { name, format, .. } = tracepoint;
        let event = match (self, settings.terms) {
            (Self::ById, None) => format!("tracepoint/config={},name='{name}'/", format.id),
            (Self::ById, Some(terms)) => {
                format!("tracepoint/config={},name='{name}',{terms}/", format.id)
            }
            (Self::ByName, None) => name.clone(),
            (Self::ByName, Some(terms)) => format!("{name}/{terms}/"),
        };
        let mut arguments = vec!["-e".to_owned(), event];
        arguments.extend(settings.filter.map(|filter| format!("--filter={filter}")));
        arguments
    }
}

/// A `perf record` whose events are enabled.
pub(super) struct Armed {
    pub(super) perf: Perf,
    /// The data that perf wrote to its pipe while the events were being armed.
    pub(super) output: Vec<u8>,
    pub(super) family: Vec<u32>,
    /// Threads that started while perf was attaching. perf may not be tracing them.
    pub(super) unsure: HashSet<u32>,
    /// The helper that follows forks with ptrace. It is `None` if the run does not need one.
    pub(super) follower: Option<Result<ForkFollower>>,
}

fn members(target: &Target) -> (Vec<u32>, HashSet<u32>) {
    let family =
        if target.is_launched() { vec![target.pid()] } else { procfs::family(target.pid()) };
    let threads = family.iter().flat_map(|&pid| procfs::threads(pid)).collect();
    (family, threads)
}

pub(super) fn arm(
    target: &Target,
    events: &[&Tracepoint],
    flags: &[String],
    settings: impl Fn(&Tracepoint) -> Vec<EventSettings>,
    has_uprobes: bool,
) -> Result<Armed> {
    // Ask the kernel whether `dummy:S` works. If it does not, a newer perf silently drops `inherit`
    // instead of failing.
    let mut tracker = if perf_event::inherits_sample_read() { PINNING_TRACKER } else { TRACKER };
    let mut follower = None;
    let mut naming = Naming::ById;
    let mut tries = 1;
    loop {
        if has_uprobes && tracker == TRACKER {
            follower.get_or_insert_with(|| ForkFollower::start(target));
        }
        let (family, before) = members(target);
        if before.is_empty() {
            return Err(Error::new(format!(
                "process {} ended before it could be traced",
                target.pid()
            )));
        }
        let pids: Vec<String> = family.iter().map(u32::to_string).collect();
        let flags = [flags, &["-p".to_owned(), pids.join(",")]].concat();
        let mut opened = vec![vec!["-e".to_owned(), tracker.to_owned()]];
        for event in events {
            opened.extend(settings(event).into_iter().map(|it| naming.arguments(event, it)));
        }
        let mut perf = Perf::start(&opened, &flags)?;
        let answer = first_answer(&mut perf)?;
        let (_, after) = members(target);
        let unsure: HashSet<u32> = after.difference(&before).copied().collect();
        match answer {
            Ok(output) if unsure.is_empty() || tries >= TRIES => {
                return Ok(Armed { perf, output, family, unsure, follower });
            }
            Err(said) if naming == Naming::ById && said.contains("syntax error") => {
                naming = Naming::ByName
            }
            Err(_) if tracker == PINNING_TRACKER && (target.is_launched() || !takes_pinning()?) => {
                tracker = TRACKER
            }
            Err(said) if target.is_launched() || tries >= TRIES_IF_FAILING => {
                return Err(refusal(&said));
            }
            _ => tries += 1,
        }
    }
}

/// Whether perf accepts [`PINNING_TRACKER`]. The test traces the `true` command, so that the target
/// cannot be the cause of a failure.
fn takes_pinning() -> Result<bool> {
    let flags = ["-e", PINNING_TRACKER, "-m1", "true"].map(str::to_owned);
    Ok(Perf::start(&[], &flags)?.finish()?.is_ok())
}

/// Waits until perf answers a ping, which it does only once all events are enabled. Returns its
/// output up to then.
fn first_answer(perf: &mut Perf) -> Result<Result<Vec<u8>, String>> {
    const MAX_LENGTH: u64 = 64 << 20;
    let mut output = Vec::new();
    perf.send("ping");
    while !perf.has_answered() {
        let (count, ended) = perf.pending()?;
        if ended || perf.has_hung_up() {
            return Ok(Err(perf.finish()?.err().unwrap_or_else(|| "it ended at once".to_owned())));
        }
        let room = MAX_LENGTH.saturating_sub(output.len() as u64);
        if room == 0 {
            return Ok(Err("it writes without end, and does not answer".to_owned()));
        }
        (&mut perf.output).take(room.min(count as u64)).read_to_end(&mut output)?;
        perf.wait(TICK, None)?;
    }
    Ok(Ok(output))
}

/// Builds the error for when perf fails to start. `said` is what perf wrote to standard error.
fn refusal(said: &str) -> Error {
    let mentions = |words: &[&str]| words.iter().any(|word| said.to_lowercase().contains(word));
    let (cause, remedy) = if mentions(&["libtraceevent", "unsupported tracepoint", "syntax error"])
    {
        ("this perf has no tracepoint support", "install one that is built with libtraceevent")
    } else if mentions(&["permission", "not permitted", "paranoid"]) {
        let cause = tracefs::with_missing_capabilities(format!("perf lacks privileges: {said}"));
        return Error::unavailable(cause).with_remedy(tracefs::NEEDS_PRIVILEGES);
    } else if mentions(&["unknown option", "not found for kernel"]) {
        ("this perf is too old, or is only a stub", "install perf 5.12 or later")
    } else {
        return Error::new(format!("perf could not start recording: {said}"))
            .with_remedy("try fewer events or a smaller -m, or use --backend ptrace");
    };
    Error::unavailable(format!("{cause}: {said}"))
        .with_remedy(format!("{remedy}, or use --backend ptrace"))
}

/// Checks that this back end can work. It defines a probe, opens an event, sizes the buffers, and
/// asks perf to find the probe. Nothing is armed, because disarming is slow.
pub(super) fn trial() -> Result<()> {
    let tracefs = Tracefs::open()?;
    let mut group = Group::new(&tracefs)?;
    let program = std::fs::File::open("/proc/self/exe")?;
    // Define two probes in one event, with constant fields. This fails before Linux 5.4.
    for site in 0..2 {
        let probe = format!("/proc/self/fd/{}:0 site=\\{site}:u32", program.as_raw_fd());
        group.define("trial", false, &probe).map_err(kernel_too_old)?;
    }
    perf_event::open(perf_event::disabled_dummy(), 0, None)
        .map_err(|error| tracefs::lack("open perf events", &error))?;
    buffer::capacity(None, false)?;
    let event = tracefs.tracepoint(&group.qualify("trial"))?;
    let parse = |naming: Naming| {
        let opened = [naming.arguments(&event, EventSettings::default())];
        Perf::start(&opened, &["--dry-run".into()])?.finish()
    };
    if parse(Naming::ById)?.is_ok() {
        return Ok(());
    }
    parse(Naming::ByName)?.map_err(|said| {
        let error = refusal(&said);
        Error::unavailable(error.cause()).with_remedy(error.remedy().unwrap_or_default())
    })
}
