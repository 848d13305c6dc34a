//! Tracks which files a command uses, reads text files, and replaces files atomically.

mod arguments;
mod replace;
mod resolve;
mod text;
mod uses;

pub use arguments::possible_paths;
pub(crate) use replace::Replacement;
pub use replace::replace_file;
pub(crate) use resolve::resolve;
pub use text::{read_text, without_byte_order_mark};
pub use uses::FileUses;
