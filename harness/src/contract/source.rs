//! The text of a contract.

use std::path::{Path, PathBuf};

use sdt_tracer::internal::read_text;
use sdt_tracer::{ElfFile, Error, Result};

/// A contract's size limit. Real contracts are far smaller, so a larger file must be a mistake.
const MAX_MIB: u64 = 16;

/// A contract's text, with any byte-order mark removed and line ends normalized to `\n`.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        match read_text(path, MAX_MIB) {
            Ok(text) => Ok(Self::new(path.to_owned(), text.replace("\r\n", "\n"))),
            Err(_) if path.is_file() && ElfFile::open(path).is_ok() => Err(Error::new(format!(
                "cannot read {}: it is an ELF file, not a contract",
                path.display()
            ))
            .with_remedy(
                "`sdt-check lint` checks a binary, and `sdt-check init` writes its contract",
            )),
            Err(error) if error.remedy().is_none() => {
                Err(error.with_remedy("name a contract; `sdt-check init BINARY` writes one"))
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) fn new(path: PathBuf, text: String) -> Self {
        let later = text.match_indices('\n').map(|(at, _)| at + 1);
        Self { line_starts: [0].into_iter().chain(later).collect(), path, text }
    }

    /// The line and column of a byte offset, both counted from 1.
    pub(crate) fn position(&self, offset: usize) -> (usize, usize) {
        let offset = self.text.floor_char_boundary(offset);
        let line = self.line_starts.partition_point(|&start| start <= offset);
        (line, self.text[self.line_starts[line - 1]..offset].chars().count() + 1)
    }

    pub(crate) fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}
