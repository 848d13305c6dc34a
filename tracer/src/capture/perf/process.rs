//! Starts `perf record` in its own process group, sends it commands, and stops it.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::capture::watchdog::Stopper;
use crate::error::{Error, Result};
use crate::sys::process;

/// The longest time that we wait for perf before checking on the target again.
pub(super) const TICK: Duration = Duration::from_millis(25);
const TIMEOUT: &str = "SDT_PERF_TIMEOUT";

fn timeout() -> Result<Duration> {
    let Some(text) = std::env::var_os(TIMEOUT) else { return Ok(Duration::from_secs(30)) };
    humantime::parse_duration(&text.to_string_lossy()).map_err(|error| {
        Error::new(format!("{TIMEOUT} is not a time: {error}")).with_remedy("write it like 90s")
    })
}

pub(super) struct Perf {
    child: Child,
    pub(super) output: ChildStdout,
    /// The socket for perf's commands and acknowledgements. It is `None` once perf has closed it.
    control: Option<UnixStream>,
    messages: File,
    timeout: Duration,
    /// How long perf has kept us waiting, not counting time spent in a slow sink or suspended.
    silence: Duration,
    is_stopping: bool,
}

impl Perf {
    /// Starts `perf record`. `events` holds each event's arguments, and `flags` the other options.
    pub(super) fn start(events: &[Vec<String>], flags: &[String]) -> Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        control.set_nonblocking(true)?;
        let messages = File::from(memfd_create(c"perf", MFdFlags::MFD_CLOEXEC)?);
        let mut command = Command::new("perf");
        // Skip build ids and BPF events: we need neither, and perf takes a second to gather them.
        command.args("record -o - -B -N --no-bpf-event -k monotonic --control fd:0,0".split(' '));
        // This flag makes perf report each mapping's inode, which we need. It also makes a perf
        // older than 5.12 fail at once, instead of leaving our `ping` commands unanswered.
        command.arg("--no-buildid-mmap");
        // Sample every hit and include its raw fields, whether the event is given by id or name.
        command.args(["-c1", "--raw-samples"]);
        command.args(flags).args(events.iter().flatten());
        command.env("LC_ALL", "C").env("PERF_CONFIG", "/dev/null").env_remove("DEBUGINFOD_URLS");
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::piped()).stderr(messages.try_clone()?);
        // Put perf in its own process group, so that it keeps recording after Ctrl-C.
        command.process_group(0);
        process::prepare_for_perf(&mut command);
        // Allow extra time per event, since the kernel takes tens of milliseconds to close each.
        let timeout = timeout()? + Duration::from_millis(200) * events.len() as u32;
        let mut child = command.spawn().map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::NotFound => "perf is not installed, or not on PATH".to_owned(),
                _ => format!("perf cannot be run: {error}"),
            };
            Error::unavailable(cause).with_remedy(
                "install it (Debian: linux-perf; Ubuntu: linux-tools-generic), or use --backend ptrace",
            )
        })?;
        let output = child.stdout.take().ok_or_else(|| Error::new("perf has no output"))?;
        let control = Some(control);
        let silence = Duration::ZERO;
        let perf = Self { child, output, control, messages, timeout, silence, is_stopping: false };
        fcntl(&perf.output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // A large pipe absorbs short stalls of the sink. Only root gets 16 MiB, so try 1 MiB too.
        let resize = |size: &i32| fcntl(&perf.output, FcntlArg::F_SETPIPE_SZ(*size)).is_ok();
        [16 << 20, 1 << 20].iter().find(|size| resize(size));
        Ok(perf)
    }

    /// Sends a control command. Errors are ignored: if perf has died, its output will end.
    pub(super) fn send(&mut self, command: &str) {
        if let Some(control) = &mut self.control {
            let _ = control.write_all(format!("{command}\n").as_bytes());
        }
    }

    /// Asks perf to flush and exit. This uses SIGINT, since a busy perf does not read commands.
    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
        let _ = killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGINT);
        // Ping too, because a signal that arrives just before perf sleeps does not wake it.
        self.send("ping");
    }

    /// Returns a closure that stops perf from another thread. Do not run it once perf is reaped.
    pub(super) fn stopper(&self) -> Stopper {
        let group = Pid::from_raw(self.child.id().cast_signed());
        Box::new(move |signal| {
            let _ = killpg(group, if signal == Signal::SIGKILL { signal } else { Signal::SIGINT });
        })
    }

    /// Whether perf has acknowledged a control command since the last call.
    pub(super) fn has_answered(&mut self) -> bool {
        match self.control.as_mut().map(|control| control.read(&mut [0; 64])) {
            Some(Ok(1..)) => {
                self.silence = Duration::ZERO;
                return true;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.control = None,
        }
        false
    }

    /// Whether perf has closed its end of the control channel, as it does by exiting.
    pub(super) fn has_hung_up(&self) -> bool {
        self.control.is_none()
    }

    /// Returns how many bytes wait in the pipe, and whether perf has closed its end.
    pub(super) fn pending(&mut self) -> Result<(usize, bool)> {
        let mut fds = [PollFd::new(self.output.as_fd(), PollFlags::empty())];
        let ended = poll(&mut fds, PollTimeout::ZERO).is_ok_and(|ready| ready > 0);
        let count = process::bytes_in_pipe(self.output.as_fd())?;
        if count > 0 {
            self.silence = Duration::ZERO;
        }
        Ok((count, ended))
    }

    /// Waits at most `time` for perf to answer or exit, or for `also` to become readable.
    ///
    /// Data in perf's pipe does not end the wait, because waking for each of perf's small writes
    /// would take CPU time from the target.
    pub(super) fn wait(&mut self, time: Duration, also: Option<BorrowedFd<'_>>) -> Result<()> {
        let readable = self.control.as_ref().map(AsFd::as_fd).into_iter().chain(also);
        let mut fds: Vec<PollFd<'_>> =
            readable.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        fds.push(PollFd::new(self.output.as_fd(), PollFlags::empty()));
        if poll(&mut fds, PollTimeout::from(time.as_millis() as u16)) == Ok(0) {
            self.count_silence(time)?;
        }
        Ok(())
    }

    fn count_silence(&mut self, time: Duration) -> Result<()> {
        self.silence += time;
        if self.silence < self.timeout {
            return Ok(());
        }
        let waited = humantime::format_duration(self.timeout);
        Err(Error::new(format!("perf timed out: it gave no answer for {waited}")).with_remedy(
            format!(
                "see whether `perf record true` works, raise {TIMEOUT}, or use --backend ptrace"
            ),
        ))
    }

    /// Waits for perf to exit. If perf failed, the inner error holds its standard error output.
    pub(super) fn finish(&mut self) -> Result<Result<(), String>> {
        const PAUSE: Duration = Duration::from_millis(1);
        let status = loop {
            match self.child.try_wait()? {
                Some(status) => break status,
                None => std::thread::sleep(PAUSE),
            }
            self.count_silence(PAUSE)?;
        };
        let obeyed = self.is_stopping && status.signal() == Some(libc::SIGINT);
        Ok(if status.success() || obeyed {
            Ok(())
        } else {
            Err(format!("{} ({status})", self.said()))
        })
    }

    /// The first part of perf's standard error, joined into one line.
    fn said(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = self
            .messages
            .rewind()
            .and_then(|()| (&self.messages).take(4096).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let text = text.split("Usage:").next().unwrap_or_default();
        // Drop perf's warnings about kernel symbols. They only mean that /proc/kallsyms is empty.
        let is_noise =
            |line: &&str| ["relocation", "/proc/kallsyms"].iter().any(|it| line.contains(it));
        let lines = text.lines().filter(|line| !is_noise(line));
        let words: Vec<&str> = lines.flat_map(str::split_whitespace).take(60).collect();
        if words.is_empty() { "it gave no reason".to_owned() } else { words.join(" ") }
    }
}

impl Drop for Perf {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // Kill the whole group, since on some distributions `perf` is a wrapper script.
            let _ = killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGKILL);
            self.silence = Duration::ZERO;
            let _ = self.finish();
        }
    }
}
