//! The input and output types for choosing where the jump back end patches a file's functions.

use std::ops::Range;

use foldhash::HashMap;

use super::operand::Operand;

/// A function to trace. Its entry is always probed, because each return is matched to an entry.
pub(crate) struct WantedFunction<'a> {
    pub(crate) address: u64,
    pub(crate) wants_return: bool,
    /// The arguments that probes read at the function's entry.
    #[cfg_attr(
        target_arch = "aarch64",
        expect(dead_code, reason = "a lead-in changes no argument")
    )]
    pub(crate) operands: Vec<&'a Operand>,
}

impl WantedFunction<'_> {
    /// A request to trace the entry and the return of the function at `address`, with no arguments.
    pub(crate) fn with_return(address: u64) -> Self {
        Self { address, wants_return: true, operands: Vec::new() }
    }
}

/// The address ranges that patching one site affects, for tests. A range may be empty.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// From the site or its jump, whichever is lower, to the end of the code that the jump covers.
    pub window: Range<u64>,
    /// The padding that holds the relay, which is the long jump that the site's short jump targets.
    pub padding: Range<u64>,
    /// The instructions that are relocated to make room for a relay.
    pub displaced: Range<u64>,
}

/// An instruction that leaves a function. The stack pointer there is as it was at the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Exit {
    /// A return instruction.
    Return(u64),
    /// A tail call, perhaps conditional, to code whose returns we cannot find.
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

/// Results by link-time address. An error says why that address cannot use a jump.
pub(super) type ByAddress<T> = HashMap<u64, Result<T, &'static str>>;

/// The windows (the code that jumps replace) at function entries and returns. No two overlap.
pub(crate) struct FunctionWindows<Window> {
    pub(crate) entries: ByAddress<Window>,
    /// The sorted exits of each function that has a `ret:` probe.
    pub(crate) exits: ByAddress<Vec<Exit>>,
    /// The window of each [`Exit::Return`].
    pub(crate) returns: ByAddress<Window>,
}

impl<Window> FunctionWindows<Window> {
    pub(crate) fn map<T>(
        self,
        at_entry: impl Fn(u64, Window) -> T,
        at_return: impl Fn(u64, Window) -> T,
    ) -> FunctionWindows<T> {
        let convert_all = |all: ByAddress<Window>, convert: &dyn Fn(u64, Window) -> T| {
            all.into_iter().map(|(site, it)| (site, it.map(|it| convert(site, it)))).collect()
        };
        FunctionWindows {
            entries: convert_all(self.entries, &at_entry),
            exits: self.exits,
            returns: convert_all(self.returns, &at_return),
        }
    }
}

impl<Window> Default for FunctionWindows<Window> {
    fn default() -> Self {
        Self { entries: HashMap::default(), exits: HashMap::default(), returns: HashMap::default() }
    }
}
