//! Types that describe direct branches, for both x86-64 and aarch64.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Branch {
    Call,
    Jump,
    Conditional,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DirectBranch {
    pub(crate) kind: Branch,
    /// The address of the instruction after the branch.
    pub(crate) next: u64,
    pub(crate) target: u64,
}
