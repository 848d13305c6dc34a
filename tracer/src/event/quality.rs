//! Records how far a stream of events can be trusted. Every report includes this information.

use std::fmt;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::cost::Costs;
use super::remark::{Groups, Remark, Topic};
use crate::text;
use crate::units::Nanos;

/// How the traced command ended. This is separate from the tracer's own exit status.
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

/// Whether a misplaced trap or jump, or a system call of ours, could raise `signal`.
pub(crate) fn could_be_ours(signal: i32) -> bool {
    matches!(signal, libc::SIGILL | libc::SIGSEGV | libc::SIGBUS | libc::SIGTRAP | libc::SIGSYS)
}

const INTERLEAVED: &str = "calls returned out of order, as when coroutines take turns in a thread";

/// How complete and trustworthy a stream of events is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quality {
    /// The back end that captured the events, where it is known.
    pub backend: Option<String>,
    /// How many events were dropped.
    pub lost: u64,
    /// The reasons, other than `lost`, why events may be missing, such as truncated input. Similar
    /// reasons share a line, with a count and a few examples.
    pub gaps: Vec<String>,
    /// Whether the back end slows the program so much that measured times are unreliable.
    pub distorted: bool,
    /// Remarks that do not make the result incomplete. They are grouped in the same way as `gaps`.
    pub notes: Vec<String>,
    /// How the traced command ended. `None` if no command was run, or its end was not seen.
    pub status: Option<Status>,
    /// Whether tracing was ended, by its time limit or on request, while the target still ran.
    pub stopped: bool,
    pub(crate) gap_groups: Groups,
    pub(crate) note_groups: Groups,
    /// The names of the events for which [`is_trapped`] is true. The set is append-only.
    pub(crate) trapped: IndexSet<String, RandomState>,
    /// What a hit costs. `None` if that was not measured, as for perf.data and JSON Lines.
    pub(crate) costs: Option<Costs>,
    /// Whether context switches were being captured, even if none occurred.
    pub(crate) has_switches: bool,
    /// Whether the source sets `Event::stack_cut`. The oldest recordings do not.
    pub(crate) marks_cut_stacks: bool,
    /// The number of lost records other than hits, such as forks. `lost` does not include them.
    pub(crate) not_hits: u64,
    /// The time that [`cut_off_at`] returns. It is not saved in recordings.
    pub(crate) cut_off_at: Option<Nanos>,
}

/// When we began to kill the processes that the command left running. `None` if we killed none.
pub fn cut_off_at(quality: &Quality) -> Option<Nanos> {
    quality.cut_off_at
}

/// Whether some hits of the event `name` stopped their thread, although the back end normally does
/// not. Times near those hits are distorted, even if [`Quality::distorted`] is false.
pub fn is_trapped(quality: &Quality, name: &str) -> bool {
    quality.trapped.contains(name)
}

impl Quality {
    /// Whether every event is accounted for.
    pub fn is_complete(&self) -> bool {
        self.lost == 0 && self.gaps.is_empty()
    }

    /// Whether a return may have been paired with the wrong call. If so, `--fail-if` must not pass.
    pub(crate) fn has_doubtful_pairs(&self) -> bool {
        self.topics().any(|topic| topic == Topic::UnendedCall)
    }

    /// Notes that a call returned while a newer call in its thread was still open. No hit is wrong
    /// or missing, so this becomes a gap only in an analysis that pairs hits by their order.
    #[cold]
    pub(crate) fn note_interleaving(&mut self) {
        if !self.has_interleaving() {
            self.note(Topic::Interleaved.says(INTERLEAVED));
        }
    }

    pub(crate) fn has_interleaving(&self) -> bool {
        self.topics().any(|topic| topic == Topic::Interleaved)
    }

    /// Turns the note from [`Self::note_interleaving`], if there is one, into a gap. Call this from
    /// an analysis that pairs each end with the newest open start, as its pairs may then be wrong.
    pub(crate) fn require_nesting(&mut self) {
        if self.has_interleaving() {
            self.note_groups.remove(&mut self.notes, Topic::Interleaved);
            self.gap(Topic::Interleaved.says(format!(
                "{INTERLEAVED}, so returns may be paired with the wrong calls; use markers with an \
                 id, and give that to -k"
            )));
        }
    }

    /// Marks the result incomplete, for this reason.
    pub(crate) fn gap(&mut self, why: impl Into<Remark>) {
        self.gap_groups.add(&mut self.gaps, why.into());
    }

    /// Sets how many of the lost records were not hits, and leaves those out of `lost`.
    pub(crate) fn discount(&mut self, not_hits: u64) {
        let reported = self.lost + self.not_hits;
        self.not_hits = not_hits.min(reported);
        self.lost = reported - self.not_hits;
    }

    pub(crate) fn lose(&mut self, count: u64) {
        self.lost = (self.lost + self.not_hits).saturating_add(count) - self.not_hits;
    }

    pub(crate) fn trap(&mut self, name: &str) {
        if !self.trapped.contains(name) {
            self.trapped.insert(name.to_owned());
        }
    }

    pub(crate) fn note(&mut self, note: impl Into<Remark>) {
        self.note_groups.add(&mut self.notes, note.into());
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = Topic> {
        self.gap_groups.topics().chain(self.note_groups.topics())
    }

    /// Copies a line from another stream's `gaps`, replacing any earlier summary of `topic`.
    pub(crate) fn copy_gap(&mut self, topic: Topic, line: &str) {
        self.gap_groups.copy(&mut self.gaps, topic, line);
    }

    pub(crate) fn copy_note(&mut self, topic: Topic, line: &str) {
        self.note_groups.copy(&mut self.notes, topic, line);
    }

    /// Copies the gaps and notes of `source`. It is safe to call again after `source` gains more.
    pub(crate) fn copy_remarks(&mut self, source: &Self) {
        for (topic, line) in source.gap_groups.topics().zip(&source.gaps) {
            self.copy_gap(topic, line);
        }
        for (topic, line) in source.note_groups.topics().zip(&source.notes) {
            self.copy_note(topic, line);
        }
    }

    /// Copies the state of `source`, whose events are forwarded into this stream. It leaves out the
    /// lost count, since losses arrive as events, and the back end's name, which the caller sets.
    pub(crate) fn follow(&mut self, source: &Self) {
        self.distorted = source.distorted;
        self.costs.clone_from(&source.costs);
        self.status = source.status;
        self.stopped = source.stopped;
        self.has_switches = source.has_switches;
        self.marks_cut_stacks = source.marks_cut_stacks;
        self.cut_off_at = source.cut_off_at;
        self.trapped.extend(source.trapped[self.trapped.len()..].iter().cloned());
        self.discount(source.not_hits);
        self.copy_remarks(source);
    }

    pub(super) fn demote(&mut self, topic: Topic) {
        for (_, line) in self.gap_groups.topics().zip(&self.gaps).filter(|(it, _)| *it == topic) {
            self.note_groups.copy(&mut self.notes, topic, line);
        }
        self.gap_groups.remove(&mut self.gaps, topic);
    }

    pub(crate) fn drop_path_notes(&mut self) {
        self.note_groups.remove(&mut self.notes, Topic::SyscallPaths);
    }

    /// Removes the notes that say tracing inflated some times, for a report that shows no times.
    pub(crate) fn drop_time_notes(&mut self) {
        for topic in [Topic::TrappedSite, Topic::FullRing] {
            self.note_groups.remove(&mut self.notes, topic);
        }
    }

    pub(crate) fn drop_stack_notes(&mut self) {
        for topic in [Topic::CutStacks, Topic::NoUnwindTable] {
            self.note_groups.remove(&mut self.notes, topic);
        }
    }

    /// The warnings and notes to show the user, one per line, escaped for a terminal.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn sampled(name: &str) -> Remark {
        Topic::Sampled.says(format!("{name} was sampled")).listed_as(name)
    }

    #[test]
    fn gaps_of_one_topic_share_a_line_that_a_follower_keeps_up_to_date() {
        let mut source = Quality::default();
        let mut follower = Quality::default();
        source.gap(sampled("a"));
        source.gap("cut short");
        follower.follow(&source);
        assert_eq!(follower.gaps, ["a was sampled", "cut short"]);
        for name in ["a", "b", "c", "d", "b", "e"] {
            source.gap(sampled(name));
            follower.follow(&source);
        }
        let line =
            "5 events were sampled (-F or -c), so only some hits are there: a; b; c; and 2 more";
        assert_eq!(follower.gaps, [line, "cut short"]);
    }

    #[test]
    fn notes_are_dropped_by_topic_and_not_by_their_words() {
        let mut quality = Quality::default();
        quality.note(Topic::CutStacks.says("too deep"));
        quality.note("some stacks end early, says the input");
        quality.drop_stack_notes();
        assert_eq!(quality.notes, ["some stacks end early, says the input"]);
        assert!(quality.topics().eq([Topic::Other]));
    }

    #[test]
    fn a_follower_counts_only_hits_as_lost() {
        let mut source = Quality::default();
        let mut follower = Quality::default();
        source.lose(5);
        follower.lose(5);
        source.discount(2);
        follower.follow(&source);
        assert_eq!([source.lost, follower.lost], [3, 3]);
    }
}
