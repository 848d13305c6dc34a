//! Starts a command under a subreaper. Before `exec`, the command waits on a pipe, called the gate.
//!
//! ```text
//! tracer ── subreaper ── command ── …
//! ```
//!
//! The gate lets a back end attach before the first instruction. The subreaper adopts orphans, so
//! that we can still find a daemon, and it reports the command's status under any back end. If the
//! tracer dies, the subreaper and the command keep running.

use std::ffi::{CString, OsStr, c_char, c_int};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::{Pid, pipe2};

use super::helper::close_range;
use super::inherited::Inherited;
use super::launch::Launch;
use crate::error::{During, Error, Result};
use crate::event::{Status, could_be_ours};

/// The subreaper and the command report to us in messages of a tag and a number, each one `write`.
const STARTED: c_int = 0;
const FAILED: c_int = 1;
const ENDED: c_int = 2;
/// If an orphan crashes, the tag is this constant plus the signal, and the number is its pid.
const ORPHAN_CRASHED: c_int = 256;

pub(crate) enum Report {
    Nothing,
    /// The command's first process ended.
    Ended(Status),
    /// A process that had lost its parent died of a signal that tracing can cause.
    OrphanCrashed {
        pid: u32,
        signal: c_int,
    },
    AllGone,
}

pub(crate) struct Subreaper {
    pub(crate) pid: u32,
    pub(crate) command: u32,
    /// Both ends of the pipe on which the command waits before `exec`. We keep the read end open so
    /// that our write cannot raise SIGPIPE.
    gate: Option<(OwnedFd, OwnedFd)>,
    reports: File,
    name: String,
}

/// The data that the child processes need. It is built before `fork`, as they must not allocate.
struct Prepared<'a> {
    program: &'a CString,
    argv: &'a [*const c_char],
    envp: &'a [*const c_char],
    directory: Option<&'a CString>,
    stdio: [Option<RawFd>; 3],
    user: Option<(u32, u32)>,
    inherited: &'a Inherited,
    tracer: u32,
    gate: (RawFd, RawFd),
    reports: RawFd,
}

fn c_string(text: &OsStr) -> Result<CString> {
    CString::new(text.as_bytes())
        .map_err(|_| Error::new(format!("{text:?} holds a NUL byte, which a command cannot take")))
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

impl Subreaper {
    pub(crate) fn spawn(launch: Launch) -> Result<Self> {
        let argv: Vec<CString> =
            launch.argv.iter().map(|arg| c_string(arg)).collect::<Result<_>>()?;
        let variables = launch
            .env
            .iter()
            .map(|(name, value)| c_string(&[name.as_os_str(), value].join(OsStr::new("="))));
        let envp: Vec<CString> = variables.collect::<Result<_>>()?;
        let directory =
            launch.directory.as_ref().map(|path| c_string(path.as_os_str())).transpose()?;
        let gate = pipe2(OFlag::O_CLOEXEC)?;
        let (reports, reporter) = pipe2(OFlag::O_CLOEXEC)?;
        let prepared = Prepared {
            program: &c_string(launch.program()?.as_os_str())?,
            argv: &pointers(&argv),
            envp: &pointers(&envp),
            directory: directory.as_ref(),
            stdio: launch.stdio.each_ref().map(|fd| fd.as_ref().map(AsRawFd::as_raw_fd)),
            user: launch.user,
            inherited: &launch.inherited,
            tracer: std::process::id(),
            gate: (gate.0.as_raw_fd(), gate.1.as_raw_fd()),
            reports: reporter.as_raw_fd(),
        };
        // The subreaper blocks all signals, so that Ctrl-C reaches only the command and tracer.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: the child runs only `reap_children`, which is async-signal-safe and never returns.
        let forked = nix::errno::Errno::result(unsafe { libc::fork() });
        if forked == Ok(0) {
            // SAFETY: this is the child, and `prepared` points into its copy of our memory.
            unsafe { reap_children(&prepared) }
        }
        mask.thread_set_mask()?;
        drop(reporter);
        let name = launch.argv[0].display().to_string();
        let pid = forked.during(|| format!("cannot start {name}"))?.cast_unsigned();
        let mut subreaper =
            Self { pid, command: 0, gate: Some(gate), reports: reports.into(), name };
        let Some((STARTED, command)) = subreaper.read()? else {
            let name = &subreaper.name;
            return Err(Error::new(format!("cannot start {name}: its process ended at once")));
        };
        subreaper.command = command.cast_unsigned();
        Ok(subreaper)
    }

    /// Lets the command run.
    pub(crate) fn open_gate(&mut self) -> Result<()> {
        if let Some((_reader, writer)) = self.gate.take() {
            nix::unistd::write(writer, &[1])?;
        }
        Ok(())
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
    }

    pub(crate) fn report(&mut self, timeout: PollTimeout) -> Result<Report> {
        if !poll(&mut [PollFd::new(self.fd(), PollFlags::POLLIN)], timeout)
            .is_ok_and(|ready| ready > 0)
        {
            return Ok(Report::Nothing);
        }
        Ok(match self.read()? {
            Some((tag @ ORPHAN_CRASHED.., pid)) => {
                Report::OrphanCrashed { pid: pid.cast_unsigned(), signal: tag - ORPHAN_CRASHED }
            }
            Some((_, status)) if libc::WIFSIGNALED(status) => {
                Report::Ended(Status::Killed(libc::WTERMSIG(status)))
            }
            Some((_, status)) => Report::Ended(Status::Exited(libc::WEXITSTATUS(status))),
            None => {
                // This fails harmlessly if a back end's `waitpid` already reaped the subreaper.
                let _ = nix::sys::wait::waitpid(Pid::from_raw(self.pid.cast_signed()), None);
                Report::AllGone
            }
        })
    }

    fn read(&mut self) -> Result<Option<(c_int, c_int)>> {
        let mut bytes = [[0; 4]; 2];
        match self
            .reports
            .read_exact(bytes.as_flattened_mut())
            .map(|()| bytes.map(c_int::from_ne_bytes))
        {
            Ok([FAILED, errno]) => Err(io::Error::from_raw_os_error(errno))
                .during(|| format!("cannot run {}", self.name)),
            Ok([tag, number]) => Ok(Some((tag, number))),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

fn report(fd: RawFd, tag: c_int, number: c_int) {
    let message = [tag, number];
    // SAFETY: the buffer is valid for its size. If the tracer is gone, nobody needs the report.
    unsafe { libc::write(fd, message.as_ptr().cast(), size_of_val(&message)) };
}

fn fail(fd: RawFd) -> ! {
    report(fd, FAILED, nix::errno::Errno::last_raw());
    // SAFETY: `_exit` runs none of the parent's handlers.
    unsafe { libc::_exit(127) }
}

/// The subreaper's main function.
///
/// # Safety
/// Call it only in a newly forked child, because it closes descriptors that other code owns.
unsafe fn reap_children(prepared: &Prepared<'_>) -> ! {
    let reports = prepared.reports;
    // SAFETY: every call is async-signal-safe, and every pointer stays valid during its call.
    unsafe {
        libc::close(prepared.gate.1);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        let command = match libc::fork() {
            -1 => fail(reports),
            0 => run(prepared),
            command => command,
        };
        // Close all but `reports`, or the reader of an inherited pipe would never see end of file.
        libc::dup2(reports, 0);
        close_range(1, RawFd::MAX);
        loop {
            let mut status: c_int = 0;
            match libc::waitpid(-1, &raw mut status, libc::__WALL) {
                -1 => libc::_exit(0),
                pid if pid == command => report(0, ENDED, status),
                pid if libc::WIFSIGNALED(status) && could_be_ours(libc::WTERMSIG(status)) => {
                    report(0, ORPHAN_CRASHED + libc::WTERMSIG(status), pid);
                }
                _ => {}
            }
        }
    }
}

/// Sets up the command's process, waits until the tracer releases it, and calls `exec`.
///
/// # Safety
/// As for [`reap_children`].
unsafe fn run(prepared: &Prepared<'_>) -> ! {
    let check = |result: c_int| {
        if result < 0 {
            fail(prepared.reports)
        }
    };
    // SAFETY: every call is async-signal-safe. The strings end in NUL, and the arrays in null.
    unsafe {
        for (to, from) in (0..3).zip(prepared.stdio) {
            if let Some(from) = from {
                check(libc::dup2(from, to));
            } else if prepared.inherited.is_closed[to as usize] {
                libc::close(to);
            }
        }
        check(prepared.directory.map_or(0, |directory| libc::chdir(directory.as_ptr())));
        if let Some((uid, gid)) = prepared.user {
            check(libc::setgroups(0, ptr::null()));
            check(libc::setgid(gid));
            check(libc::setuid(uid));
            // `setuid` clears the dumpable flag. Restore it, or perf drops its events at `exec`.
            libc::prctl(libc::PR_SET_DUMPABLE, 1);
        }
        // Allow the ptrace agent explicitly: it is not our ancestor, so Yama would refuse it.
        libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(prepared.tracer));
        // Reset SIGPIPE: Rust's runtime ignores it, and the command would inherit that.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        for &signal in &prepared.inherited.ignored {
            libc::signal(signal, libc::SIG_IGN);
        }
        report(prepared.reports, STARTED, libc::getpid());
        let mut byte: u8 = 0;
        if libc::read(prepared.gate.0, (&raw mut byte).cast(), 1) != 1 {
            libc::_exit(127);
        }
        libc::sigprocmask(libc::SIG_SETMASK, prepared.inherited.blocked.as_ref(), ptr::null_mut());
        libc::execve(prepared.program.as_ptr(), prepared.argv.as_ptr(), prepared.envp.as_ptr());
        fail(prepared.reports)
    }
}
