//! What the command line adds to a contract: variables and flavours.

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
    /// Variables that are needed in this flavour but have no value.
    pub(super) unset: RefCell<Vec<At<String>>>,
    /// Every flavour that a `when` names.
    pub(super) flavors: RefCell<BTreeSet<String>>,
    /// For each table that `when` left out: its kind, such as "rule", and the text of its `when`.
    pub(super) left_out: RefCell<Vec<(&'static str, String)>>,
}
