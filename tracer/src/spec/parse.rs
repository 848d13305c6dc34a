//! Parses event specs. The grammar has no nesting, so a cursor over the text is enough.

use wildmatch::WildMatch;

use super::filter::{Comparison, Literal, Operator};
use super::param::is_in_struct_name;
use super::{Class, MAX_OFFSET, Member, Param, ParamType, Params, Spec, Step};
use crate::error::{Error, Result};
use crate::event::Type;

const MAX_LENGTH: usize = 64 * 1024;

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
        let params = if self.eat("(") { self.params()? } else { Params::default() };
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

    fn params(&mut self) -> Result<Params> {
        let mut params: Vec<Param> = Vec::new();
        while !self.eat(")") {
            if !params.is_empty() && !self.eat(",") {
                return Err(self.expected("`,` or `)`"));
            }
            params.push(self.param()?);
        }
        Params::new(params).map_err(|(_, error)| error)
    }

    fn param(&mut self) -> Result<Param> {
        let name = Some(self.identifier("an argument name")?).filter(|&name| name != "_");
        let ty = if self.eat(":") { Some(self.param_type()?) } else { None };
        let is_array = self.keyword("in");
        let is_member = is_array || self.keyword("at");
        let member = if is_member { Some(self.member(is_array)?) } else { None };
        Ok(Param { name: name.map(str::to_owned), ty, member })
    }

    fn param_type(&mut self) -> Result<ParamType> {
        let name = self.take(is_word);
        if ["struct", "class", "union"].contains(&name) {
            return self.struct_name().map(ParamType::Struct);
        }
        if !self.eat("[") {
            let portable = ParamType::PORTABLE.into_iter().find(|ty| ty.to_string() == name);
            return portable.map_or_else(|| name.parse().map(ParamType::Exact), Ok);
        }
        let length = self.identifier("a length")?;
        let is_counted =
            ["str", "bytes"].contains(&name) && !length.starts_with(|c: char| c.is_ascii_digit());
        let ty = if is_counted {
            ParamType::Counted {
                is_text: name == "str",
                length: length.to_owned(),
                limit: self.limit()?,
            }
        } else {
            ParamType::Exact(format!("{name}[{length}]").parse()?)
        };
        if self.eat("]") { Ok(ty) } else { Err(self.expected("`]`")) }
    }

    fn limit(&mut self) -> Result<u16> {
        if !self.eat("<=") {
            return Ok(Type::MAX_COUNTED);
        }
        match self.take(is_word).parse() {
            Ok(limit @ 1..=Type::MAX_COUNTED) => Ok(limit),
            _ => Err(Error::new(format!("a limit must be 1 to {}", Type::MAX_COUNTED))),
        }
    }

    fn struct_name(&mut self) -> Result<String> {
        let name = match self.string()? {
            Some(quoted) => quoted,
            None => self.take(is_in_struct_name).to_owned(),
        };
        if name.is_empty() {
            return Err(self.expected("the name of a struct"));
        }
        // A trailing `*` is optional, because `struct NAME` always means a pointer.
        self.eat("*");
        Ok(name)
    }

    fn member(&mut self, is_array: bool) -> Result<Member> {
        let pointer = self.identifier("the name of a pointer")?.to_owned();
        let steps = self.steps()?;
        let offset = if steps.is_empty() { self.offset()? } else { 0 };
        Ok(Member { pointer, offset, is_array, steps })
    }

    fn offset(&mut self) -> Result<i32> {
        let Some((_, sign)) = [("+", 1), ("-", -1)].into_iter().find(|(sign, _)| self.eat(sign))
        else {
            return Ok(0);
        };
        match self.number() {
            Ok(Literal::Int(offset)) if (0..=MAX_OFFSET.into()).contains(&offset) => {
                Ok(sign * offset as i32)
            }
            _ => Err(Error::new(format!("an offset must be 0 to {MAX_OFFSET} bytes"))),
        }
    }

    /// Parses a field path such as `->slots[2].key`. A path must start with `->`.
    fn steps(&mut self) -> Result<Vec<Step>> {
        const MAX_STEPS: usize = 64;
        let mut steps = Vec::new();
        while steps.len() <= MAX_STEPS {
            let step = if self.eat("->") {
                Step::Arrow(self.identifier("the name of a field")?.to_owned())
            } else if steps.is_empty() && self.0.trim_start().starts_with(['.', '[']) {
                return Err(self.expected("`->`"));
            } else if self.eat(".") {
                Step::Dot(self.identifier("the name of a field")?.to_owned())
            } else if self.eat("[") {
                Step::Index(self.index()?)
            } else {
                return Ok(steps);
            };
            steps.push(step);
        }
        Err(Error::new(format!("the way to a field has more than the limit of {MAX_STEPS} steps")))
    }

    fn index(&mut self) -> Result<u64> {
        let Ok(Literal::Int(index @ 0..)) = self.number() else {
            return Err(Error::new("an index must be a constant, from 0 up"));
        };
        if self.eat("]") { Ok(index as u64) } else { Err(self.expected("`]`")) }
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
            (None, Operator::Equal | Operator::NotEqual) if self.keyword("null") => Literal::Null,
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
            let escaped = if c == '\\' { chars.next() } else { None };
            text.push(match escaped {
                None => c,
                Some('n') => '\n',
                Some('t') => '\t',
                Some(plain @ ('\\' | '"' | '\'')) => plain,
                Some(other) => {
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
    pub(crate) fn parse_list(text: &str) -> Result<Vec<Self>> {
        if text.len() > MAX_LENGTH {
            return Err(Error::new(format!(
                "an event is longer than the limit of {MAX_LENGTH} bytes"
            )));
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
}

impl std::str::FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match <[Self; 1]>::try_from(Self::parse_list(text)?) {
            Ok([spec]) => Ok(spec),
            Err(_) => Err(Error::new(format!("`{text}` names several events where one is wanted"))),
        }
    }
}

impl std::str::FromStr for Param {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut cursor = Cursor(text);
        let param = cursor.param()?;
        if cursor.0.trim().is_empty() {
            Ok(param)
        } else {
            Err(cursor.expected("`:`, `at` or `in`"))
        }
    }
}
