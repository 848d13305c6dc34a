//! Pid 1 of the sandbox, which runs the tracer. Its exit kills every process in the namespace.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sdt_tracer::internal::{backend_named, cut_off_at, prefer_perf, run_untraced};
use sdt_tracer::{Capture, Context, Error, Event, Launch, Nanos, Recorder, Result, Sink};

use super::job::{Job, Outcome, Probe, ReadySign, Request, file, role};
use super::{lockstep, namespaces, scratch};
use crate::marker_id::canonical;

pub(super) fn run(root: &Path, request: &Request) -> Result<Outcome> {
    if request.isolate
        && let Err(error) = namespaces::set_up(!needs_shm(root, request))
    {
        return Ok(Outcome::Forbidden(error.cause().to_owned()));
    }
    let job = &request.job;
    let socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let awaited = match job.server.as_ref().map(|server| &server.ready) {
        Some(ReadySign::Marker(marker)) => Some((canonical(marker), root.join(file::READY))),
        _ => None,
    };
    let mut forwarder =
        Forwarder { recorder: Recorder::new(socket)?, isolated: request.isolate, awaited };
    let launch = launch(root, job, request.user)?;
    let cx = match &job.tracing {
        None => run_untraced(launch, job.total_time(), &mut forwarder)?,
        Some(tracing) => {
            let specs = tracing.probes.iter().map(Probe::spec).collect::<Result<Vec<_>>>()?;
            let backend = backend_named(&tracing.backend).unwrap_or_default();
            let capture = prefer_perf(Capture::new(specs).backend(backend));
            let capture = capture.duration(job.total_time());
            let mut capture = tracing.files.iter().fold(capture, Capture::file);
            if let Some(bytes) = tracing.buffer {
                capture = capture.buffer(bytes);
            }
            if let (Some(server), true) = (&job.server, tracing.lockstep) {
                capture = lockstep::watch(capture, &server.ready, root);
            }
            capture.run(launch, &mut forwarder)?
        }
    };
    forwarder.recorder.finish(&cx)?;
    Ok(Outcome::Ran { cut_off_at: cut_off_at(cx.quality()).map(|time| time.0) })
}

/// Whether a private `/dev/shm` would hide the scratch directory, or something that the job names.
fn needs_shm(root: &Path, request: &Request) -> bool {
    let job = &request.job;
    let files = job.tracing.iter().flat_map(|tracing| &tracing.files);
    let named = job.words().chain(job.env.iter().map(|(_, value)| value)).chain(files);
    let mut words = named.map(|word| word.as_bytes()).chain([root.as_os_str().as_bytes()]);
    words.any(|word| word.starts_with(b"/dev/shm/"))
}

fn launch(root: &Path, job: &Job, user: Option<(u32, u32)>) -> Result<Launch> {
    let work = scratch::work(root);
    let stdout = io::stdout();
    let stderr = io::stderr();
    let launch = match job.server {
        None => Launch::new(&job.argv[0]).args(&job.argv[1..]),
        // Launch the driver, which starts the server and the command. Their words are appended to
        // the driver's argv only so that the tracer searches those programs for markers.
        Some(_) => Launch::new(role::EXECUTABLE)
            .args([role::DRIVER])
            .args(job.words())
            .env(role::VARIABLE, root),
    };
    let mut launch = launch.current_dir(&work).env("PWD", &work).env("TMPDIR", &work).stdio(
        File::open(root.join(file::STDIN))?,
        stdout.as_fd().try_clone_to_owned()?,
        stderr.as_fd().try_clone_to_owned()?,
    );
    if let Some((uid, gid)) = user {
        // Make the command's user own the pipes, or the command could not open /dev/stdout.
        fchown(&stdout, Some(uid), None).and(fchown(&stderr, Some(uid), None))?;
        launch = launch.env("HOME", &work);
        // With a server, the driver keeps our privileges, and only its children change user.
        if job.server.is_none() {
            launch = launch.user(uid, gid);
        }
    }
    Ok(job.env.iter().fold(launch, |launch, (name, value)| launch.env(name, value)))
}

/// Whether the sandbox's caller has closed our socket. It never writes, so readable means closed.
pub(super) fn caller_is_gone() -> bool {
    let socket = io::stdin();
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

/// Sends events to the caller, and stops the trace if the caller has gone.
struct Forwarder {
    recorder: Recorder<File>,
    isolated: bool,
    /// The server's `ready` marker, and the file that we create to tell the driver that it fired.
    awaited: Option<(String, PathBuf)>,
}

impl Sink for Forwarder {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        let is_hit_of =
            |marker: &str| event.kind().is_some_and(|id| canonical(&cx.kind(id).name) == marker);
        if let Some((_, path)) = self.awaited.take_if(|(marker, _)| is_hit_of(marker)) {
            File::create(path)?;
        }
        self.recorder.event(cx, event)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        if self.isolated {
            namespaces::reserve_pids()?;
        }
        self.recorder.ready(cx)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        if caller_is_gone() {
            return Err(Error::new("nobody waits for the result"));
        }
        self.recorder.advance(cx, time)
    }
}
