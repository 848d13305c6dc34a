//! Expands `${name}` in a contract. `$${name}` is the escape for a literal `${name}`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};

use sdt_tracer::{Error, Result};

pub(crate) const BINARY: &str = "SDT_BINARY";
pub(crate) const CONTRACT_DIR: &str = "SDT_CONTRACT_DIR";

/// The values from `-D`, plus `SDT_BINARY` and `SDT_CONTRACT_DIR`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Variables(BTreeMap<String, OsString>);

pub(super) struct Expansion<'a> {
    pub(super) text: OsString,
    /// The names that have no value. They are left in `text` as written, for a shell to expand.
    pub(super) undefined: Vec<&'a str>,
}

pub(crate) fn assignment(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    parts.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE".into())
}

pub(crate) fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

pub(super) fn names_in(text: &str) -> Vec<&str> {
    Variables::default().substitute(text, false, OsStr::to_owned).undefined
}

/// Escapes `text` for a contract, so that no `${` in it is expanded as a variable.
pub(crate) fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

impl Variables {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_os_str()))
    }

    pub(crate) fn set(&mut self, name: impl Into<String>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub(super) fn as_macros(&self) -> Vec<(String, String)> {
        let text =
            |(name, value): (&String, &OsString)| (name.clone(), value.display().to_string());
        self.0.iter().map(text).collect()
    }

    /// Expands the variables in one word of a command. A variable with no value stays as written.
    pub(crate) fn expand(&self, text: &str) -> OsString {
        self.substitute(text, false, OsStr::to_owned).text
    }

    /// Like [`Self::expand`], but if `text` is just one variable that names a file, the result is
    /// an absolute path.
    pub(crate) fn expand_program(&self, text: &str) -> OsString {
        self.substitute(text, true, OsStr::to_owned).text
    }

    pub(crate) fn path(&self, text: &str) -> Result<PathBuf> {
        let Expansion { text: path, undefined } = self.substitute(text, true, OsStr::to_owned);
        match undefined.first() {
            None => Ok(path.into()),
            Some(name) => Err(Error::new(format!("${{{name}}} in `{text}` has no value"))
                .with_remedy(format!("pass -D {name}=VALUE"))),
        }
    }

    /// Replaces each `${name}` in `whole` by its value, passed through `quote`.
    pub(super) fn substitute<'a>(
        &self,
        whole: &'a str,
        is_path: bool,
        quote: impl Fn(&OsStr) -> OsString,
    ) -> Expansion<'a> {
        let mut out = Expansion { text: OsString::new(), undefined: Vec::new() };
        let mut parts = whole.split("${").peekable();
        // If a part ends in `$`, the next `${` was written as `$${`, and so is escaped.
        let mut next_part = || {
            let part = parts.next()?;
            match part.strip_suffix('$') {
                Some(rest) if parts.peek().is_some() => Some((rest, true)),
                _ => Some((part, false)),
            }
        };
        let (first, mut is_next_escaped) = next_part().unwrap_or_default();
        out.text.push(first);
        while let Some((part, escapes_next)) = next_part() {
            if std::mem::replace(&mut is_next_escaped, escapes_next) {
                out.text.extend(["${", part].map(OsStr::new));
                continue;
            }
            let named = part.split_once('}');
            let Some((value, rest)) =
                named.and_then(|(name, rest)| Some((self.0.get(name)?, rest)))
            else {
                out.undefined.extend(named.map(|(name, _)| name));
                out.text.extend(["${", part].map(OsStr::new));
                continue;
            };
            // If the value is used as a path, make it absolute. In `-D build=out`, `out` is
            // relative to the user's directory, not to the contract's or the scenario's.
            let starts_word =
                out.text.as_encoded_bytes().last().is_none_or(|it| b" =:'\"".contains(it));
            let is_file =
                rest.starts_with('/') || (is_path && out.text.is_empty() && rest.is_empty());
            if starts_word
                && is_file
                && Path::new(value).exists()
                && let Ok(whole) = path::absolute(value)
            {
                out.text.push(quote(whole.as_os_str()));
            } else {
                out.text.push(quote(value));
            }
            out.text.push(rest);
        }
        out
    }
}
