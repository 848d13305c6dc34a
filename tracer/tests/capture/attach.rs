//! `-p`: all of a running process is traced, and it comes to no harm.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, geteuid};
use sdt_test_support::{Need, Scratch, rounds};
use sdt_tracer::{Context, Event, Sink};

use crate::common::*;
use crate::library::capture;

/// Every sort of breakpoint, for a server that works without pause.
const BUSY: &str = "cap:tick, fn:work, ret:work";

/// A child that does not outlive a failed test.
pub(crate) struct Running(pub(crate) Child);

impl Running {
    fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(crate) struct Server {
    process: Running,
    pub(crate) pid: String,
    pub(crate) output: BufReader<ChildStdout>,
}

impl Server {
    pub(crate) fn start(command: &mut Command) -> Self {
        Need::Attach.require();
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let mut line = String::new();
        output.read_line(&mut line).unwrap();
        assert_eq!(line, "up\n");
        Self { pid: child.id().to_string(), process: Running(child), output }
    }

    fn busy() -> Self {
        Self::start(Command::new(&*SERVER).arg("busy"))
    }

    fn status(&self) -> String {
        fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap()
    }

    /// Lets it end, and returns what it printed.
    #[track_caller]
    pub(crate) fn finish(mut self) -> String {
        let status = self.process.0.wait().unwrap();
        assert!(status.success(), "the server was harmed: {status}");
        let mut output = String::new();
        self.output.read_to_string(&mut output).unwrap();
        output
    }

    #[track_caller]
    fn assert_untouched(self) {
        assert!(self.status().contains("TracerPid:\t0\n"));
        assert_eq!(self.finish(), "semaphore 0\n");
    }
}

/// Once all is armed, tells the server to fire twice and end.
struct Driver(Option<ChildStdin>, Fired);

impl Sink for Driver {
    fn ready(&mut self, _: &Context) -> sdt_tracer::Result<()> {
        Ok(self.0.take().unwrap().write_all(b"12")?)
    }

    fn event(&mut self, cx: &Context, event: &Event) -> sdt_tracer::Result<()> {
        if event.kind().is_some() {
            assert_eq!(cx.comm(event.tid), Some("server"), "{event:?}");
            let id = event.args.get(0).as_int().unwrap() as u64;
            self.1.push([id, event.pid.into(), event.tid.into()]);
        }
        Ok(())
    }
}

/// The hits that were seen, and those that were printed.
fn drive(backend: &str, mut server: Server) -> (Fired, Fired) {
    let mut driver = Driver(server.process.0.stdin.take(), Vec::new());
    let cx = capture(backend).attach(server.process.0.id(), &mut driver).unwrap();
    assert!(cx.quality().is_complete(), "{:?}", cx.quality());
    driver.1.sort_unstable();
    assert_eq!(
        driver.1.iter().map(|hit| hit[0]).collect::<Vec<_>>(),
        [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    );
    (driver.1, printed(&server.finish()))
}

pub(crate) fn old_and_new_threads_and_children_are_traced(backend: &str) {
    let (seen, printed) = drive(backend, Server::start(&mut Command::new(&*SERVER)));
    assert_eq!(seen, printed);
}

pub(crate) fn a_process_in_other_namespaces_is_traced(backend: &str) {
    // It runs from a file system that we cannot see.
    let scratch = Scratch::default();
    let line = r#"mount -t tmpfs none "$0" && cp "$1" "$0" && exec "$0/server""#;
    let mut command = Command::new("unshare");
    command.args((!geteuid().is_root()).then_some("--map-root-user"));
    command.args(["--pid", "--kill-child", "--mount-proc", "sh", "-c", line]);
    let (seen, printed) = drive(backend, Server::start(command.arg(scratch.dir()).arg(&*SERVER)));
    assert_eq!(printed[0], [1, 1, 1]);
    assert_ne!(seen[0], printed[0], "ids are those of the tracer's namespace");
}

pub(crate) fn a_process_runs_on_when_the_time_is_up(backend: &str) {
    let server = Server::busy();
    let (ran, hits) = script(backend, &["-e", BUSY, "-p", &server.pid, "--duration", "300ms"]);
    ran.exits(0);
    assert!(hits.iter().any(|hit| hit["event"] == "cap:tick"));
    server.assert_untouched();
}

/// Starts `record` in a process group of its own, and waits until it has written hits.
fn record(dir: &WorkDir, backend: &str, server: &Server, path: &str) -> Running {
    let args = ["record", "--backend", backend, "-e", BUSY, "-p", &server.pid, "-o", path];
    let mut command = dir.tracer(&args);
    let recorder = Running(command.process_group(0).stderr(Stdio::null()).spawn().unwrap());
    wait_until("hits are recorded", || tracer(&["script", "-i", path]).stdout.contains("ret:work"));
    recorder
}

/// Sends `signal` to the tracer's whole group, as a terminal or a CI runner does.
fn interrupt(backend: &str, signal: Signal) {
    let server = Server::busy();
    let dir = WorkDir::default();
    let scratch = Scratch::default();
    let path = scratch.path("run.trace");
    let path = path.to_str().unwrap();
    let mut recorder = record(&dir, backend, &server, path);
    killpg(recorder.pid(), signal).unwrap();
    let status = recorder.0.wait().unwrap();
    let read = tracer(&["script", "-i", path]).says("cap:tick");
    if signal == Signal::SIGKILL {
        read.exits(1).says("cut short");
        wait_until("the tracer's processes have ended", || dir.processes().is_empty());
        // The next run sweeps the kernel's probes.
        clean(script(backend, &["-e", "cap:hit", "--", &SUBJECT, "items"]));
    } else {
        read.exits(0);
        assert!(status.success(), "{status}");
    }
    dir.assert_empty();
    server.assert_untouched();
}

pub(crate) fn ctrl_c_leaves_a_whole_recording_and_no_harm(backend: &str) {
    interrupt(backend, Signal::SIGINT);
}

pub(crate) fn sigterm_leaves_a_whole_recording_and_no_harm(backend: &str) {
    interrupt(backend, Signal::SIGTERM);
}

pub(crate) fn sigkill_leaves_a_readable_recording_and_no_harm(backend: &str) {
    interrupt(backend, Signal::SIGKILL);
}

pub(crate) fn attaching_again_and_again_does_no_harm(backend: &str) {
    let server = Server::busy();
    for round in 0..rounds(6, 200) {
        let events = format!("{BUSY}{}", ["", ", tp:raw_syscalls:*"][round % 2]);
        script(backend, &["-e", &events, "-p", &server.pid, "--duration", "1ms"]).0.exits(0);
    }
    server.assert_untouched();
}

pub(crate) fn a_process_that_has_ended_is_named_as_such(backend: &str) {
    let zombie = Running(Command::new("true").spawn().unwrap());
    let pid = zombie.pid().to_string();
    wait_until("it ends", || {
        fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") Z ")
    });
    script(backend, &["-e", BUSY, "-p", &pid]).0.exits(2).says("it has ended");
}

pub(crate) fn a_stopped_process_is_left_stopped(backend: &str) {
    Need::Attach.require();
    let mut sleeper = Running(Command::new("cat").stdin(Stdio::piped()).spawn().unwrap());
    let pid = sleeper.pid();
    let is_stopped = || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
    kill(pid, Signal::SIGSTOP).unwrap();
    wait_until("it stops", is_stopped);
    let args = ["-e", "tp:raw_syscalls:*", "-p", &pid.to_string(), "--duration", "50ms"];
    let (ran, hits) = script(backend, &args);
    ran.exits(0);
    assert!(hits.is_empty(), "it ran: {hits:?}");
    wait_until("it is stopped again", is_stopped);
    kill(pid, Signal::SIGCONT).unwrap();
    assert!(sleeper.0.wait().unwrap().success());
}

pub(crate) fn a_second_tracer_is_told_of_the_first(backend: &str) {
    let server = Server::busy();
    let dir = WorkDir::default();
    let scratch = Scratch::default();
    let first = record(&dir, backend, &server, scratch.path("run.trace").to_str().unwrap());
    script(backend, &["-e", BUSY, "-p", &server.pid]).0.exits(2).says("is tracing it already");
    drop(first);
    wait_until("the first has let go", || dir.processes().is_empty());
    server.assert_untouched();
}
