//! What the choice of a jump needs to know of a marker's site.

use super::operand::Operand;

#[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "every nop has room for a branch"))]
pub(crate) struct MarkerSite<'a> {
    /// As linked.
    pub(crate) address: u64,
    pub(crate) provider: &'a str,
    /// Those of every marker at this address.
    pub(crate) operands: Vec<&'a Operand>,
}
