//! The options of a live test: what to trace, and the limits on tracing.

use std::path::PathBuf;
use std::time::Duration;

use crate::capture::Backend;
use crate::error::Result;
use crate::sys::launch::Launch;

/// The program or thread to trace.
#[derive(Debug)]
pub enum LiveTarget {
    /// A command, with its descendants.
    Launch(Launch),
    /// A running process, with its descendants.
    Attach(u32),
    /// The calling thread, and the threads that it goes on to start.
    CurrentThread,
}

impl LiveTarget {
    /// The path of the target's executable.
    pub fn program(&self) -> Result<PathBuf> {
        match self {
            Self::Launch(launch) => launch.program(),
            Self::Attach(pid) => Ok(format!("/proc/{pid}/exe").into()),
            Self::CurrentThread => Ok(std::env::current_exe()?),
        }
    }
}

/// The events that a live test traces or pauses at, its back end, and its limits.
#[derive(Clone, Debug)]
pub struct LiveOptions {
    /// The events, in the syntax of `-e`. If this and `pause_at` are empty, every marker is traced.
    pub events: Vec<String>,
    /// The events that pause the thread that hits them. They need not be listed in `events` too.
    pub pause_at: Vec<String>,
    /// More files to search for markers, such as libraries that are loaded with `dlopen`.
    pub files: Vec<PathBuf>,
    /// The back end. Here `Auto` means ptrace, the only one that can pause a thread.
    pub backend: Backend,
    /// The limit on queued hits. If it is exceeded, the result is incomplete.
    pub max_hits: usize,
    /// How long a thread may stay paused. It is then resumed, and the result is incomplete.
    pub max_pause: Duration,
}

impl Default for LiveOptions {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            pause_at: Vec::new(),
            files: Vec::new(),
            backend: Backend::Ptrace,
            max_hits: 100_000,
            max_pause: Duration::from_secs(60),
        }
    }
}
