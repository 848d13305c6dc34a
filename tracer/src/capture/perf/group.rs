//! Manages our probes in `uprobe_events`, which is machine-wide and keeps them after we exit.
//!
//! Each run names its probe group after a random number, and locks the byte at that offset in
//! `uprobe_events`. The lock is visible in every namespace, and is released even if the run
//! crashes. So if a group's byte is unlocked, its run is dead and the group can be removed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};

use super::tracefs::{self, GROUP_PREFIX, Tracefs};
use crate::error::{During, Error, Result};

const DIGITS: usize = 15;

/// The error to report when the kernel rejects a probe that all supported kernels accept.
pub(super) fn kernel_too_old(error: io::Error) -> Error {
    Error::unavailable(format!("this kernel refuses our uprobes: {error}"))
        .with_remedy("use Linux 5.4 or later, or --backend ptrace")
}

/// This run's group of uprobe events. Dropping it removes them, and any that dead runs left behind.
pub(super) struct Group {
    name: String,
    path: PathBuf,
    /// `uprobe_events`, opened to append: truncating it would delete everyone's probes.
    file: File,
    events: BTreeSet<String>,
}

fn byte(number: i64) -> libc::flock {
    let l_type = libc::F_WRLCK as i16;
    let l_whence = libc::SEEK_SET as i16;
    libc::flock { l_type, l_whence, l_start: number, l_len: 1, l_pid: 0 }
}

impl Group {
    /// Creates a group with a random name. `tracefs` must outlive the group.
    pub(super) fn new(tracefs: &Tracefs) -> Result<Self> {
        let path = tracefs.path("uprobe_events");
        let file = File::options().append(true).open(&path);
        let file = file.map_err(|error| tracefs::lack("define uprobes", &error))?;
        let number =
            (RandomState::new().hash_one(crate::Nanos::now()) >> (64 - 4 * DIGITS)).cast_signed();
        fcntl(&file, FcntlArg::F_OFD_SETLK(&byte(number)))
            .during(|| "cannot lock uprobe_events")?;
        let name = format!("{GROUP_PREFIX}{number:0DIGITS$x}");
        let group = Self { name, path, file, events: BTreeSet::new() };
        group.remove(group.orphans(), 1);
        Ok(group)
    }

    pub(super) fn qualify(&self, event: &str) -> String {
        format!("{}:{event}", self.name)
    }

    pub(super) fn unused_name(&self) -> String {
        format!("e{}", self.events.len())
    }

    /// Adds a probe to `event`. `probe` is its location and fetch arguments, in kernel syntax.
    pub(super) fn define(&mut self, event: &str, is_return: bool, probe: &str) -> io::Result<()> {
        let event = format!("{}/{event}", self.name);
        self.write(&format!("{}:{event} {probe}\n", if is_return { 'r' } else { 'p' }))?;
        self.events.insert(event);
        Ok(())
    }

    fn write(&self, line: &str) -> io::Result<()> {
        (&self.file).write_all(line.as_bytes())
    }

    fn orphans(&self) -> BTreeSet<String> {
        let listing = fs::read(&self.path).unwrap_or_default();
        let listing = String::from_utf8_lossy(&listing);
        let events = listing.lines().filter_map(|line| line.split(' ').next()?.get(2..));
        let is_orphan = |event: &&str| {
            let group = event.split('/').next().filter(|&group| group != self.name);
            let digits = group.and_then(|group| group.strip_prefix(GROUP_PREFIX));
            let number = digits.filter(|digits| digits.len() == DIGITS);
            number.and_then(|digits| i64::from_str_radix(digits, 16).ok()).is_some_and(|number| {
                let mut lock = byte(number);
                fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
                    && i32::from(lock.l_type) == libc::F_UNLCK
            })
        };
        events.collect::<BTreeSet<_>>().into_iter().filter(is_orphan).map(str::to_owned).collect()
    }

    /// Removes `events`, retrying on EBUSY, which the kernel returns until perf has exited. A later
    /// run removes any that are left.
    fn remove(&self, mut events: BTreeSet<String>, tries: u32) {
        for left in (0..tries).rev() {
            events.retain(|event| {
                let removed = self.write(&format!("-:{event}\n"));
                removed.is_err_and(|error| error.raw_os_error() == Some(libc::EBUSY))
            });
            if events.is_empty() || left == 0 {
                break;
            }
            sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Remove our own events first, so that `orphans` has fewer events to read through.
        let own = std::mem::take(&mut self.events);
        self.remove(own, 100);
        self.remove(self.orphans(), 100);
    }
}
