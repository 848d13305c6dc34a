//! The fixture `kv.c`, and a client of it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use sdt_harness::{Launch, Traced, TracedBuilder};
use sdt_test_support::Scratch;

use crate::TIMEOUT;

pub(crate) fn build(scratch: &Scratch) -> PathBuf {
    scratch.compile("gcc", "c/live/kv.c", &["-O2", "-pthread"], "kv")
}

/// Returns once it serves in `directory`.
pub(crate) fn launch(
    builder: TracedBuilder,
    kv: &Path,
    directory: &Path,
    flags: &[&str],
) -> Traced {
    let null = || File::options().read(true).write(true).open("/dev/null").unwrap();
    let command = Launch::new(kv).args([directory]).args(flags).stdio(null(), null(), null());
    let traced = builder.launch(command).unwrap();
    traced.wait_for("kv:ready", TIMEOUT).unwrap();
    traced
}

/// A server that no tracer started.
pub(crate) struct Server(pub(crate) Child);

impl Server {
    pub(crate) fn start(scratch: &Scratch) -> Self {
        let mut command = Command::new(build(scratch));
        let mut server = Self(command.arg(scratch.dir()).stdout(Stdio::piped()).spawn().unwrap());
        BufReader::new(server.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) struct Client(BufReader<UnixStream>);

impl Client {
    pub(crate) fn connect(directory: &Path) -> Self {
        let socket = UnixStream::connect(directory.join("socket")).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(BufReader::new(socket))
    }

    pub(crate) fn send(&mut self, request: &str) {
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
    }

    pub(crate) fn reply(&mut self) -> i128 {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim().parse().unwrap()
    }

    pub(crate) fn ask(&mut self, request: &str) -> i128 {
        self.send(request);
        self.reply()
    }
}
