//! The hits that come from a program built with `-finstrument-functions`.

use super::{Field, Kind, Type};

/// The kinds of hit that the hooks report. In verbose mode, `Entry`, `Exit` and `Stray` all have
/// the fields `function` and `site`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hook {
    /// `function` was entered. `site` is its return address.
    Entry,
    /// The innermost open call returned.
    Exit,
    /// A function returned, but no call of it is known to be open.
    Stray,
    /// The innermost `frames` calls ended with no exit hook, as after `longjmp`. The outermost
    /// `inlined` of them had no stack frame of their own, so they may have ended much earlier.
    Unwind,
    /// A call of `function` is open at `depth`, but it began before a loss of events or a fork.
    Frame,
    /// The next loss event affects only this thread.
    Gap,
}

impl Hook {
    pub(crate) const ALL: [Self; 6] =
        [Self::Entry, Self::Exit, Self::Stray, Self::Unwind, Self::Frame, Self::Gap];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Entry => "instrument:entry",
            Self::Exit => "instrument:exit",
            Self::Stray => "instrument:stray",
            Self::Unwind => "instrument:unwind",
            Self::Frame => "instrument:frame",
            Self::Gap => "instrument:gap",
        }
    }

    pub(crate) fn of(kind: &Kind) -> Option<Self> {
        Self::ALL.into_iter().find(|hook| hook.name() == kind.name)
    }

    pub(crate) fn kind(self, verbose: bool) -> Kind {
        let address = |name: &str| Field::new(name, Type::Pointer);
        let count = |name: &str| Field::new(name, Type::Unsigned(4));
        let fields = match self {
            Self::Entry | Self::Exit | Self::Stray if verbose => {
                vec![address("function"), address("site")]
            }
            Self::Entry => vec![address("function")],
            Self::Exit | Self::Stray | Self::Gap => Vec::new(),
            Self::Unwind => vec![count("frames"), count("inlined")],
            Self::Frame => vec![address("function"), count("depth")],
        };
        Kind::new(self.name(), fields)
    }
}
