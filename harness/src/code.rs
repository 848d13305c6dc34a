//! The code and verdict of each kind of finding. Scripts and contracts may rely on the codes.

/// How a check came out, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verdict {
    /// The check holds.
    Passed,
    /// The check holds but some tracers will have trouble, or it failed as expected (`xfail`).
    Warning,
    /// The check cannot be judged on this machine or back end.
    Skipped,
    /// The check should have been judged but could not be, for instance because events were lost.
    Inconclusive,
    /// The check does not hold.
    Failed,
}

impl Verdict {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Warning => "warning",
            Self::Skipped => "skipped",
            Self::Inconclusive => "inconclusive",
            Self::Failed => "failed",
        }
    }
}

macro_rules! codes {
    ($($verdict:ident { $($code:ident = $name:literal,)* })*) => {
        /// Each kind of finding. `docs/findings.md` lists them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Code {
            $($($code,)*)*
        }

        impl Code {
            pub(crate) const ALL: &[Self] = &[$($(Self::$code,)*)*];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $($(Self::$code => $name,)*)*
                }
            }

            pub(crate) fn verdict(self) -> Verdict {
                match self {
                    $($(Self::$code)|* => Verdict::$verdict,)*
                }
            }
        }
    };
}

codes! {
    Failed {
        NoMarkers = "no-markers",
        NotNop = "not-nop",
        Misplaced = "not-in-code",
        NoBase = "no-base",
        BadSemaphore = "bad-semaphore",
        SeveralSemaphores = "several-semaphores",
        MixedTypes = "mixed-types",
        Removed = "removed",
        Retyped = "retyped",
        Missing = "missing",
        MissingField = "missing-field",
        Forbidden = "forbidden",
        Unlisted = "unlisted",
        WrongType = "wrong-type",
        WrongSites = "wrong-sites",
        WrongSemaphore = "wrong-semaphore",
        Timeout = "timeout",
        WrongExit = "wrong-exit",
        WrongOutput = "wrong-output",
        DiffersTraced = "differs-traced",
        NeverFired = "never-fired",
        WrongCount = "wrong-count",
        WrongValue = "wrong-value",
        NoSuchHit = "no-such-hit",
        Unreadable = "unreadable",
        WrongOrder = "wrong-order",
        UnpairedStart = "unpaired-start",
        UnpairedEnd = "unpaired-end",
        NotSame = "not-same",
        WrongDuration = "wrong-duration",
        WrongLatency = "wrong-latency",
        NotReached = "not-reached",
        NoWindow = "no-window",
        NotAlone = "not-alone",
        WrongSnapshot = "wrong-snapshot",
        NotVerified = "not-verified",
        UnexpectedPass = "unexpected-pass",
    }
    Inconclusive {
        CannotRun = "cannot-run",
        Incomplete = "incomplete",
        NotReady = "not-ready",
        NotTimed = "not-timed",
        Ambiguous = "ambiguous",
        UnresolvedField = "unresolved-field",
    }
    Skipped {
        NoNamespaces = "no-namespaces",
        NoBackend = "no-backend",
        LeftOut = "left-out",
        UnreadInclude = "unread-include",
        UnknownMachine = "unknown-machine",
        UnresolvedType = "unresolved-type",
        UndecidedIf = "undecided-if",
        SkipExit = "skip-exit",
    }
    Warning {
        PerfOperand = "perf-operand",
        PerfAddress = "perf-address",
        SemaphorePage = "semaphore-page",
        SharedSite = "shared-site",
        UnreadableOperand = "unreadable-operand",
        LiteralSign = "literal-sign",
        KnownFailure = "known-failure",
    }
    Passed {
        Added = "added",
        Accepted = "accepted",
    }
}

impl Code {
    /// The lint findings that a marker's `allow` can accept.
    pub(crate) const ALLOWABLE: [Self; 5] =
        [Self::NotNop, Self::Misplaced, Self::NoBase, Self::BadSemaphore, Self::SeveralSemaphores];

    /// The failures that an `xfail` on a marker can declare as expected.
    pub(crate) const OF_MARKER: [Self; 10] = [
        Self::Missing,
        Self::MissingField,
        Self::Forbidden,
        Self::WrongType,
        Self::WrongSites,
        Self::WrongSemaphore,
        Self::NotNop,
        Self::Misplaced,
        Self::BadSemaphore,
        Self::SeveralSemaphores,
    ];

    /// The failures that an `expect`, `pair` or `order` rule can report.
    pub(crate) const OF_RULE: [Self; 13] = [
        Self::Missing,
        Self::NeverFired,
        Self::WrongCount,
        Self::WrongValue,
        Self::NoSuchHit,
        Self::Unreadable,
        Self::WrongOrder,
        Self::UnpairedStart,
        Self::UnpairedEnd,
        Self::NotSame,
        Self::WrongDuration,
        Self::WrongLatency,
        Self::NotAlone,
    ];

    /// The failures that concern a scenario as a whole, not one of its rules.
    pub(crate) const OF_SCENARIO: [Self; 7] = [
        Self::Timeout,
        Self::WrongExit,
        Self::WrongOutput,
        Self::DiffersTraced,
        Self::NoWindow,
        Self::WrongSnapshot,
        Self::NotVerified,
    ];
}
