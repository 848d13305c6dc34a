//! Remarks (notes and gaps). Those on one [`Topic`] share a line, with a count and some examples.

use foldhash::HashSet;

/// What a note or a gap is about. Recordings store these numbers, so they must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    /// A remark that is never merged with others, and that every report shows.
    Other = 0,
    SyscallPaths = 1,
    CutStacks = 2,
    NoUnwindTable = 3,
    DeadSite = 4,
    UnarmedSite = 5,
    NoBaseAddress = 6,
    SharedSite = 7,
    TrappedSite = 8,
    UnfitForPerf = 9,
    ShadowedSemaphore = 10,
    UnarmedFile = 11,
    LostBreakpoint = 12,
    MissedReturn = 13,
    SetUserId = 14,
    RecordedTwice = 15,
    Sampled = 16,
    DeferredStacks = 17,
    Untimed = 18,
    Throttled = 19,
    FurtherSite = 20,
    NoNames = 21,
    NoBuildId = 22,
    NoSourceLines = 23,
    UnusedDebugFile = 24,
    Inlined = 30,
    LoopAtEntry = 31,
    InliningUnknown = 32,
    Folded = 33,
    SharedAddress = 34,
    CountedTwice = 35,
    FullRing = 36,
    Crash = 40,
    InterruptedWait = 41,
    Reentered = 50,
    UnendedCall = 51,
    BuiltinSetjmp = 52,
    Interleaved = 53,
}

/// Topics whose remarks are merged into one line, each with the text that follows the count.
const SUMMARIES: &[(Topic, &str)] = &[
    (Topic::NoUnwindTable, "files have code where some stacks end early"),
    (Topic::DeadSite, "sites were not armed, because they lie outside the code"),
    (Topic::UnarmedSite, "sites were not armed"),
    (Topic::NoBaseAddress, "files give no base address, so their sites are taken as written"),
    (
        Topic::SharedSite,
        "sites are also sites of another marker, so their hits may be that marker's; linking with \
         --icf=all does this",
    ),
    (
        Topic::TrappedSite,
        "sites stopped their thread, which lengthens any time that includes a hit",
    ),
    (Topic::UnfitForPerf, "sites may miss hits under perf, so use --backend ptrace"),
    (
        Topic::ShadowedSemaphore,
        "semaphores cannot be raised in processes that load them from now on",
    ),
    (Topic::UnarmedFile, "files of the target were not armed"),
    (Topic::LostBreakpoint, "breakpoints were lost, so later hits were missed"),
    (Topic::MissedReturn, "returns were missed at a caller"),
    (
        Topic::SetUserId,
        "processes started a set-user-ID program, so the kernel stopped tracing them",
    ),
    (Topic::RecordedTwice, "events were recorded twice, so hits may repeat"),
    (Topic::Sampled, "events were sampled (-F or -c), so only some hits are there"),
    (
        Topic::DeferredStacks,
        "events lack their user stacks, which were deferred; record with --call-graph fp, without \
         `defer`",
    ),
    (Topic::Untimed, "events were recorded without times"),
    (Topic::Throttled, "events were throttled by the kernel, which dropped some of their hits"),
    (Topic::FurtherSite, "events are taken as further sites of a marker, as perf probe names them"),
    (Topic::InterruptedWait, "threads had a wait fail with EINTR, because we had to stop them"),
    (Topic::Inlined, "functions are inlined in places, and those calls are not seen"),
    (
        Topic::LoopAtEntry,
        "functions jump back to their first instruction, so each turn of the loop counts as a call",
    ),
    (
        Topic::Reentered,
        "events may have extra hits, because their function was entered again in the same frame",
    ),
    (Topic::BuiltinSetjmp, "events may have extra hits, because a caller uses __builtin_setjmp"),
    (Topic::InliningUnknown, "checks for inlined calls lacked the DWARF that they need"),
    (Topic::Folded, "functions were folded with identical ones, whose calls count as theirs"),
    (Topic::SharedAddress, "functions have other names, and calls by those names count too"),
    (Topic::CountedTwice, "constructors or destructors may count twice for one object"),
    (Topic::NoNames, "files give no names"),
    (
        Topic::NoBuildId,
        "files have no build id in the input, so their names are wrong if they changed",
    ),
    (Topic::NoSourceLines, "files give no source lines"),
    (Topic::UnusedDebugFile, "debug files were not used"),
];

impl Topic {
    /// The topic with this number. An unknown number, from a newer version, gives [`Self::Other`].
    pub(crate) fn from_number(number: u64) -> Self {
        let counted = SUMMARIES.iter().map(|&(topic, _)| topic);
        let mut all = counted.chain([
            Self::SyscallPaths,
            Self::CutStacks,
            Self::Crash,
            Self::FullRing,
            Self::UnendedCall,
            Self::Interleaved,
        ]);
        all.find(|&topic| topic as u64 == number).unwrap_or(Self::Other)
    }

    fn summary(self) -> Option<&'static str> {
        SUMMARIES.iter().find(|(topic, _)| *topic == self).map(|&(_, summary)| summary)
    }

    pub(crate) fn says(self, text: impl Into<String>) -> Remark {
        Remark { topic: self, text: text.into(), example: None }
    }
}

pub(crate) fn interrupted_wait(tid: u32) -> Remark {
    let text = format!("thread {tid} had a wait fail with EINTR, because we had to stop it");
    Topic::InterruptedWait.says(text).listed_as(tid)
}

#[derive(Clone, Debug)]
pub(crate) struct Remark {
    pub(crate) topic: Topic,
    /// The line to show if this is the only remark on its topic.
    pub(crate) text: String,
    example: Option<String>,
}

impl Remark {
    /// Sets the short text that stands for this remark in a list of examples. Remarks with the same
    /// short text count once.
    pub(crate) fn listed_as(self, example: impl ToString) -> Self {
        Self { example: Some(example.to_string()), ..self }
    }
}

impl<T: Into<String>> From<T> for Remark {
    fn from(text: T) -> Self {
        Topic::Other.says(text)
    }
}

/// Notes and gaps each get at most this many lines, so that bad input cannot add lines forever.
const MAX_LINES: usize = 100;
const MAX_EXAMPLES: usize = 3;

/// The remarks that are summarized in one line of the report.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Group {
    topic: Topic,
    /// Every distinct example, for counting. It is empty for a line copied from another stream.
    seen: HashSet<String>,
    shown: Vec<String>,
}

/// One group for each line of [`Quality::notes`](super::Quality::notes) or `Quality::gaps`.
/// `Quality` owns the lines, so each method takes them, and keeps lines and groups in step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Groups(Vec<Group>);

impl Groups {
    pub(super) fn add(&mut self, lines: &mut Vec<String>, remark: Remark) {
        let Remark { topic, text, example } = remark;
        let Some(summary) = topic.summary() else { return self.copy(lines, topic, &text) };
        let example = example.unwrap_or_else(|| text.clone());
        let Some(at) = self.0.iter().position(|it| it.topic == topic && !it.seen.is_empty()) else {
            let seen = HashSet::from_iter([example.clone()]);
            return self.push(lines, Group { topic, seen, shown: vec![example] }, text);
        };
        let Group { seen, shown, .. } = &mut self.0[at];
        if !seen.insert(example.clone()) {
            return;
        }
        if shown.len() < MAX_EXAMPLES {
            shown.push(example);
        }
        lines[at] = format!("{} {summary}: {}", seen.len(), shown.join("; "));
        if seen.len() > shown.len() {
            lines[at] += &format!("; and {} more", seen.len() - shown.len());
        }
    }

    /// Adds a line that another stream has already formatted. If `topic` has a single summary line,
    /// replaces that line, since the other stream resends the summary as its count grows.
    pub(super) fn copy(&mut self, lines: &mut Vec<String>, topic: Topic, line: &str) {
        if lines.iter().any(|known| known == line) {
            return;
        }
        let group = Group { topic, seen: HashSet::default(), shown: Vec::new() };
        match self.0.iter().position(|it| it.topic == topic && topic.summary().is_some()) {
            Some(at) => {
                self.0[at] = group;
                lines[at] = line.to_owned();
            }
            None => self.push(lines, group, line.to_owned()),
        }
    }

    fn push(&mut self, lines: &mut Vec<String>, group: Group, line: String) {
        if lines.len() < MAX_LINES {
            self.0.push(group);
            lines.push(line);
        }
    }

    pub(super) fn remove(&mut self, lines: &mut Vec<String>, topic: Topic) {
        let mut topics = self.topics();
        lines.retain(|_| topics.next() != Some(topic));
        drop(topics);
        self.0.retain(|group| group.topic != topic);
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = Topic> {
        self.0.iter().map(|group| group.topic)
    }
}
