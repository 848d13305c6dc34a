//! Splits a provider file into C tokens.

use std::fmt::Display;

use sdt_tracer::{Error, Result};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    pub(super) file: &'a str,
    pub(super) line: usize,
    /// Whether the token is the first on its line, after lines that end in `\` are joined.
    pub(super) starts_line: bool,
    /// Whether the token directly follows the previous one, with no space or comment between.
    pub(super) is_adjacent: bool,
    pub(super) comment: Option<&'a str>,
}

impl Token<'_> {
    pub(super) fn is_word(&self) -> bool {
        self.text.starts_with(|c: char| is_word_char(c) && !c.is_ascii_digit())
    }

    pub(super) fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    pub(super) fn error(&self, message: impl Display) -> Error {
        Error::new(message).during(self.place())
    }
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$'
}

fn comment_length(rest: &str, here: &Token<'_>) -> Result<Option<usize>> {
    if rest.starts_with("//") {
        return Ok(Some(rest.find('\n').unwrap_or(rest.len())));
    }
    let Some(body) = rest.strip_prefix("/*") else { return Ok(None) };
    let unclosed = || here.error("this comment has no end");
    body.find("*/").map(|end| Some(end + 4)).ok_or_else(unclosed)
}

fn token_length(rest: &str, first: char) -> usize {
    if is_word_char(first) {
        return rest.find(|c| !is_word_char(c)).unwrap_or(rest.len());
    }
    if ["&&", "||", "==", "!=", "<=", ">="].iter().any(|operator| rest.starts_with(operator)) {
        return 2;
    }
    if first == '"'
        && let Some((inside, _)) = rest[1..].split_once('"')
        && !inside.contains('\n')
    {
        return inside.len() + 2;
    }
    first.len_utf8()
}

pub(super) fn tokens<'a>(file: &'a str, text: &'a str) -> Result<Vec<Token<'a>>> {
    let mut tokens = Vec::new();
    let mut next = Token { file, line: 1, starts_line: true, ..Token::default() };
    let mut comment_start: usize = 0;
    let mut is_line_blank = true;
    let mut at: usize = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let mut length = first.len_utf8();
        let mut is_token = false;
        if rest.starts_with("\\\n") {
            length = 2;
        } else if first == '\n' {
            if is_line_blank {
                next.comment = None;
            }
            next.starts_line = true;
            is_line_blank = true;
        } else if let Some(comment) = comment_length(rest, &next)? {
            length = comment;
            is_line_blank = false;
            if next.comment.is_none() {
                comment_start = at;
            }
            // Ignore a comment that follows code on its line: it does not describe the next token.
            next.comment = next.starts_line.then(|| &text[comment_start..at + length]);
        } else if !first.is_whitespace() {
            length = token_length(rest, first);
            is_token = true;
            is_line_blank = false;
            tokens.push(Token { text: &rest[..length], ..next });
            next = Token { file, line: next.line, ..Token::default() };
        }
        next.is_adjacent = is_token;
        next.line += rest[..length].matches('\n').count();
        at += length;
    }
    Ok(tokens)
}

pub(super) fn lines<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    tokens.chunk_by(|_, next| !next.starts_line)
}
