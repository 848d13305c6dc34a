//! The driver: the process that starts a server, runs the command against it, and stops it.
//!
//! The tracer launches the driver, so every back end traces both the server and the command.
//! Processes that the driver leaves running are killed.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::fchown;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;
use sdt_tracer::Result;
use sdt_tracer::internal::During;

use super::job::{DriverReport, Request, ServerJob, answer, file};
use super::readiness::Readiness;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub(super) fn run(root: &Path, request: &Request) {
    let mut report = DriverReport::default();
    if let Some(server) = &request.job.server
        && let Err(error) = drive(root, request, server, &mut report)
    {
        report.error = Some(error.cause().to_owned());
    }
    answer(root, file::DRIVER, &report);
}

fn drive(root: &Path, request: &Request, job: &ServerJob, report: &mut DriverReport) -> Result<()> {
    let log = |name: &str| -> Result<File> {
        let log = File::options().append(true).create(true).open(root.join(name))?;
        // Make the server's user own the log file, or the server could not open /dev/stdout.
        fchown(&log, request.user.map(|(uid, _)| uid), None)?;
        Ok(log)
    };
    let mut command = command(&job.argv, request);
    command
        .stdin(Stdio::null())
        .stdout(log(file::SERVER_STDOUT)?)
        .stderr(log(file::SERVER_STDERR)?);
    let mut readiness = Readiness::new(&job.ready, root)?;
    let mut server = Process::spawn(command)?;
    let mut is_ready = false;
    wait_until(job.timeout, || {
        let asked_at = now();
        is_ready = readiness.is_ready();
        if !is_ready {
            report.unready_at = asked_at;
        }
        is_ready || server.status().is_some()
    });
    // If a marker signals readiness, its hit may still be on its way to us, so wait a little more.
    if !is_ready && !wait_until(readiness.delay(), || readiness.is_ready()) {
        report.server = server.status();
        return Ok(());
    }
    report.ready_at = Some(now());
    report.command = match &request.job.argv[..] {
        [] => Some(0),
        argv => Process::spawn(self::command(argv, request))?.wait(request.job.timeout),
    };
    if server.status().is_none() {
        kill(Pid::from_raw(server.0.id().cast_signed()), Signal::try_from(job.stop)?)?;
        report.was_signalled = true;
    }
    report.server = server.wait(job.timeout);
    Ok(())
}

/// The current time in nanoseconds on CLOCK_MONOTONIC, the clock that events use.
fn now() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now().expect("Linux always has this clock");
    Duration::from(now).as_nanos() as u64
}

fn command(argv: &[OsString], request: &Request) -> Command {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]);
    if let Some((uid, gid)) = request.user {
        command.uid(uid).gid(gid);
    }
    command
}

fn wait_until(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() >= limit {
            return false;
        }
        sleep(POLL_INTERVAL);
    }
    true
}

/// A child process that is killed on drop.
struct Process(Child);

impl Process {
    fn spawn(mut command: Command) -> Result<Self> {
        command
            .spawn()
            .map(Self)
            .during(|| format!("cannot run {}", command.get_program().display()))
    }

    fn status(&mut self) -> Option<i32> {
        self.0.try_wait().ok().flatten().map(ExitStatusExt::into_raw)
    }

    /// Waits up to `limit` for the child's wait status. On timeout, kills it and returns `None`.
    fn wait(mut self, limit: Duration) -> Option<i32> {
        wait_until(limit, || self.status().is_some());
        self.status()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}
