//! A guard process that kills the launched command and its descendants if the tracer dies.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, setpgid};

use crate::error::{Error, Result};
use crate::sys::helper::{self, Helper, Link};
use crate::sys::procfs;

/// A handle to the guard process. Dropping it ends the guard, and leaves the command running.
pub(super) struct Guard(Helper);

impl Guard {
    /// Starts guarding `command`, which must still be paused before its `exec`.
    pub(super) fn start(command: u32) -> Result<Self> {
        let [parent] = procfs::status(command, ["PPid:"]);
        let subreaper: u32 = parent
            .and_then(|pid| pid.parse().ok())
            .ok_or_else(|| Error::new("the command's process ended at once"))?;
        let helper = Helper::spawn(c"sdt-guard", &[], |link| watch(link, subreaper))?;
        // Test runners kill whole process groups, so give each helper its own group.
        for pid in [subreaper, helper.pid()] {
            let pid = Pid::from_raw(pid.cast_signed());
            setpgid(pid, pid)?;
        }
        Ok(Self(helper))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.data().write_all(&[0]);
    }
}

fn watch(link: &Link, subreaper: u32) -> Result<()> {
    while !link.is_stop_requested() {
        helper::wait_for_any([link.data().as_fd()], helper::TICK)?;
    }
    link.data().set_nonblocking(true)?;
    let is_dismissed = link.data().read(&mut [0]).is_ok_and(|count| count == 1);
    if is_dismissed {
        return Ok(());
    }
    // Limit the retries, because a process may be stuck or we may not be allowed to kill it.
    for _ in 0..500 {
        let family = procfs::family(subreaper);
        if family.len() == 1 {
            break;
        }
        for pid in &family[1..] {
            let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
