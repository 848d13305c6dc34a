//! Guesses the new name of a marker that seems to have been renamed.

use sdt_tracer::internal::nearest;

/// The limit on name comparisons. Without it, thousands of renamed markers would take minutes.
const MAX_COMPARISONS: usize = 20_000;

pub(crate) struct Renames<'a> {
    candidates: &'a [&'a str],
    compared: usize,
}

impl<'a> Renames<'a> {
    pub(crate) fn new(candidates: &'a [&'a str]) -> Self {
        Self { candidates, compared: 0 }
    }

    pub(crate) fn nearest(&mut self, gone: &str) -> Option<&'a str> {
        if self.compared >= MAX_COMPARISONS {
            return None;
        }
        self.compared += self.candidates.len();
        nearest(gone, self.candidates.iter().copied())
    }
}
