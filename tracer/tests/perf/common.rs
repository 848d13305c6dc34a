//! The program under test, and ways to run it traced.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, PipeReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sdt_test_support::{Run, Scratch, with_tracefs};
use serde_json::Value as Json;

pub(crate) const SDT_TRACE: &str = env!("CARGO_BIN_EXE_sdt-trace");

/// `sdt-trace` with `words`, which are split at spaces.
pub(crate) fn sdt_trace(words: &str) -> Command {
    let mut command = Command::new(SDT_TRACE);
    command.args(words.split(' '));
    command
}

pub(crate) fn build(scratch: &Scratch) -> PathBuf {
    let flags = ["-O1", "-pthread", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls"];
    scratch.compile("gcc", "c/perf/work.c", &flags, "work")
}

pub(crate) fn named<'a>(events: &'a [Json], name: &str) -> Vec<&'a Json> {
    events.iter().filter(|event| event["event"] == name).collect()
}

/// A `PATH` whose first perf is a shell script. In it, `$real` is the perf that it hides.
pub(crate) fn path_with_perf(scratch: &Scratch, script: &str) -> String {
    let path = env::var("PATH").unwrap();
    let real = env::split_paths(&path).map(|it| it.join("perf")).find(|it| it.is_file()).unwrap();
    scratch.write_executable("perf", format!("#!/bin/sh\nreal='{}'\n{script}\n", real.display()));
    format!("{}:{path}", scratch.dir().display())
}

/// The groups that have a uprobe now.
pub(crate) fn probe_groups() -> BTreeSet<String> {
    let listing = with_tracefs("ls").arg("/sys/kernel/tracing/events").run().exits(0).stdout;
    listing.lines().map(str::to_owned).collect()
}

/// Whether this kernel's system-call tracepoints copy paths.
pub(crate) fn kernel_gives_paths() -> bool {
    let format = "/sys/kernel/tracing/events/syscalls/sys_enter_access/format";
    with_tracefs("cat").arg(format).run().stdout.contains("_val")
}

/// Waits for a state that nothing announces.
#[track_caller]
pub(crate) fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "the state was never reached");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The state letter of a process; `None` once it is gone.
pub(crate) fn state(pid: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit(") ").next()?.chars().next()
}

/// A process that is led through its `wait` steps. Dropping it lets it run to its end.
pub(crate) struct SteppedRun {
    pub(crate) child: Child,
    output: BufReader<PipeReader>,
    seen: String,
}

impl SteppedRun {
    pub(crate) fn start(command: &mut Command) -> Self {
        let (output, writer) = std::io::pipe().unwrap();
        command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = command.spawn().unwrap();
        let output = BufReader::new(output);
        // Our own copies of the writing end would keep the pipe open.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Self { child, output, seen: String::new() }
    }

    /// Reads until a line that holds `text`.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) {
        loop {
            let start = self.seen.len();
            assert!(self.output.read_line(&mut self.seen).unwrap() > 0, "no {text}: {}", self.seen);
            if self.seen[start..].contains(text) {
                return;
            }
        }
    }

    pub(crate) fn go(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// The perf that this tracer runs.
    pub(crate) fn perf(&self) -> Pid {
        let parent = self.child.id().to_string();
        let found = fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let (pid, rest) = stat.split_once(" (perf) ")?;
            (rest.split(' ').nth(1)? == parent).then(|| pid.parse().unwrap())
        });
        Pid::from_raw(found.expect("the tracer has no perf"))
    }

    /// The group of probes that its perf records.
    pub(crate) fn group(&self) -> String {
        let words = fs::read_to_string(format!("/proc/{}/cmdline", self.perf())).unwrap();
        let from = &words[words.find("sdttrace_").unwrap()..];
        from[..from.find(':').unwrap()].to_owned()
    }

    /// Runs the next step while perf is stopped, so that the buffers overflow.
    pub(crate) fn go_unrecorded(&mut self) {
        self.go_without(self.perf());
    }

    /// Runs the next step while `reader` is stopped.
    pub(crate) fn go_without(&mut self, reader: Pid) {
        kill(reader, Signal::SIGSTOP).unwrap();
        wait_until(|| state(reader) == Some('T'));
        self.go();
        self.expect("waiting");
        kill(reader, Signal::SIGCONT).unwrap();
    }

    /// The exit code, and every line of output that is JSON.
    pub(crate) fn finish(mut self) -> (Option<i32>, Vec<Json>) {
        drop(self.child.stdin.take());
        self.output.read_to_string(&mut self.seen).unwrap();
        let lines = self.seen.lines().filter(|line| line.starts_with('{'));
        let json = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        (self.child.wait().unwrap().code(), json)
    }
}

impl Drop for SteppedRun {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = std::io::copy(&mut self.output, &mut std::io::sink());
        let _ = self.child.wait();
    }
}

/// The events of a file, which must be read with this exit code.
#[track_caller]
pub(crate) fn events_of(file: &Path, code: i32) -> Vec<Json> {
    sdt_trace("script --format jsonl -i").arg(file).run().exits(code).json_lines()
}
