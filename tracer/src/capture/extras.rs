//! What a run captures besides hits, and how it walks stacks.

#[derive(Clone, Copy, Debug, Default)]
#[allow(dead_code)]
pub(crate) struct Extras {
    /// Context switches, where the back end can see them.
    pub(crate) switches: bool,
    /// Signals that are delivered, and deaths by signal.
    pub(crate) signals: bool,
}
