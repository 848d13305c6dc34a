//! Reads DTrace provider files, such as `probes.d`, as `dtrace -h` takes them.
//!
//! `include` loads the files, `lexer` makes tokens, `preprocess` applies `#define` and `#if`, and
//! `parse` finds the probes and the typedefs. We do not use the `dtrace-parser` crate, because it
//! cannot parse `int`, `const` or argument names.

mod condition;
mod declaration;
mod include;
mod lexer;
mod parse;
mod preprocess;
mod probe;

use std::path::{Path, PathBuf};

use sdt_tracer::{Error, Result};

use include::SourceFile;
pub(crate) use probe::{CType, Probe};

#[derive(Debug)]
pub(crate) struct Provider {
    pub(crate) probes: Vec<Probe>,
    pub(crate) paths: Vec<PathBuf>,
    /// Included files that were not found and may declare probes, with where each was included.
    pub(crate) not_found: Vec<String>,
    /// The names of the `-D` macros that the files use.
    pub(crate) used_macros: Vec<String>,
}

pub(crate) fn read(path: &Path, defines: &[(String, String)]) -> Result<Provider> {
    parse_files(&include::load(path)?, defines)
}

/// As [`read`], for the content of a file called `name`. `#include` lines are ignored.
pub(crate) fn parse_bytes(
    name: &str,
    bytes: &[u8],
    defines: &[(String, String)],
) -> Result<Vec<Probe>> {
    Ok(parse_files(&[SourceFile::new(Path::new(name), bytes)?], defines)?.probes)
}

fn parse_files(files: &[SourceFile], defines: &[(String, String)]) -> Result<Provider> {
    let expansion = preprocess::expand(files, defines)?;
    let probes = parse::probes(&expansion.tokens)?;
    if probes.is_empty() {
        return Err(Error::new(format!("{} declares no probe", files[0].name))
            .with_remedy("a provider file holds `provider app { probe start(int id); };`"));
    }
    Ok(Provider {
        probes,
        paths: files.iter().map(|file| file.path.clone()).collect(),
        not_found: expansion.not_found,
        used_macros: expansion.used_macros,
    })
}

#[cfg(test)]
mod tests;
