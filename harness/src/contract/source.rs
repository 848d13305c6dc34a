//! The text of a contract.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use sdt_tracer::internal::During;
use sdt_tracer::{Error, Result};

/// Far above a contract for the largest known program, and quick to refuse.
const MAX_SIZE: u64 = 16 << 20;

/// A contract's text, without a byte-order mark and with plain line ends.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes));
        read.during(|| format!("cannot read {}", path.display())).map_err(|error| {
            error.with_remedy("name a contract; `sdt-check init BINARY` writes one")
        })?;
        let text = decode(bytes).during(|| format!("cannot read {}", path.display()))?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Ok(Self::new(path.to_owned(), text))
    }

    pub(crate) fn new(path: PathBuf, text: String) -> Self {
        let later = text.match_indices('\n').map(|(at, _)| at + 1);
        Self { line_starts: [0].into_iter().chain(later).collect(), path, text }
    }

    /// The line and column of a byte, from 1.
    pub(crate) fn position(&self, offset: usize) -> (usize, usize) {
        let offset = self.text.floor_char_boundary(offset);
        let line = self.line_starts.partition_point(|&start| start <= offset);
        (line, self.text[self.line_starts[line - 1]..offset].chars().count() + 1)
    }

    /// The directory that the contract's relative paths count from.
    pub(crate) fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

fn decode(bytes: Vec<u8>) -> Result<String> {
    if bytes.starts_with(b"\x7fELF") {
        return Err(Error::new("it is an ELF file, not a contract").with_remedy(
            "`sdt-check lint` checks a binary, and `sdt-check init` writes its contract",
        ));
    }
    if bytes.len() as u64 > MAX_SIZE {
        return Err(Error::new(format!("it is larger than the limit of {} MiB", MAX_SIZE >> 20)));
    }
    // Windows PowerShell writes UTF-16 when output is redirected.
    let unit: Option<fn([u8; 2]) -> u16> = match bytes.first_chunk() {
        Some([0xff, 0xfe]) => Some(u16::from_le_bytes),
        Some([0xfe, 0xff]) => Some(u16::from_be_bytes),
        _ => None,
    };
    let text = match (unit, bytes.as_chunks()) {
        (Some(unit), (units, [])) => {
            char::decode_utf16(units.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
        }
        _ => String::from_utf8(bytes).ok(),
    };
    text.ok_or_else(|| Error::new("it is not UTF-8 text").with_remedy("save it as UTF-8"))
}
