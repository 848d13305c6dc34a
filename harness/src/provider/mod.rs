//! Reads DTrace provider files, such as `probes.d`, as `dtrace -h` takes them.
//!
//! `lexer` makes tokens, `preprocess` applies `#define` and `#if`, and `parse` finds the probes and
//! the typedefs. `dtrace-parser` would not do: it knows no `int`, `const` or argument name.

mod condition;
mod declaration;
mod lexer;
mod parse;
mod preprocess;
mod probe;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sdt_tracer::internal::During;
use sdt_tracer::{Error, Result};

pub(crate) use probe::{CType, Probe};

const MAX_SIZE: u64 = 4 << 20;

/// The probes that the file declares. `defines` are macros, as from the compiler's `-D`.
pub(crate) fn read(path: &Path, defines: &[(String, String)]) -> Result<Vec<Probe>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes))
        .during(|| format!("cannot read {}", path.display()))?;
    parse_bytes(&path.display().to_string(), &bytes, defines)
}

/// As [`read`], for the content of the file called `name`.
pub(crate) fn parse_bytes(
    name: &str,
    bytes: &[u8],
    defines: &[(String, String)],
) -> Result<Vec<Probe>> {
    if bytes.len() as u64 > MAX_SIZE {
        let limit = MAX_SIZE >> 20;
        return Err(Error::new(format!("{name} is larger than the limit of {limit} MiB")));
    }
    if bytes.contains(&0) {
        return Err(Error::new(format!("{name} is binary, or UTF-16"))
            .with_remedy("name the .d file that `dtrace -h` reads, saved as UTF-8"));
    }
    // Only comments can hold other encodings, and `dtrace` takes those too.
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let probes = lexer::tokens(text.trim_start_matches('\u{feff}'))
        .and_then(|tokens| preprocess::expand(&tokens, defines))
        .and_then(|tokens| parse::probes(&tokens, name))
        .map_err(|fault| Error::new(format!("{name}:{}: {}", fault.line, fault.message)))?;
    if probes.is_empty() {
        return Err(Error::new(format!("{name} declares no probe"))
            .with_remedy("a provider file holds `provider app { probe start(int id); };`"));
    }
    Ok(probes)
}

#[cfg(test)]
mod tests;
