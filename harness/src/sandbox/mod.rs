//! Runs a command in fresh namespaces, traced or not, and returns what was observed.
//!
//! ```text
//! caller's thread ── supervisor ─┬─ init (pid 1) ── subreaper ── command (pid 3) ── … (50 and up)
//!                                └─ the new namespaces
//! ```
//!
//! With a server, pid 3 is a driver process, and the server and the command are its children.
//!
//! A threaded process cannot enter a user namespace, and a test cannot rely on our commands being
//! installed. So the supervisor is a new run of the caller's executable, which we take over before
//! `main`. A socket carries the events back. When the caller's end closes, even by SIGKILL, init
//! stops the command and disarms the probes, and the supervisor removes the scratch directory.

mod driver;
#[allow(unsafe_code)]
mod entry;
mod init;
mod job;
mod lockstep;
#[allow(unsafe_code)]
mod namespaces;
mod observed;
mod readiness;
mod removal;
mod scratch;
#[allow(unsafe_code)]
mod supervisor;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread;

use sdt_tracer::internal::{During, backend_for_rerun, excuse_crashes, read_file};
use sdt_tracer::{Backend, Context, Error, Event, Nanos, Result, What};

use job::{DriverReport, Outcome, Request, file};
pub(crate) use job::{Job, Probe, ReadySign, ServerJob, Tracing};
pub(crate) use observed::{Observed, Output, ServerRun};
pub(crate) use scratch::Scratch;

const MAX_HITS: usize = 2_000_000;

pub(crate) struct Execution {
    pub(crate) run: Observed,
    pub(crate) scratch: Scratch,
}

/// Calls `observe` with the `wanted` back end. If that is `auto` and the run missed something that
/// another back end can capture, calls it again with that back end.
pub(crate) fn on_backend(
    wanted: Backend,
    observe: impl Fn(Backend) -> Result<Execution>,
) -> Result<Execution> {
    let first = observe(wanted)?;
    let Some((backend, why)) = backend_for_rerun(wanted, first.run.cx.quality()) else {
        return Ok(first);
    };
    let mut second = observe(backend)?;
    second.run.notes.push(format!("used {backend}, because {why}"));
    Ok(second)
}

/// Runs `job` in `scratch`. No process that the job started is left running afterwards.
pub(crate) fn run(scratch: &Scratch, job: &Job) -> Result<Observed> {
    let request = |isolate: bool| Request { isolate, user: scratch.user, job: job.clone() };
    let (mut outcome, mut observed) = attempt(scratch, &request(true))?;
    let mut unisolated = None;
    if let Outcome::Forbidden(why) = outcome {
        // Run commands one at a time, since without network namespaces their ports could clash.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        (outcome, observed) = attempt(scratch, &request(false))?;
        unisolated = Some(why);
    }
    let Outcome::Ran { cut_off_at } = outcome else { return Err(outcome.into_error()) };
    let server = job.server.as_ref().map(|_| server_run(&scratch.root, job)).transpose()?;
    let mut run = Observed { cut_off_at: cut_off_at.map(Nanos), server, unisolated, ..observed? };
    // A crash normally marks the trace as incomplete. Remove that mark if the exit status shows the
    // crash, because the `exit` check already reports it.
    let server_status = run.server.as_ref().and_then(|server| server.status);
    let judged: Vec<_> = run.status().into_iter().chain(server_status).collect();
    excuse_crashes(&mut run.cx, &judged);
    run.gaps.extend_from_slice(&run.cx.quality().gaps);
    run.notes.clone_from(&run.cx.quality().notes);
    Ok(run)
}

fn server_run(root: &Path, job: &Job) -> Result<ServerRun> {
    let report: DriverReport = job::take(root, file::DRIVER)
        .ok_or_else(|| Error::new("the process that runs the server was killed"))?;
    if let Some(error) = report.error {
        return Err(Error::new(error));
    }
    let mut run = ServerRun::new(&report, root)?;
    if let Some(ready) = &mut run.ready
        && job.tracing.as_ref().is_some_and(|tracing| tracing.lockstep)
    {
        let time = lockstep::first_hit(root).unwrap_or(ready.end).min(ready.end);
        *ready = time..time;
    }
    Ok(run)
}

fn attempt(scratch: &Scratch, request: &Request) -> Result<(Outcome, Result<Observed>)> {
    let root = &scratch.root;
    request.write(root)?;
    let (ours, theirs) = UnixStream::pair()?;
    let mut supervisor = entry::spawn(root, theirs.into()).during(|| "cannot start the sandbox")?;
    let stdout = supervisor.stdout.take();
    let stderr = supervisor.stderr.take();
    let (events, stdout, stderr) = thread::scope(|scope| {
        let stdout = scope.spawn(|| Output::drain(stdout));
        let stderr = scope.spawn(|| Output::drain(stderr));
        let socket = File::from(OwnedFd::from(ours));
        let events = receive(&socket);
        // Keep the socket open to the end: if it closes, the supervisor assumes that we died.
        let _ = io::copy(&mut &socket, &mut io::sink());
        let [stdout, stderr] =
            [stdout, stderr].map(|pipe| pipe.join().expect("reading cannot panic"));
        (events, stdout, stderr)
    });
    let status = supervisor.wait();
    let stdout = stdout?;
    let stderr = stderr?;
    let outcome = job::take(root, file::OUTCOME).ok_or_else(|| {
        let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        Error::new(format!(
            "the sandbox ended without an answer ({status}): {}",
            stderr.excerpt().join("; ")
        ))
        .with_remedy("sdt-harness must be linked into the executable, not into a library it loads")
    })?;
    Ok((outcome, events.map(|observed| Observed { stdout, stderr, ..observed })))
}

fn receive(socket: &File) -> Result<Observed> {
    let mut events = Vec::new();
    let mut hits = 0;
    let mut keep = |_: &Context, event: &Event| {
        hits += usize::from(matches!(event.what, What::Hit(_)));
        if hits <= MAX_HITS {
            events.push(event.clone());
        }
        Ok(())
    };
    let cx = read_file(socket, Path::new("the sandbox's events"), &mut &*socket, &mut keep)?;
    let quality = cx.quality();
    let lost = (quality.lost > 0)
        .then(|| format!("the buffer overflowed and lost {} events", quality.lost));
    let dropped = (hits > MAX_HITS).then(|| format!("only the first {MAX_HITS} hits were kept"));
    let gaps = lost.into_iter().chain(dropped).collect();
    Ok(Observed { cx, events, gaps, ..Observed::default() })
}
