//! Why a field that was asked for by name cannot be read.

use std::fmt::Display;

use crate::error::Error;

/// Whether the file disagrees with what was asked, or cannot say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldFault {
    /// The DWARF shows that there is no such struct, field or element.
    Missing,
    /// It is there, with a type that does not fit what was asked.
    Mistyped,
    /// There is no DWARF for it, or it is of a kind that we do not read.
    Unknown,
}

/// An error, and its sort.
#[derive(Clone, Debug)]
pub struct FieldError {
    /// Its sort.
    pub fault: FieldFault,
    /// Its cause and remedy.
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
