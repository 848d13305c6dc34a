//! A check, and what it found.

use std::fmt::{self, Display};

use crate::code::{Code, Verdict};
use crate::contract::Span;
use crate::marker_id::MarkerId;

const MAX_EVIDENCE: usize = 8;

/// One problem that a check found. Its text is unescaped, as each output format escapes it.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub(crate) code: Code,
    pub(crate) verdict: Verdict,
    pub(crate) message: String,
    /// The position in the contract of the rule or key that was violated.
    pub(crate) span: Option<Span>,
    /// The expected value, and the actual one.
    pub(crate) comparison: Option<(String, String)>,
    pub(crate) evidence: Vec<String>,
    pub(crate) help: Option<String>,
    /// Set if this finding may be due to a marker that is missing from the build, as the marker's
    /// `xfail` expects. It holds the reason that the `xfail` gives.
    pub(crate) gone: Option<String>,
}

impl Finding {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        let verdict = code.verdict();
        let message = message.into();
        Self {
            code,
            verdict,
            message,
            span: None,
            comparison: None,
            evidence: Vec::new(),
            help: None,
            gone: None,
        }
    }

    pub(crate) fn at(self, span: &Span) -> Self {
        Self { span: Some(span.clone()), ..self }
    }

    pub(crate) fn compare(self, expected: impl Display, actual: impl Display) -> Self {
        Self { comparison: Some((expected.to_string(), actual.to_string())), ..self }
    }

    pub(crate) fn evidence(
        self,
        lines: impl IntoIterator<Item = String, IntoIter: ExactSizeIterator>,
    ) -> Self {
        self.evidence_up_to(MAX_EVIDENCE, lines)
    }

    pub(crate) fn evidence_up_to(
        mut self,
        limit: usize,
        lines: impl IntoIterator<Item = String, IntoIter: ExactSizeIterator>,
    ) -> Self {
        let lines = lines.into_iter();
        let more = lines.len().saturating_sub(limit);
        self.evidence.extend(lines.take(limit));
        if more > 0 {
            self.evidence.push(format!("and {more} more"));
        }
        self
    }

    pub(crate) fn whole_evidence(mut self, lines: Vec<String>) -> Self {
        self.evidence.extend(lines);
        self
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

/// The columns of the marker table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Aspect {
    Present,
    Nop,
    Types,
    Fired,
    Values,
    Paired,
}

impl Aspect {
    pub(crate) const ALL: [(Self, &str); 6] = [
        (Self::Present, "present"),
        (Self::Nop, "nop"),
        (Self::Types, "types"),
        (Self::Fired, "fired"),
        (Self::Values, "values"),
        (Self::Paired, "paired"),
    ];
}

/// Why a check could not be judged. The underlying problem is reported by another check.
#[derive(Clone, Debug)]
pub(crate) enum Blocker {
    /// An earlier failure left nothing to check, as when a marker never fired.
    Failure(String),
    /// The trace cannot be trusted, as when events were lost.
    Doubt(String),
}

impl Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Failure(why) | Self::Doubt(why)) = self;
        f.write_str(why)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub(crate) name: String,
    /// The cells of the report's marker table that show this check's verdict.
    pub(crate) cells: Vec<(MarkerId, Aspect)>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) blocked: Option<Blocker>,
}

impl Check {
    pub(crate) fn new(
        name: impl Into<String>,
        findings: impl IntoIterator<Item = Finding>,
    ) -> Self {
        let findings = findings.into_iter().collect();
        Self { name: name.into(), cells: Vec::new(), findings, blocked: None }
    }

    pub(crate) fn about(self, aspect: Aspect, markers: &[MarkerId]) -> Self {
        Self { cells: markers.iter().map(|&marker| (marker, aspect)).collect(), ..self }
    }

    pub(crate) fn blocked(self, why: Option<Blocker>) -> Self {
        Self { blocked: self.blocked.or(why), ..self }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        let blocked = self.blocked.as_ref().map(|_| Verdict::Inconclusive);
        let found = self.findings.iter().map(|finding| finding.verdict);
        found.chain(blocked).max().unwrap_or(Verdict::Passed)
    }
}
