//! How far a stream of events can be trusted. Every report carries this.

use std::fmt;

use crate::text;
use crate::units::Nanos;

/// How the traced command ended. It is never mistaken for the tracer's own status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It exited with this code.
    Exited(i32),
    /// This signal killed it.
    Killed(i32),
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited(code) => write!(f, "exited with status {code}"),
            Self::Killed(number) => match nix::sys::signal::Signal::try_from(number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
        }
    }
}

/// What a source knows about its own events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quality {
    /// The back end that captured the events, where it is known.
    pub backend: Option<String>,
    /// How many events were dropped.
    pub lost: u64,
    /// Each other reason why events may be missing, such as input that was cut short.
    pub gaps: Vec<String>,
    /// Whether the back end slows the program so much that its times mean little.
    pub distorted: bool,
    /// Things to know that do not make the result incomplete.
    pub notes: Vec<String>,
    /// How the command ended, if one was run.
    pub status: Option<Status>,
    /// Whether tracing was ended, by its time limit or on request, while the target still ran.
    pub stopped: bool,
    /// See [`is_trapped`].
    pub(crate) trapped: Vec<String>,
    /// Whether context switches were captured. A short run may have none all the same.
    pub(crate) has_switches: bool,
    /// Whether stacks that end early are marked. Those in the recordings of 0.1.0 are not.
    pub(crate) marks_cut_stacks: bool,
    /// How many of the events reported lost were other records than hits. They are left out of
    /// `lost`.
    pub(crate) not_hits: u64,
    /// See [`cut_off_at`]. Recordings do not keep it.
    pub(crate) cut_off_at: Option<Nanos>,
}

/// When we began to kill the descendants that a command left running, if we did.
pub fn cut_off_at(quality: &Quality) -> Option<Nanos> {
    quality.cut_off_at
}

/// Whether some hits of the event `name` stopped their thread, under a back end whose other hits
/// do not. Times around them are distorted, although [`Quality::distorted`] is false.
pub fn is_trapped(quality: &Quality, name: &str) -> bool {
    quality.trapped.binary_search_by(|trapped| trapped.as_str().cmp(name)).is_ok()
}

/// Notes that apply only to a report that shows the paths of system calls.
pub(crate) const PATHS_LOSE_CONTROLS: &str =
    "under perf, a control character in a path shows as `.`";
pub(crate) const PATHS_ARE_ADDRESSES: &str = "this kernel's tracepoints do not copy the paths of system \
    calls, so they show as addresses; --backend ptrace reads them";

/// How the notes begin that apply only to a report that shows stacks.
pub(crate) const STACKS_END_EARLY: &str = "some stacks end early";

/// Hostile input must not grow the lists without bound.
const MAX_REMARKS: usize = 100;

fn remark(list: &mut Vec<String>, text: String) {
    if list.len() < MAX_REMARKS && !list.contains(&text) {
        list.push(text);
    }
}

impl Quality {
    /// Whether every event is accounted for.
    pub fn is_complete(&self) -> bool {
        self.lost == 0 && self.gaps.is_empty()
    }

    /// Marks the result incomplete, for this reason.
    pub(crate) fn gap(&mut self, why: impl Into<String>) {
        remark(&mut self.gaps, why.into());
    }

    /// Sets how many of all the events reported lost were not hits.
    pub(crate) fn discount(&mut self, not_hits: u64) {
        let reported = self.lost + self.not_hits;
        self.not_hits = not_hits.min(reported);
        self.lost = reported - self.not_hits;
    }

    /// Counts more events as lost.
    pub(crate) fn lose(&mut self, count: u64) {
        self.lost = (self.lost + self.not_hits).saturating_add(count) - self.not_hits;
    }

    /// Says that some hits of the event `name` stopped their thread.
    pub(crate) fn trap(&mut self, name: &str) {
        if let Err(at) = self.trapped.binary_search_by(|trapped| trapped.as_str().cmp(name)) {
            self.trapped.insert(at, name.to_owned());
        }
    }

    /// Adds something to know.
    pub(crate) fn note(&mut self, note: impl Into<String>) {
        remark(&mut self.notes, note.into());
    }

    /// Removes the notes about paths, for a report that shows none.
    pub(crate) fn drop_path_notes(&mut self) {
        self.notes.retain(|note| note != PATHS_LOSE_CONTROLS && note != PATHS_ARE_ADDRESSES);
    }

    /// Removes the notes about stacks, for a report that shows none.
    pub(crate) fn drop_stack_notes(&mut self) {
        self.notes.retain(|note| !note.starts_with(STACKS_END_EARLY));
    }

    /// Everything that a reader must be told, a line each, safe on a terminal.
    pub fn remarks(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.lost > 0 {
            let lost = text::count(self.lost, "event");
            lines.push(format!(
                "incomplete: lost {lost}; a larger buffer (-m) or fewer events may help"
            ));
        }
        lines.extend(self.gaps.iter().map(|gap| format!("incomplete: {}", text::safe(gap))));
        if self.distorted {
            lines.push(
                "note: times are distorted, because this back end stops the program at every hit"
                    .into(),
            );
        }
        lines.extend(self.notes.iter().map(|note| format!("note: {}", text::safe(note))));
        match self.status {
            None | Some(Status::Exited(0)) => {}
            Some(status) => lines.push(format!("note: the command {status}")),
        }
        lines
    }
}
