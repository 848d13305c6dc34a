//! What the jump back end asks about the functions of a file, and what it is told.

use foldhash::HashMap;

use super::operand::Operand;

/// A function whose calls are to be recorded. A return is matched to its entry, so the entry is
/// always wanted.
pub(crate) struct WantedFunction<'a> {
    /// The link-time address of its first instruction.
    pub(crate) address: u64,
    pub(crate) wants_return: bool,
    /// What its probes read at the entry.
    pub(crate) operands: Vec<&'a Operand>,
}

/// An instruction at which a call can end. The stack pointer there is as it was at the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Exit {
    /// A return instruction.
    Return(u64),
    /// A jump, perhaps conditional, to code whose exits cannot be listed.
    Escape(u64),
}

impl Exit {
    /// The link-time address of the instruction.
    pub fn address(self) -> u64 {
        match self {
            Self::Return(address) | Self::Escape(address) => address,
        }
    }
}

/// Results by link-time address. An error says why the slower way must be taken there.
pub(super) type ByAddress<T> = HashMap<u64, Result<T, &'static str>>;

/// The windows of some functions of a file. No two of them overlap.
pub(crate) struct FunctionWindows<Window> {
    pub(crate) entries: ByAddress<Window>,
    /// The sorted exits of each function whose return is wanted.
    pub(crate) exits: ByAddress<Vec<Exit>>,
    /// The window of each [`Exit::Return`].
    pub(crate) returns: ByAddress<Window>,
}

impl<Window> Default for FunctionWindows<Window> {
    fn default() -> Self {
        Self { entries: HashMap::default(), exits: HashMap::default(), returns: HashMap::default() }
    }
}
