//! What a value must be.

use std::fmt;

use regex_lite::Regex;
use sdt_tracer::internal::{hex, quoted};
use sdt_tracer::{Event, Type, Value};
use toml::de::DeValue;

use super::bounds::Bounds;
use super::markers::{MarkerRule, Subject};
use super::node::{Fault, Node, Parsed, Span};
use super::number::{Number, mismatch};

#[derive(Debug)]
enum Test {
    Number(Number),
    Text(String),
    Range(Bounds<Number>),
    OneOf(Vec<Test>),
    Matches(Regex),
}

fn text(node: &Node<'_>, ty: Option<Type>) -> Parsed<String> {
    match ty {
        Some(Type::Str | Type::Bytes(_)) => node.string(),
        Some(ty) => Err(mismatch(node, ty, "text")),
        None => Err(node
            .fault("an argument with no type cannot be compared with text")
            .help("give it the type `str` under [markers]")),
    }
}

impl Test {
    fn literal(node: &Node<'_>, ty: Option<Type>) -> Parsed<Self> {
        match (node.value, ty) {
            (DeValue::String(digits), Some(Type::Bytes(_))) => {
                Ok(Self::Text(digits.to_lowercase()))
            }
            (DeValue::String(_), _) => text(node, ty).map(Self::Text),
            (DeValue::Array(_), _) => {
                Err(node.wrong("one value").help("for a choice, write { one_of = [...] }"))
            }
            _ => Number::parse(node, ty).map(Self::Number),
        }
    }

    /// Why no value of type `ty` can pass this test, or a part of it.
    fn why_impossible(&self, ty: Type) -> Option<String> {
        let bits = |bytes: u8| u32::from(bytes) * 8;
        let range: Option<(i128, i128)> = match ty {
            Type::Signed(bytes) => Some((-1 << (bits(bytes) - 1), (1 << (bits(bytes) - 1)) - 1)),
            Type::Unsigned(bytes) => Some((0, (1 << bits(bytes)) - 1)),
            Type::Pointer => Some((0, u64::MAX.into())),
            _ => None,
        };
        let is_possible = match (self, ty, range.map(|(min, max)| [min, max].map(Number::Integer)))
        {
            (Self::OneOf(tests), ..) => {
                return tests.iter().find_map(|test| test.why_impossible(ty));
            }
            (Self::Number(number), _, Some([min, max])) => {
                (min..=max).contains(number) && number.as_float().fract() == 0.0
            }
            (Self::Range(bounds), _, Some([min, max])) => {
                bounds.min.is_none_or(|it| it <= max) && bounds.max.is_none_or(|it| it >= min)
            }
            (Self::Text(digits), Type::Bytes(length), _) => {
                digits.len() == usize::from(length) * 2
                    && digits.bytes().all(|it| it.is_ascii_hexdigit())
            }
            (Self::Text(text), Type::Str, _) => !text.contains('\0'),
            _ => true,
        };
        let holds = match (ty, range) {
            (_, Some((min, max))) => format!("it holds the whole numbers from {min} to {max}"),
            (Type::Bytes(length), _) => {
                format!("write it as {} hex digits, with nothing between", usize::from(length) * 2)
            }
            _ => "it ends at its first NUL".to_owned(),
        };
        (!is_possible).then(|| format!("a value of type {ty} is never {self}: {holds}"))
    }

    fn holds(&self, value: Value<'_>) -> bool {
        match (self, value) {
            (Self::OneOf(tests), _) => tests.iter().any(|test| test.holds(value)),
            (Self::Number(number), _) => Number::of(value) == Some(*number),
            (Self::Range(bounds), _) => Number::of(value).is_some_and(|n| bounds.contains(n)),
            (_, Value::Bytes(bytes)) => self.holds(Value::Str(hex(bytes).as_bytes())),
            (Self::Text(text), Value::Str(bytes)) => text.as_bytes() == bytes,
            (Self::Matches(regex), Value::Str(bytes)) => {
                regex.is_match(&String::from_utf8_lossy(bytes))
            }
            _ => false,
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => f.write_str(&quoted(text.as_bytes())),
            Self::Range(bounds) => write!(f, "{bounds}"),
            Self::OneOf(tests) => write!(f, "one of {}", join(tests, ", ")),
            Self::Matches(regex) => write!(f, "a match for /{regex}/"),
        }
    }
}

fn join(tests: &[Test], between: &str) -> String {
    tests.iter().map(Test::to_string).collect::<Vec<_>>().join(between)
}

/// Tests that a value must all pass.
#[derive(Debug)]
pub(crate) struct Matcher(Vec<Test>);

impl Matcher {
    pub(crate) fn parse(node: &Node<'_>, ty: Option<Type>) -> Parsed<Self> {
        if !node.is_table() {
            return Ok(Self(vec![Test::literal(node, ty)?]));
        }
        let table = node.table(&["min", "max", "one_of", "matches"])?;
        let bounds = Bounds::of_table(&table, |node| Number::parse(node, ty))?;
        let range = bounds.min.or(bounds.max).map(|_| Test::Range(bounds));
        let one_of = table.read("one_of", |node| {
            node.one_or_more()?.iter().map(|item| Test::literal(item, ty)).collect()
        })?;
        let matches = table.read("matches", |node| {
            Regex::new(&text(node, ty)?)
                .map_err(|why| node.fault(format!("bad regular expression: {why}")))
        })?;
        let tests = [range, one_of.map(Test::OneOf), matches.map(Test::Matches)];
        match Vec::from_iter(tests.into_iter().flatten()) {
            tests if tests.is_empty() => {
                Err(node.fault("give `min`, `max`, `one_of` or `matches`"))
            }
            tests => Ok(Self(tests)),
        }
    }

    /// `None` if the value was not read whole, and so can be neither right nor wrong.
    pub(crate) fn holds(&self, value: Value<'_>) -> Option<bool> {
        is_whole(value).then(|| self.0.iter().all(|test| test.holds(value)))
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(&self.0, " and "))
    }
}

fn is_whole(value: Value<'_>) -> bool {
    !matches!(value, Value::Unreadable(_) | Value::CutStr(_))
}

/// One entry of `args`, `some` or `where`.
#[derive(Debug)]
pub(crate) struct Condition {
    pub(crate) name: String,
    pub(crate) subject: Subject,
    matcher: Matcher,
    pub(crate) span: Span,
}

impl Condition {
    pub(crate) fn parse_all(node: &Node<'_>, marker: &MarkerRule) -> Parsed<Vec<Self>> {
        let parse = |entry: &Node<'_>| {
            let (subject, ty) = marker.subject(entry.key, &entry.key_span)?;
            // In `[scenario.expect.args.fd]`, the value's span starts before the key's.
            let span = entry.key_span.start.min(entry.span.start)..entry.span.end;
            let condition = Self {
                name: entry.key.to_owned(),
                subject,
                matcher: Matcher::parse(entry, ty)?,
                span,
            };
            condition.require_possible(ty.as_slice()).map(|()| condition)
        };
        node.entries()?.iter().map(parse).collect()
    }

    /// Refuses a value that an argument of none of these `types` can hold. It would match nothing,
    /// and so make `count = 0` pass.
    pub(crate) fn require_possible(&self, types: &[Type]) -> Parsed<()> {
        let why = |&ty: &Type| self.matcher.0.iter().find_map(|test| test.why_impossible(ty));
        match types.iter().map(why).collect::<Option<Vec<String>>>().and_then(|mut it| it.pop()) {
            Some(why) => Err(Fault::new(self.span.clone(), why)),
            None => Ok(()),
        }
    }

    /// As [`Matcher::holds`].
    pub(crate) fn holds(&self, hit: &Event) -> Option<bool> {
        self.matcher.holds(self.subject.of(hit))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}", self.name, self.matcher)
    }
}
