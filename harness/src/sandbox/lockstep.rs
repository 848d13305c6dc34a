//! Determines exactly which hits came before a server was ready.
//!
//! The driver only polls for readiness, so we cannot tell whether a hit between two polls came
//! before or after it. Under ptrace the thread stops at each hit, so we check readiness right then.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use sdt_tracer::internal::call_at_stops;
use sdt_tracer::{Capture, Nanos};

use super::job::{ReadySign, file};
use super::readiness::Readiness;

struct Watch {
    root: PathBuf,
    sign: ReadySign,
    /// The readiness check. It is created at the first hit, by which time the server's logs exist.
    readiness: Option<Readiness>,
}

/// The state for `at_hit`. It is a static so that the forked process that runs ptrace inherits it.
static WATCH: Mutex<Option<Watch>> = Mutex::new(None);

pub(super) fn watch(capture: Capture, sign: &ReadySign, root: &Path) -> Capture {
    let watch = Watch { root: root.to_owned(), sign: sign.clone(), readiness: None };
    *WATCH.lock().expect("this process has one thread") = Some(watch);
    call_at_stops(capture, at_hit)
}

fn at_hit(time: Nanos) {
    let mut slot = WATCH.lock().expect("this process has one thread");
    let Some(watch) = &mut *slot else { return };
    if watch.readiness.is_none() {
        watch.readiness = Readiness::new(&watch.sign, &watch.root).ok();
    }
    if watch.readiness.as_mut().is_some_and(Readiness::is_ready)
        && fs::write(watch.root.join(file::FIRST_HIT), time.0.to_string()).is_ok()
    {
        *slot = None;
    }
}

/// The time of the first hit at which the server was ready, if there was one.
pub(super) fn first_hit(root: &Path) -> Option<Nanos> {
    fs::read_to_string(root.join(file::FIRST_HIT)).ok()?.parse().ok().map(Nanos)
}
