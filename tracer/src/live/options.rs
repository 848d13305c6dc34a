//! What a live test traces, and its limits.

use std::path::PathBuf;
use std::time::Duration;

use crate::capture::Backend;
use crate::error::Result;
use crate::sys::launch::Launch;

/// Whose hits to take.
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
    /// The file that it runs.
    pub fn program(&self) -> Result<PathBuf> {
        match self {
            Self::Launch(launch) => launch.program(),
            Self::Attach(pid) => Ok(format!("/proc/{pid}/exe").into()),
            Self::CurrentThread => Ok(std::env::current_exe()?),
        }
    }
}

/// What to arm, and how.
#[derive(Clone, Debug)]
pub struct LiveOptions {
    /// As for `-e`. With neither these nor `pause_at`, every marker is traced.
    pub events: Vec<String>,
    /// The events that pause their thread. They are armed too.
    pub pause_at: Vec<String>,
    /// More files to search.
    pub files: Vec<PathBuf>,
    /// `Auto` is ptrace too: the only one that can pause.
    pub backend: Backend,
    /// How many hits may wait to be taken.
    pub max_hits: usize,
    /// After this long, a paused thread goes on, and the result is incomplete.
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
