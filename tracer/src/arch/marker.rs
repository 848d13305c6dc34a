//! What the jump back end needs to know about a marker's site to place a jump there.

use super::operand::Operand;

#[cfg_attr(
    target_arch = "aarch64",
    expect(dead_code, reason = "the provider matters only where code moves")
)]
pub(crate) struct MarkerSite<'a> {
    pub(crate) address: u64,
    pub(crate) provider: &'a str,
    /// The operands of every marker at this address.
    pub(crate) operands: Vec<&'a Operand>,
}
