//! The command line's inputs to a contract: `-D` variables and `--flavor` names.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use super::span::At;
use super::variables::Variables;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) variables: Variables,
    pub(crate) flavors: BTreeSet<String>,
}

/// The state of one parse: the settings, and which variables and flavours the contract has used.
#[derive(Default)]
pub(crate) struct Scope {
    pub(super) settings: Settings,
    /// The contract's directory, as the user named it.
    pub(super) directory: PathBuf,
    /// Variables with no value, in the parts of the contract that apply to this build.
    pub(super) unset: RefCell<Vec<At<String>>>,
    /// Every build flavour, such as `tls`, that a `when` key has named so far.
    pub(super) flavors: RefCell<BTreeSet<String>>,
    /// For each table that `when` left out: its kind, such as "rule", and the text of its `when`.
    pub(super) left_out: RefCell<Vec<(&'static str, String)>>,
}
