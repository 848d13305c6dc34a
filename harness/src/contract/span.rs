//! Positions in a contract's source text, for error messages to point at.

use std::ops::Range;

/// A range of bytes in the contract's text.
pub(crate) type Span = Range<usize>;

/// A value and its position in the contract's text.
#[derive(Clone, Debug, Default)]
pub(crate) struct At<T> {
    pub(crate) value: T,
    pub(crate) span: Span,
}

impl<T> At<T> {
    pub(crate) fn map<U>(&self, make: impl FnOnce(&T) -> U) -> At<U> {
        At { value: make(&self.value), span: self.span.clone() }
    }
}
