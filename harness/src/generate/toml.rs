//! Quotes strings, lists and paths for the TOML of a contract.

use std::fs;
use std::path::{Component, Path};

use sdt_tracer::internal::safe;
use sdt_tracer::{Error, Result};

use crate::code::Code;
use crate::contract::variables::escape;

pub(super) fn string(text: &str) -> String {
    let escaped = text.chars().map(|c| match c.to_string() {
        plain if matches!(c, '"' | '\\') => format!("\\{plain}"),
        plain if safe(&plain) == plain => plain,
        _ => format!("\\u{:04x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

pub(super) fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| string(item.as_ref())).collect();
    format!("[{}]", items.join(", "))
}

/// Converts `path` from being relative to the working directory to being relative to the contract's
/// `directory`. An absolute path is unchanged.
pub(super) fn relative(path: &Path, directory: &Path) -> Result<String> {
    let mut named = path.to_owned();
    if path.is_relative() {
        // Do not resolve the last component, so that a symlink like `libfoo.so` survives upgrades.
        let (parent, name) = path.parent().zip(path.file_name()).unwrap_or((path, "".as_ref()));
        let whole = fs::canonicalize(Path::new(".").join(parent))?.join(name);
        let common =
            whole.components().zip(directory.components()).take_while(|(a, b)| a == b).count();
        let up = directory.components().skip(common).map(|_| Component::ParentDir);
        named = up.chain(whole.components().skip(common)).collect();
    }
    named.into_os_string().into_string().map(|text| escape(&text)).map_err(|_| {
        Error::new(format!("a contract cannot name {}, which is not UTF-8", path.display()))
    })
}

pub(super) fn comment(text: &str) -> String {
    format!("# {}\n", safe(text))
}

pub(super) fn xfail(codes: &[Code], types: Option<&str>, reason: &str) -> String {
    let code = match codes {
        [only] => string(only.name()),
        _ => list(codes.iter().map(|code| code.name())),
    };
    let types = types.map(|types| format!(", types = {}", string(types))).unwrap_or_default();
    format!("xfail = {{ code = {code}{types}, reason = {} }}\n", string(reason))
}
