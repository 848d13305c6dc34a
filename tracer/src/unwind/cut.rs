//! The reasons why unwinding can stop early.

use std::rc::Rc;

pub(super) const MAX_FRAMES: usize = 1024;

/// Why unwinding stopped before the outermost frame.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cut {
    /// No unwind table covers the code. The string gives the file's name and the reason.
    NoTable(Rc<str>),
    UnknownCode,
    Unreadable,
    CopyTooShort,
    /// perf's copy of the stack stopped at a non-resident page, which the kernel won't fault in.
    AbsentPage,
    ReturnProbe,
    TooDeep,
    FramePointers,
}

impl Cut {
    pub(super) fn explain(&self) -> String {
        match self {
            Self::NoTable(why) => why.to_string(),
            Self::UnknownCode => "at a return address in no known code".to_owned(),
            Self::Unreadable => "at a frame that cannot be read".to_owned(),
            Self::CopyTooShort => {
                "where perf's copy of the stack does; raise --stack-size, or use --backend ptrace"
                    .to_owned()
            }
            Self::AbsentPage => {
                "at a page that perf cannot copy, because it was never touched or is \
                 swapped out; use --backend ptrace"
                    .to_owned()
            }
            Self::ReturnProbe => {
                "at a function whose return is probed under perf; probe its entry \
                 with fn: too, or use --backend ptrace"
                    .to_owned()
            }
            Self::TooDeep => format!("at the limit of {MAX_FRAMES} frames"),
            Self::FramePointers => "or skip callers, in code without frame pointers".to_owned(),
        }
    }
}
