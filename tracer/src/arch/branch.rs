//! Direct branches, on either processor.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Branch {
    Call,
    Jump,
    Conditional,
}

/// A decoded branch whose target is part of the instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DirectBranch {
    pub(crate) kind: Branch,
    /// The address of the instruction after the branch.
    pub(crate) next: u64,
    pub(crate) target: u64,
}
