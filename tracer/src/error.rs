//! The crate's error type, which holds a cause and a suggested remedy.

use std::fmt::{self, Display};
use std::io;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The categories of error that a caller may want to handle differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A general failure, which fits none of the other kinds.
    Failed,
    /// This machine or user lacks something, such as perf or privileges.
    Unavailable,
    /// The reader of our output closed the pipe (EPIPE).
    ClosedPipe,
    /// In a live test: hits may be missing, or a value could not be read.
    Incomplete,
    /// In a live test, the event that was waited for did not happen.
    TimedOut,
}

/// An error, with its cause and an optional remedy. `Display` escapes both for a terminal.
#[derive(Clone, Debug)]
pub struct Error(Box<Parts>);

#[derive(Clone, Debug)]
struct Parts {
    kind: ErrorKind,
    cause: String,
    remedy: Option<String>,
}

impl Error {
    /// An error of kind [`ErrorKind::Failed`].
    pub fn new(cause: impl Display) -> Self {
        Self::of_kind(ErrorKind::Failed, cause)
    }

    /// An error of kind [`ErrorKind::Unavailable`].
    pub fn unavailable(cause: impl Display) -> Self {
        Self::of_kind(ErrorKind::Unavailable, cause)
    }

    pub(crate) fn of_kind(kind: ErrorKind, cause: impl Display) -> Self {
        Self(Box::new(Parts { kind, cause: cause.to_string(), remedy: None }))
    }

    /// Adds advice on how the user can fix the error.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl Display) -> Self {
        self.0.remedy = Some(remedy.to_string());
        self
    }

    /// Prefixes the cause with `what`, the operation that failed.
    #[must_use]
    pub fn during(mut self, what: impl Display) -> Self {
        self.0.cause = format!("{what}: {}", self.0.cause);
        self
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message that says what failed. Control characters in it are not escaped.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// Advice on how to fix the error, if there is any. The text is not escaped.
    pub fn remedy(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", crate::text::safe(self.cause()))?;
        match self.remedy() {
            Some(remedy) => write!(f, "\n  help: {}", crate::text::safe(remedy)),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::of_kind(ErrorKind::ClosedPipe, error),
            _ => Self::new(error),
        }
    }
}

impl From<nix::Error> for Error {
    fn from(error: nix::Error) -> Self {
        io::Error::from(error).into()
    }
}

/// Names the step that a low-level error came from.
pub trait During<T> {
    /// Prefixes an error's cause with `what()`, which describes the step that failed.
    fn during<D: Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> During<T> for Result<T, E> {
    fn during<D: Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| error.into().during(what()))
    }
}
