//! Places in a contract's text.

use std::ops::Range;

/// A range of bytes in the contract's text.
pub(crate) type Span = Range<usize>;

/// A value, and where the contract gives it.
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
