//! Errors from looking up a struct field by name.

use std::fmt::Display;

use crate::error::Error;

/// Whether the DWARF contradicts the request, or cannot answer it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldFault {
    /// The DWARF shows that there is no such struct, field or element.
    Missing,
    /// The field exists, but its type does not fit the request.
    Mistyped,
    /// The DWARF is missing, ambiguous, or uses a feature that we do not support.
    Unknown,
}

/// An error from looking up a struct field, with its category.
#[derive(Clone, Debug)]
pub struct FieldError {
    /// The category of the failure.
    pub fault: FieldFault,
    /// The cause and the remedy.
    pub error: Error,
}

impl FieldFault {
    pub(in crate::elf) fn because(self, cause: impl Display, remedy: impl Display) -> FieldError {
        FieldError { fault: self, error: Error::new(cause).with_remedy(remedy) }
    }
}

impl From<Error> for FieldError {
    fn from(error: Error) -> Self {
        Self { fault: FieldFault::Unknown, error }
    }
}

pub(super) type Result<T> = std::result::Result<T, FieldError>;

pub(super) const GIVE_AN_OFFSET: &str = "give its type and offset, as in `flags: u32 at item+8`";
