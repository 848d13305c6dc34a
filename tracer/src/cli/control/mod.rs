//! `sdt-trace control`: lets a live test, written in any language, drive the tracer over a socket.

mod contract;
mod protocol;
mod start;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use nix::unistd::getppid;
use serde_json::{Value as Json, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::exit::Outcome;
use crate::error::{During, Error, Result};
use crate::live::Live;
use crate::output::json::write_json;
use crate::sys::descriptors;
use protocol::{MAX_REQUEST, Reply, Request, seconds};

/// How many `wait_for` and `wait` requests may be open at once. Each has a thread.
const MAX_WAITS: usize = 256;
const WAIT_FOR_TIMEOUT: Duration = Duration::from_secs(30);

/// Serve a live test: take requests as JSON Lines on a socket, and answer with hits
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace control --fd 3

The test makes a socket pair, and starts this command with one end. The manual's page on live
tests has the requests. The Python package sdt-tools does all that for you.")]
pub(super) struct Args {
    /// The descriptor of the socket
    #[arg(long, value_name = "N", value_parser = descriptor)]
    fd: RawFd,
}

fn descriptor(text: &str) -> Result<RawFd> {
    match text.parse() {
        Ok(number @ 3..) if descriptors::is_writable(number) => Ok(number),
        _ => Err(Error::new("it is not an open socket with a number of 3 or more")),
    }
}

struct Server {
    replies: Mutex<File>,
    live: OnceLock<Live>,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let socket = descriptors::take_inherited(args.fd).during(|| "cannot use --fd")?;
    let server = Arc::new(Server { replies: socket.try_clone()?.into(), live: OnceLock::new() });
    close_with_parent(Arc::clone(&server))?;
    server.write(&json!({ "version": env!("CARGO_PKG_VERSION") }));
    let served = server.serve(&mut BufReader::new(socket));
    server.close();
    served.map(|()| Outcome::Complete)
}

/// Arranges to close the session and exit if we get a signal or our parent (the test) dies.
/// End-of-file on the socket is not enough, as a process that the test forked may keep it open.
fn close_with_parent(server: Arc<Server>) -> Result<()> {
    let is_signalled = Arc::<AtomicBool>::default();
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_signalled))?;
    }
    let parent = getppid();
    let watch = move || {
        while getppid() == parent && !is_signalled.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_millis(50));
        }
        server.close();
        std::process::exit(0);
    };
    thread::Builder::new().spawn(watch).map(drop).during(|| "cannot start a thread")
}

impl Server {
    fn serve(self: &Arc<Self>, requests: &mut impl BufRead) -> Result<()> {
        let mut waits: Vec<thread::JoinHandle<()>> = Vec::new();
        let mut line = Vec::new();
        loop {
            line.clear();
            match requests.take(MAX_REQUEST as u64 + 1).read_until(b'\n', &mut line) {
                Ok(0) => return Ok(()),
                // A reset means that the test closed the socket with replies unread.
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => return Ok(()),
                read => read.during(|| "cannot read a request")?,
            };
            if line.len() > MAX_REQUEST && !line.ends_with(b"\n") {
                requests.skip_until(b'\n')?;
            }
            let (id, request) = protocol::parse(&line);
            waits.retain(|wait| !wait.is_finished());
            match request {
                Ok(request) if !request.may_wait() => self.reply(&id, self.answer(request)),
                Ok(request) if waits.len() < MAX_WAITS => {
                    let server = Arc::clone(self);
                    let wait = move || server.reply(&id, server.answer(request));
                    waits.push(thread::Builder::new().spawn(wait)?);
                }
                Ok(_) => {
                    self.reply(&id, Err(Error::new(format!("{MAX_WAITS} requests are waiting"))));
                }
                Err(error) => self.reply(&id, Err(error)),
            }
        }
    }

    fn answer(&self, request: Request) -> Result<Reply> {
        let live = || {
            self.live.get().ok_or_else(|| Error::new("nothing is traced yet; send `start` first"))
        };
        Ok(match request {
            Request::Start(_) if self.live.get().is_some() => {
                return Err(Error::new("`start` may succeed only once"));
            }
            Request::Start(start) => {
                let live = start::start(*start)?;
                Reply::Pid(self.live.get_or_init(|| live).pid())
            }
            Request::Drain {} => Reply::Hits(live()?.drain()?),
            Request::WaitFor { event, timeout } => {
                Reply::Hit(live()?.wait_for(&event, seconds(timeout, WAIT_FOR_TIMEOUT)?)?)
            }
            Request::PauseAt { events } => live()?.pause_at(&events).map(|()| Reply::Done)?,
            Request::Resume { hit } => live()?.resume(hit).map(|()| Reply::Done)?,
            Request::Signal { signal } => live()?.send_signal(signal).map(|()| Reply::Done)?,
            Request::Wait { timeout } => {
                Reply::Status(live()?.wait(seconds(timeout, Duration::MAX)?)?)
            }
            Request::Close {} => Reply::Status(live()?.close()?),
        })
    }

    fn reply(&self, id: &Json, answer: Result<Reply>) {
        self.write(&protocol::Envelope { id, answer });
    }

    /// Sends one message. Errors are ignored: if the test has gone, `serve` sees the socket close.
    fn write(&self, message: &impl serde::Serialize) {
        let mut line = Vec::new();
        if write_json(&mut line, message).is_ok() {
            let _ = self.replies.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line);
        }
    }

    fn close(&self) {
        if let Some(live) = self.live.get() {
            let _ = live.close();
        }
    }
}
