//! The user's files: which ones a command uses, and replacing one with nothing lost.

mod replace;
mod resolve;
mod uses;

pub(crate) use replace::Replacement;
pub use replace::replace_file;
pub(crate) use resolve::resolve;
pub use uses::FileUses;
