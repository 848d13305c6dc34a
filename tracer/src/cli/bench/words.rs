//! Splits a command into words. The command runs without a shell, so we reject shell syntax.
//! Otherwise `rm -rf a && cp b a` would pass every word to `rm`, and remove `b` too.

use crate::error::{Error, Result};

pub(super) fn split(text: &str) -> Result<Vec<String>> {
    let Some(words) = shlex::split(text) else {
        return Err(Error::new("it ends inside quotes, or after a backslash"));
    };
    if words.is_empty() {
        return Err(Error::new("it names no program"));
    }
    if let Some(special) = shell_syntax(text.trim()) {
        return Err(Error::new(format!("{special:?} needs a shell, and none runs the command"))
            .with_remedy("use sh -c '…', or put it in single quotes to pass it on as it is"));
    }
    Ok(words)
}

/// The first character with a special meaning to a shell, apart from whitespace and quoting.
fn shell_syntax(text: &str) -> Option<char> {
    let mut quote = None;
    let mut starts_word = true;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = characters.next(),
            // A shell expands these inside double quotes too.
            (_, '$' | '`') => return Some(character),
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(character),
            (None, '~' | '#') if starts_word => return Some(character),
            (None, _) if "|&;<>()*?[\n".contains(character) => return Some(character),
            (None, _) => {}
        }
        starts_word = matches!(character, ' ' | '\t');
    }
    None
}
