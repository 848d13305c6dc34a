//! The supervisor process creates the namespaces, starts init in them, and kills init if it hangs.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork, pipe2};
use sdt_tracer::{Error, Result};

use super::job::{Outcome, Request, answer, file};
use super::{init, namespaces, scratch};

/// The extra time that init gets after the command's time-out, to start and stop perf under load.
const GRACE_PERIOD: Duration = Duration::from_secs(120);

pub(super) fn run(root: &Path, request: &Request) {
    if let Some(outcome) = supervise(root, request).unwrap_or_else(|error| Some(error.into())) {
        answer(root, file::OUTCOME, &outcome);
    }
    if init::caller_is_gone() {
        scratch::remove(root);
    }
}

/// Runs the sandbox's init process and waits for it. Returns the outcome to report, or `None` if
/// init has already written one.
fn supervise(root: &Path, request: &Request) -> Result<Option<Outcome>> {
    if request.isolate
        && let Err(error) = namespaces::enter(request.user.is_some())
    {
        return Ok(Some(Outcome::Forbidden(error.cause().to_owned())));
    }
    let (ended, alive) = pipe2(OFlag::O_CLOEXEC)?;
    // SAFETY: this process has one thread, so the child inherits no lock held by another thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        let _ = set_pdeathsig(Signal::SIGKILL);
        answer(root, file::OUTCOME, &init::run(root, request).unwrap_or_else(Outcome::from));
        exit()
    };
    drop(alive);
    if !hangs_up(ended.as_fd(), request.job.total_time().saturating_add(GRACE_PERIOD)) {
        kill(child, Signal::SIGKILL)?;
        waitpid(child, None)?;
        return Err(Error::new("the tracer hung, and was killed")
            .with_remedy("`sdt-trace doctor` tries each back end; --backend picks another"));
    }
    match waitpid(child, None)? {
        WaitStatus::Signaled(_, signal, _) => {
            Err(Error::new(format!("the tracer was killed by {signal}")))
        }
        _ => Ok(None),
    }
}

fn hangs_up(pipe: BorrowedFd<'_>, within: Duration) -> bool {
    let start = Instant::now();
    while start.elapsed() < within {
        if poll(&mut [PollFd::new(pipe, PollFlags::POLLIN)], 1000_u16) == Ok(1) {
            return true;
        }
    }
    false
}

/// Ends the process without the host program's exit handlers.
pub(super) fn exit() -> ! {
    // SAFETY: `_exit` takes no pointer and never returns, so it cannot violate memory safety.
    unsafe { libc::_exit(0) }
}
