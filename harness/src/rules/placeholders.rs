//! Replaces the paths in a snapshot with variables, so that it matches in any checkout.

use std::fs;
use std::path::{self, Path};

use sdt_tracer::internal::quoted;

use crate::contract::variables::{BINARY, CONTRACT_DIR, Variables};

/// Each path as it appears in a snapshot, with the variable that replaces it, longest path first.
pub(crate) struct Placeholders(Vec<(String, String)>);

impl Placeholders {
    /// Makes placeholders for `SDT_BINARY`, `SDT_CONTRACT_DIR` and each `-D` that names a
    /// directory. The scenario's `directory` becomes `${PWD}`.
    pub(crate) fn new(variables: &Variables, directory: &Path) -> Self {
        let mut paths = vec![("PWD", directory)];
        for (name, value) in variables.iter() {
            match name {
                // Put these first, so that they win if another variable has the same path.
                BINARY | CONTRACT_DIR => paths.insert(0, (name, Path::new(value))),
                _ if Path::new(value).is_dir() => paths.push((name, Path::new(value))),
                _ => {}
            }
        }
        let mut spellings = Vec::new();
        for (name, path) in paths {
            for whole in [path::absolute(path), fs::canonicalize(path)].into_iter().flatten() {
                let text = quoted(whole.as_os_str().as_encoded_bytes());
                let text = text[1..text.len() - 1].trim_end_matches('/');
                if !text.is_empty() {
                    spellings.push((text.to_owned(), format!("${{{name}}}")));
                }
            }
        }
        spellings.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
        Self(spellings)
    }

    /// Replaces paths by their variables. `/src` is not replaced inside `/srcs` or `/usr/src`.
    pub(super) fn apply(&self, text: &str) -> String {
        let is_of_name = |c: char| c.is_alphanumeric() || "_-.}".contains(c);
        let mut text = text.to_owned();
        for (path, variable) in &self.0 {
            let mut replaced = String::new();
            let mut done: usize = 0;
            for (start, _) in text.match_indices(path) {
                let end = start + path.len();
                if !text[..start].ends_with(is_of_name) && !text[end..].starts_with(is_of_name) {
                    replaced.extend([&text[done..start], variable]);
                    done = end;
                }
            }
            text = replaced + &text[done..];
        }
        text
    }
}
