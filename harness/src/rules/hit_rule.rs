//! What the rules about a scenario's hits have in common.

use std::fmt::Debug;

use crate::contract::{At, Condition, Markers, Parsed, Shared, Table};
use crate::facts::Facts;
use crate::marker_id::MarkerId;
use crate::report::Check;

/// A rule such as `expect`. By implementing this, it also takes `alone`, `xfail` and `when`.
pub(crate) trait HitRule: Debug + Sync {
    /// The keys of its table.
    fn keys() -> Vec<&'static str>
    where
        Self: Sized;

    fn parse(table: &Table<'_>, rules: &Markers) -> Parsed<Self>
    where
        Self: Sized;

    /// The markers whose hits it looks at.
    fn markers(&self) -> At<Vec<MarkerId>>;

    /// Each condition on a value, with the marker that it is about.
    fn conditions(&self) -> Vec<(MarkerId, &Condition)>;

    /// Each name that it looks up in several markers, as for a key.
    fn shared(&self) -> Vec<&Shared>;

    /// Gives at least one check.
    fn check(&self, facts: &Facts<'_>) -> Vec<Check>;
}
