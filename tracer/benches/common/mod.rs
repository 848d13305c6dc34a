//! What the benchmarks of calls and of jumps share: running a line, and LTTng as a peer.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sdt_test_support::{Ran, Run, Scratch};

const SDT_TRACE: &str = env!("CARGO_BIN_EXE_sdt-trace");

/// `line` is a program and its arguments, with spaces between them.
pub(crate) fn command(scratch: &Scratch, line: &str) -> Command {
    let mut words = line.split(' ').map(|word| if word == "sdt-trace" { SDT_TRACE } else { word });
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(scratch.dir());
    command
}

/// The words that drop root's privileges, each followed by a space.
pub(crate) fn unprivileged() -> &'static str {
    let is_root = nix::unistd::geteuid().is_root();
    if is_root { "setpriv --reuid=65534 --regid=65534 --clear-groups " } else { "" }
}

/// The size of a file, or of all in a directory.
pub(crate) fn bytes(path: &Path) -> f64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| bytes(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len() as f64,
    }
}

/// A session daemon of our own, for user space only, which keeps all its files in `scratch`.
pub(crate) struct Lttng<'a>(Child, &'a Scratch);

impl<'a> Lttng<'a> {
    /// A root daemon would serve the whole machine, so root runs all this as nobody.
    fn command(scratch: &Scratch, line: &str) -> Command {
        let mut command = command(scratch, &format!("{}{line}", unprivileged()));
        command.env("LTTNG_HOME", scratch.path("home")).env("HOME", scratch.path("home"));
        command
    }

    pub(crate) fn start(scratch: &'a Scratch) -> Self {
        command(scratch, "mkdir -m 777 home").run().exits(0);
        let mut daemon = Self::command(scratch, "lttng-sessiond --no-kernel");
        let daemon =
            Self(daemon.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), scratch);
        let is_up = |_| {
            std::thread::sleep(Duration::from_millis(50));
            Self::command(scratch, "lttng --no-sessiond list").run().code == Some(0)
        };
        assert!((0..100).any(is_up), "the session daemon did not start");
        daemon
    }

    /// Runs `line` while `events` are recorded, of which there must be `count`.
    pub(crate) fn record(&self, events: &str, count: f64, line: &str) -> Ran {
        let lttng = |line: &str| {
            Self::command(self.1, &format!("lttng --no-sessiond {line}")).run().exits(0);
        };
        lttng("create bench");
        lttng("enable-channel --userspace --subbuf-size 4M --num-subbuf 4 bench");
        lttng(&format!("enable-event --userspace --channel bench {events}"));
        lttng("start");
        let ran = Self::command(self.1, line).run();
        lttng("destroy");
        let traces = self.1.path("home/lttng-traces");
        assert!(bytes(&traces) > 16.0 * count, "LTTng recorded too little");
        fs::remove_dir_all(traces).unwrap();
        ran
    }
}

impl Drop for Lttng<'_> {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGTERM);
        let _ = self.0.wait();
    }
}
