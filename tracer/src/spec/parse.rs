//! Reads the event grammar. It has no nesting, so a cursor over the text is enough.

use wildmatch::WildMatch;

use super::filter::{Comparison, Literal, Operator};
use super::{Class, Param, Spec};
use crate::error::{Error, Result};

const MAX_LENGTH: usize = 64 * 1024;

pub(super) fn list(text: &str) -> Result<Vec<Spec>> {
    if text.len() > MAX_LENGTH {
        return Err(Error::new(format!("an event is longer than the limit of {MAX_LENGTH} bytes")));
    }
    let mut cursor = Cursor(text);
    cursor.list().map_err(|error| {
        let error = error.during(format!("cannot read the event `{text}`"));
        match error.remedy() {
            Some(_) => error,
            None => error.with_remedy(
                "an event looks like `provider:marker(name: type, …) if name == 1 as alias`",
            ),
        }
    })
}

struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn list(&mut self) -> Result<Vec<Spec>> {
        let mut specs = vec![self.spec()?];
        while self.eat(",") {
            specs.push(self.spec()?);
        }
        if self.0.trim().is_empty() {
            Ok(specs)
        } else {
            Err(self.expected("`(`, `if`, `&&`, `as` or `,`"))
        }
    }

    fn spec(&mut self) -> Result<Spec> {
        let from = self.0;
        let (class, pattern) = self.name()?;
        let params = if self.eat("(") { self.params()? } else { Vec::new() };
        let mut filter = Vec::new();
        let mut more = self.keyword("if");
        while more {
            filter.push(self.comparison()?);
            more = self.eat("&&");
        }
        let alias =
            if self.keyword("as") { Some(self.identifier("an alias")?.to_owned()) } else { None };
        Ok(Spec {
            text: from[..from.len() - self.0.len()].trim().to_owned(),
            class,
            glob: pattern.contains(['*', '?']).then(|| WildMatch::new(&pattern)),
            pattern,
            params,
            filter,
            alias,
            optional: false,
        })
    }

    fn name(&mut self) -> Result<(Class, String)> {
        let is_marker = self.eat("%");
        let name = match self.string()? {
            Some(quoted) => quoted,
            None => self.take(|c| !c.is_whitespace() && !"(,".contains(c)).to_owned(),
        };
        let class = match name.split_once(':') {
            _ if name.is_empty() => return Err(self.expected("an event name")),
            Some((_, "")) => return Err(Error::new(format!("a name must follow `{name}`"))),
            _ if is_marker => Class::Marker,
            Some(("fn", _)) => Class::Entry,
            Some(("ret", _)) => Class::Return,
            Some(("tp", rest)) if rest.contains(':') => Class::Tracepoint,
            _ => Class::Marker,
        };
        Ok((class, name))
    }

    fn params(&mut self) -> Result<Vec<Param>> {
        let mut params: Vec<Param> = Vec::new();
        while !self.eat(")") {
            if !params.is_empty() && !self.eat(",") {
                return Err(self.expected("`,` or `)`"));
            }
            let name = Some(self.identifier("an argument name")?).filter(|&name| name != "_");
            if let Some(name) =
                name.filter(|_| params.iter().any(|param| param.name.as_deref() == name))
            {
                return Err(Error::new(format!("two arguments are called `{name}`")));
            }
            let typed = self.eat(":");
            let ty = typed
                .then(|| self.take(|c| c.is_alphanumeric() || "[]".contains(c)).parse())
                .transpose()?;
            params.push(Param { name: name.map(str::to_owned), ty });
        }
        Ok(params)
    }

    fn comparison(&mut self) -> Result<Comparison> {
        let prefix = if self.eat("@") { "@" } else { "" };
        let subject = format!("{prefix}{}", self.identifier("an argument name")?);
        let Some(&(_, operator)) =
            Operator::SPELLINGS.iter().find(|(spelling, _)| self.eat(spelling))
        else {
            return Err(self.expected("one of == != < <= > >= ~"));
        };
        let literal = match (self.string()?, operator) {
            (Some(text), Operator::Like) => Literal::Glob(WildMatch::new(&text)),
            (Some(text), _) => Literal::Text(text),
            (None, Operator::Like) => return Err(self.expected("a quoted pattern")),
            (None, _) => self.number()?,
        };
        Ok(Comparison { subject, operator, literal })
    }

    fn number(&mut self) -> Result<Literal> {
        let before = Cursor(self.0);
        let word = self.take(|c| c.is_ascii_alphanumeric() || "+-._".contains(c)).replace('_', "");
        let (sign, digits) =
            word.strip_prefix('-').map_or((1, word.as_str()), |digits| (-1, digits));
        let integer = digits
            .strip_prefix("0x")
            .map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
        match (integer, word.parse::<f64>()) {
            (Ok(n), _) => Ok(Literal::Int(sign * i128::from(n))),
            (_, Ok(x)) if !x.is_nan() => Ok(Literal::Float(x)),
            _ => Err(before.expected("a number or a quoted string")),
        }
    }

    fn string(&mut self) -> Result<Option<String>> {
        let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.eat(quote)) else {
            return Ok(None);
        };
        let mut text = String::new();
        let mut chars = self.0.chars();
        while let Some(c) = chars.next() {
            if quote.starts_with(c) {
                self.0 = chars.as_str();
                return Ok(Some(text));
            }
            text.push(match (c, (c == '\\').then(|| chars.next()).flatten()) {
                (_, None) => c,
                (_, Some('n')) => '\n',
                (_, Some('t')) => '\t',
                (_, Some(plain @ ('\\' | '"' | '\''))) => plain,
                (_, Some(other)) => {
                    return Err(Error::new(format!("`\\{other}` is not an escape")));
                }
            });
        }
        Err(Error::new("a string has no closing quote"))
    }

    fn identifier(&mut self, what: &str) -> Result<&'a str> {
        match self.take(is_word) {
            "" => Err(self.expected(what)),
            word => Ok(word),
        }
    }

    fn keyword(&mut self, word: &str) -> bool {
        let mut ahead = Cursor(self.0);
        let found = ahead.take(is_word) == word;
        if found {
            *self = ahead;
        }
        found
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let (taken, rest) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
        self.0 = rest;
        taken
    }

    fn expected(&self, what: &str) -> Error {
        match self.0.trim() {
            "" => Error::new(format!("expected {what} at the end")),
            rest => Error::new(format!("expected {what} at `{rest}`")),
        }
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl Spec {
    /// Parses alternatives that are separated by commas.
    pub(crate) fn parse_list(text: &str) -> Result<Vec<Self>> {
        list(text)
    }
}

impl std::str::FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match <[Self; 1]>::try_from(list(text)?) {
            Ok([spec]) => Ok(spec),
            Err(_) => Err(Error::new(format!("`{text}` names several events where one is wanted"))),
        }
    }
}
