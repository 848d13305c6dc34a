//! Reads text files. They must be UTF-8, and may start with a byte-order mark.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{During, Error, Result};

/// Reads the file at `path`, without its byte-order mark. Every error names the file.
///
/// Fails after `max_mib` MiB, so that an endless input such as `/dev/zero` cannot exhaust memory.
pub fn read_text(path: &Path, max_mib: u64) -> Result<String> {
    let read = || {
        let limit = max_mib << 20;
        let mut bytes = Vec::new();
        File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit {
            return Err(Error::new(format!("it is larger than the limit of {max_mib} MiB")));
        }
        match str::from_utf8(without_byte_order_mark(&bytes)) {
            Ok(text) => Ok(text.to_owned()),
            Err(_) => Err(Error::new("it is not UTF-8 text").with_remedy("save it as UTF-8")),
        }
    };
    read().during(|| format!("cannot read {}", path.display()))
}

/// Strips a leading UTF-8 byte-order mark, for input that is not read with `read_text`.
pub fn without_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_text(file.path(), 1)
    }

    #[test]
    fn only_the_first_byte_order_mark_is_dropped() {
        assert_eq!(read("\u{feff}\u{feff}é\r\n".as_bytes()).unwrap(), "\u{feff}é\r\n");
    }

    #[test]
    fn other_encodings_are_refused() {
        for bytes in [&b"\xff\xfea\0"[..], b"caf\xe9"] {
            assert!(read(bytes).unwrap_err().cause().ends_with(": it is not UTF-8 text"));
        }
    }

    #[test]
    fn a_file_may_reach_the_limit_but_not_pass_it() {
        assert_eq!(read(&vec![b'a'; 1 << 20]).unwrap().len(), 1 << 20);
        let error = read_text(Path::new("/dev/zero"), 1).unwrap_err();
        assert_eq!(error.cause(), "cannot read /dev/zero: it is larger than the limit of 1 MiB");
    }
}
