//! The part of the C preprocessor that provider files use.
//!
//! We have neither the build's `-D` flags nor its headers. So a macro that the file does not define
//! is unknown, not 0 as in C. Tokens under an `#if` that needs such a macro are marked.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use sdt_tracer::Result;
use sdt_tracer::internal::nearest;

use super::condition::evaluate;
use super::include::{Include, SourceFile};
use super::lexer::{self, Token};

const DIRECTIVES: [&str; 12] = [
    "if", "ifdef", "ifndef", "elif", "else", "endif", "define", "undef", "include", "pragma",
    "line", "ident",
];
const MAX_NESTING: usize = 32;
/// The limit on tokens processed. Without one, nested macros could expand exponentially.
const MAX_TOKENS: usize = 4_000_000;

#[derive(Clone, Debug)]
pub(super) struct Expanded<'a> {
    pub(super) token: Token<'a>,
    /// The innermost enclosing `#if` that could not be evaluated, if any.
    pub(super) condition: Option<Rc<str>>,
    pub(super) is_unknown_macro: bool,
}

#[derive(Clone)]
enum Macro<'a> {
    Defined(Rc<[Token<'a>]>),
    /// A default value, defined under `#ifndef X`. We expand it, but the build may override it.
    Default(Rc<[Token<'a>]>),
    Undefined,
    /// A macro that has parameters, or was set under an `#if` that we could not evaluate.
    Unknown,
}

/// An open `#if`. `is_taken` and `was_any_taken` are `None` if they depend on an unknown macro.
struct Branch<'a> {
    start: Token<'a>,
    text: Rc<str>,
    is_taken: Option<bool>,
    was_any_taken: Option<bool>,
    /// Whether this is an `#ifndef X` that goes on to `#define X` with a default value.
    is_default: bool,
}

#[derive(Default)]
pub(super) struct Expansion<'a> {
    pub(super) tokens: Vec<Expanded<'a>>,
    /// The included files that were not found, each with the place of its `#include`.
    pub(super) not_found: Vec<String>,
    pub(super) used_macros: Vec<String>,
}

#[derive(Default)]
struct Preprocessor<'a> {
    files: &'a [SourceFile],
    /// The files being read, outermost first.
    open_files: Vec<usize>,
    macros: HashMap<&'a str, Macro<'a>>,
    branches: Vec<Branch<'a>>,
    visited: usize,
    out: Expansion<'a>,
}

/// Preprocesses the first of `files`. The others are the files that it includes.
pub(super) fn expand<'a>(
    files: &'a [SourceFile],
    defines: &'a [(String, String)],
) -> Result<Expansion<'a>> {
    let mut tokens = Vec::new();
    for file in files {
        tokens.push(if file.matters { lexer::tokens(&file.name, &file.text)? } else { Vec::new() });
    }
    let mut state = Preprocessor { files, ..Preprocessor::default() };
    let body = |text: &'a str| Macro::Defined([Token { text, ..Token::default() }].into());
    let other_systems = ["__APPLE__", "__FreeBSD__", "__NetBSD__", "__sun", "_WIN32"];
    state.macros.extend(other_systems.map(|name| (name, Macro::Undefined)));
    state.macros.insert("__linux__", body("1"));
    // Our `-D` also sets contract variables, which as macros could replace a probe argument of the
    // same name. So only upper-case names with numeric values become macros.
    let numbers = defines
        .iter()
        .filter(|(name, value)| value.parse::<u64>().is_ok() && !name.contains(char::is_lowercase));
    let words: HashSet<&str> = tokens.iter().flatten().map(|token| token.text).collect();

    for (name, value) in numbers.filter(|(name, _)| words.contains(name.as_str())) {
        state.macros.insert(name, body(value));
        state.out.used_macros.push(name.clone());
    }
    state.file(0, &tokens)?;
    match state.branches.last() {
        Some(open) => Err(open.start.error("this #if has no #endif")),
        None => Ok(state.out),
    }
}

fn texts<'a>(tokens: &[Token<'a>]) -> Vec<&'a str> {
    tokens.iter().map(|token| token.text).collect()
}

impl<'a> Preprocessor<'a> {
    /// Preprocesses file number `position`. `tokens` holds the token list of each file.
    fn file(&mut self, position: usize, tokens: &[Vec<Token<'a>>]) -> Result<()> {
        self.open_files.push(position);
        let mut lines = lexer::lines(&tokens[position]).peekable();
        while let Some(line) = lines.next() {
            let first = line[0];
            if first.text == "#" {
                self.directive(line, lines.peek().copied().unwrap_or_default())?;
            }
            if self.is_skipping() {
                continue;
            }
            match self.files[position].includes.get(&first.line) {
                _ if first.text != "#" => self.expand_all(line)?,
                Some(Include::NotFound(name)) => {
                    self.out.not_found.push(format!("{name}, from {}", first.place()));
                }
                // Skip a recursive include, which an include guard would leave empty anyway.
                Some(&Include::Found(inner)) if !self.open_files.contains(&inner) => {
                    if self.open_files.len() == MAX_NESTING {
                        return Err(first.error(format!(
                            "#include is nested deeper than the limit of {MAX_NESTING}"
                        )));
                    }
                    self.spend(tokens[inner].len(), &first)?;
                    self.file(inner, tokens)?;
                }
                _ => {}
            }
        }
        self.open_files.pop();
        Ok(())
    }

    fn spend(&mut self, tokens: usize, at: &Token<'a>) -> Result<()> {
        self.visited += tokens;
        if self.visited > MAX_TOKENS {
            return Err(at.error(format!("it expands past the limit of {MAX_TOKENS} tokens")));
        }
        Ok(())
    }

    fn is_skipping(&self) -> bool {
        self.branches.iter().any(|branch| branch.is_taken == Some(false))
    }

    fn condition(&self) -> Option<Rc<str>> {
        let undecided = self.branches.iter().rfind(|branch| branch.is_taken.is_none());
        undecided.map(|branch| Rc::clone(&branch.text))
    }

    fn directive(&mut self, line: &[Token<'a>], next_line: &[Token<'a>]) -> Result<()> {
        let [start, keyword, rest @ ..] = line else { return Ok(()) };
        let name = rest.first().map_or("", |name| name.text);
        match keyword.text {
            "if" | "ifdef" | "ifndef" => {
                if self.branches.len() == MAX_NESTING {
                    let message = format!("#if is nested deeper than the limit of {MAX_NESTING}");
                    return Err(start.error(message));
                }
                // `#ifndef X` followed by `#define X` is an include guard, or gives X a default.
                let is_guard = texts(next_line).starts_with(&["#", "define", name]);
                let is_default = is_guard && next_line.len() > 3 && self.is_defined(name).is_none();
                let is_taken = match (keyword.text, self.is_defined(name)) {
                    ("if", _) => self.holds(rest)?,
                    ("ifdef", is_defined) => is_defined,
                    (_, is_defined) => is_defined.map(|it| !it).or(is_guard.then_some(true)),
                };
                let text = format!("#{}", texts(&line[1..]).join(" ")).into();
                self.branches.push(Branch {
                    start: *start,
                    text,
                    is_taken,
                    was_any_taken: is_taken,
                    is_default,
                });
            }
            "elif" | "else" => {
                let holds = if keyword.text == "else" { Some(true) } else { self.holds(rest)? };
                let branch = self.branches.last_mut();
                let branch = branch.ok_or_else(|| start.error("no #if comes before this"))?;
                branch.is_taken = match (branch.was_any_taken, holds) {
                    (Some(true), _) | (_, Some(false)) => Some(false),
                    (Some(false), holds) => holds,
                    (None, _) => None,
                };
                if holds != Some(false) && branch.was_any_taken != Some(true) {
                    branch.was_any_taken = holds;
                }
            }
            "endif" => {
                self.branches.pop().ok_or_else(|| start.error("no #if comes before this"))?;
            }
            "define" | "undef" if !self.is_skipping() => {
                let body = rest.get(1..).unwrap_or_default();
                let has_parameters =
                    body.first().is_some_and(|it| it.text == "(" && it.is_adjacent);
                if (has_parameters || self.condition().is_some()) && texts(body).contains(&"probe")
                {
                    return Err(start.error(format!(
                        "we cannot expand `{name}`, which declares a probe; run the file through `cpp` first"
                    )));
                }
                let is_default = self.branches.iter().any(|branch| branch.is_default);
                let meaning = match keyword.text {
                    _ if has_parameters || self.condition().is_some() => Macro::Unknown,
                    "define" if is_default => Macro::Default(body.into()),
                    "define" => Macro::Defined(body.into()),
                    _ => Macro::Undefined,
                };
                self.macros.insert(name, meaning);
            }
            word if keyword.is_adjacent && keyword.is_word() && !DIRECTIVES.contains(&word) => {
                if let Some(near) = nearest(word, DIRECTIVES) {
                    return Err(start.error(format!("there is no #{word}; did you mean #{near}?")));
                }
            }
            // Ignore other directives, such as `#pragma`. The caller handles `#include`.
            _ => {}
        }
        Ok(())
    }

    fn is_defined(&self, name: &str) -> Option<bool> {
        match self.macros.get(name)? {
            Macro::Defined(_) | Macro::Default(_) => Some(true),
            Macro::Undefined => Some(false),
            Macro::Unknown => None,
        }
    }

    fn holds(&mut self, mut tokens: &[Token<'a>]) -> Result<Option<bool>> {
        let mut words: Vec<&str> = Vec::new();
        while let Some(first) = tokens.split_off_first() {
            if first.text == "defined" {
                let length = if tokens.first().is_some_and(|it| it.text == "(") { 3 } else { 1 };
                let Some(operand) = tokens.split_off(..length) else { return Ok(None) };
                let is_defined = self.is_defined(operand[length / 2].text);
                words.push(is_defined.map_or("unknown", |it| if it { "1" } else { "0" }));
            } else if self.is_defined(first.text) == Some(false) {
                words.push("0");
            } else if matches!(self.macros.get(first.text), Some(Macro::Default(_))) {
                words.push("unknown");
            } else {
                let start = self.out.tokens.len();
                self.expand_all(&[*first])?;
                words.extend(self.out.tokens.drain(start..).map(|it| it.token.text));
            }
        }
        Ok(evaluate(&words))
    }

    fn expand_all(&mut self, tokens: &[Token<'a>]) -> Result<()> {
        tokens.iter().try_for_each(|&token| self.expand_one(token, &mut Vec::new()))
    }

    /// Expands one token. `active` lists the macros being expanded, which must not recurse.
    fn expand_one(&mut self, token: Token<'a>, active: &mut Vec<&'a str>) -> Result<()> {
        self.spend(1, &token)?;
        if active.len() > MAX_NESTING {
            return Err(token.error(format!("macros nest deeper than the limit of {MAX_NESTING}")));
        }
        match self.macros.get(token.text).cloned() {
            Some(Macro::Defined(body) | Macro::Default(body)) if !active.contains(&token.text) => {
                active.push(token.text);
                for inner in body.iter() {
                    self.expand_one(Token { text: inner.text, ..token }, active)?;
                }
                active.pop();
            }
            other => {
                let is_unknown_macro = matches!(other, Some(Macro::Unknown));
                let condition = self.condition();
                self.out.tokens.push(Expanded { token, condition, is_unknown_macro });
            }
        }
        Ok(())
    }
}
