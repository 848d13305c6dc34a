//! Conditions on a value: equality, a range, a choice, a regular expression or null.

use std::fmt;

use regex_lite::Regex;
use sdt_tracer::internal::{DataModel, hex, quoted};
use sdt_tracer::{Event, Type, Value};
use toml::de::DeValue;

use super::bounds::Bounds;
use super::fields::assumed_type;
use super::markers::{MarkerRule, Subject};
use super::node::{Fault, Node, Parsed};
use super::number::{Number, mismatch};
use super::span::Span;

#[derive(Debug)]
enum Test {
    Number(Number),
    Text(String),
    Range(Bounds<Number>),
    OneOf(Vec<Test>),
    Matches(Regex),
    Null(bool),
    Not(Matcher),
}

fn require_text(node: &Node<'_>, ty: Option<Type>) -> Parsed<()> {
    match ty {
        Some(Type::Str | Type::Bytes(_)) => Ok(()),
        Some(ty) => Err(mismatch(node, ty, "text")),
        None => Err(node
            .fault("an argument with no type cannot be compared with text")
            .help("give it the type `str` under [markers]")),
    }
}

impl Test {
    fn literal(node: &Node<'_>, ty: Option<Type>) -> Parsed<Self> {
        match (node.value, ty) {
            (DeValue::String(_), Some(Type::Bytes(_))) => {
                Ok(Self::Text(node.text()?.to_lowercase()))
            }
            (DeValue::String(_), _) => require_text(node, ty).and(node.text()).map(Self::Text),
            (DeValue::Array(_), _) => {
                Err(node.wrong("one value").help("for a choice, write { one_of = [...] }"))
            }
            _ => Number::parse(node, ty).map(Self::Number),
        }
    }

    /// Explains why this test, or a part of it, can never match a value of type `ty`. Returns
    /// `None` if every part can match.
    fn why_impossible(&self, ty: Type, is_counted: bool) -> Option<String> {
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
                return tests.iter().find_map(|test| test.why_impossible(ty, is_counted));
            }
            (Self::Not(inner), ..) => {
                return inner.0.iter().find_map(|test| test.why_impossible(ty, is_counted));
            }
            (Self::Number(number), _, Some([min, max])) => {
                (min..=max).contains(number) && number.as_float().fract() == 0.0
            }
            (Self::Range(bounds), _, Some([min, max])) => {
                bounds.min.is_none_or(|it| it <= max) && bounds.max.is_none_or(|it| it >= min)
            }
            (Self::Text(digits), Type::Bytes(length), _) => {
                let most = usize::from(length) * 2;
                let is_shorter = is_counted && digits.len() < most && digits.len() % 2 == 0;
                (digits.len() == most || is_shorter)
                    && digits.bytes().all(|it| it.is_ascii_hexdigit())
            }
            (Self::Text(text), Type::Str, _) => is_counted || !text.contains('\0'),
            (Self::Null(_), Type::F32 | Type::F64, _) => false,
            _ => true,
        };
        let holds = match (ty, range) {
            (_, Some((min, max))) => format!("it holds the whole numbers from {min} to {max}"),
            (Type::F32 | Type::F64, _) => "it is no pointer".to_owned(),
            (Type::Bytes(length), _) if is_counted => {
                format!("write up to {length} bytes as pairs of hex digits, with nothing between")
            }
            (Type::Bytes(length), _) => {
                format!("write it as {} hex digits, with nothing between", usize::from(length) * 2)
            }
            _ => "it ends at its first NUL".to_owned(),
        };
        (!is_possible).then(|| format!("a value of type {ty} is never {self}: {holds}"))
    }

    fn holds(&self, value: Value<'_>) -> bool {
        match (self, value) {
            (Self::Null(is_null), _) => value.is_null() == *is_null,
            // A string argument that is a null pointer fails every other test, including `not`.
            (_, Value::Unreadable(_)) => false,
            (Self::Not(inner), _) => inner.holds(value) == Some(false),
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

    /// Tests a truncated string that begins with `start`. `None` if the answer depends on the rest.
    fn holds_of_cut(&self, start: &[u8]) -> Option<bool> {
        match self {
            Self::Null(is_null) => Some(!is_null),
            Self::Not(inner) => inner.holds(Value::CutStr(start)).map(|holds| !holds),
            Self::Text(text) if !text.as_bytes().starts_with(start) => Some(false),
            _ => None,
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
            Self::Null(true) => f.write_str("null"),
            Self::Null(false) => f.write_str("not null"),
            Self::Not(inner) if inner.0.len() > 1 => write!(f, "not ({inner})"),
            Self::Not(inner) => write!(f, "not {inner}"),
        }
    }
}

fn join(tests: &[Test], between: &str) -> String {
    tests.iter().map(Test::to_string).collect::<Vec<_>>().join(between)
}

#[derive(Debug)]
pub(crate) struct Matcher(Vec<Test>);

impl Matcher {
    pub(crate) fn parse(node: &Node<'_>, ty: Option<Type>) -> Parsed<Self> {
        if !node.is_table() {
            return Ok(Self(vec![Test::literal(node, ty)?]));
        }
        let table = node.table(&["min", "max", "one_of", "matches", "null", "not"])?;
        let bounds = Bounds::of_table(&table, |node| Number::parse(node, ty))?;
        let range = bounds.min.or(bounds.max).map(|_| Test::Range(bounds));
        let one_of = table.read("one_of", |node| {
            node.one_or_more()?.iter().map(|item| Test::literal(item, ty)).collect()
        })?;
        let matches =
            table.read("matches", |node| require_text(node, ty).and_then(|()| node.regex()))?;
        let null = table.read("null", Node::flag)?.map(Test::Null);
        let not = table.read("not", |node| {
            let inner = Self::parse(node, ty)?;
            if inner.0.iter().any(|test| matches!(test, Test::Null(_) | Test::Not(_))) {
                return Err(node
                    .fault("`not` takes a value, a range, `one_of` or `matches`")
                    .help("for a value that is not null, write { null = false }"));
            }
            Ok(Test::Not(inner))
        })?;
        let tests = [range, one_of.map(Test::OneOf), matches.map(Test::Matches), null, not];
        if let Some(Test::Null(true)) = tests[3]
            && tests.iter().flatten().count() > 1
        {
            return Err(node.fault("a value that is null can meet no other test"));
        }
        match Vec::from_iter(tests.into_iter().flatten()) {
            tests if tests.is_empty() => {
                Err(node.fault("give `min`, `max`, `one_of`, `matches`, `null` or `not`"))
            }
            tests => Ok(Self(tests)),
        }
    }

    /// Whether `value` passes. `None` if the answer depends on data that could not be read.
    pub(crate) fn holds(&self, value: Value<'_>) -> Option<bool> {
        match value {
            Value::CutStr(start) => all(self.0.iter().map(|test| test.holds_of_cut(start))),
            Value::Unreadable(_) if !value.is_null() => None,
            _ => Some(self.0.iter().all(|test| test.holds(value))),
        }
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(&self.0, " and "))
    }
}

/// Three-valued AND: false if any answer is false, otherwise `None` if any is unknown.
fn all(answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut overall = Some(true);
    for answer in answers {
        if answer == Some(false) {
            return answer;
        }
        overall = overall.and(answer);
    }
    overall
}

/// A test on one value of a hit, such as `id = 2` in a rule's `args`, `some` or `where`.
#[derive(Debug)]
pub(crate) struct Condition {
    pub(crate) name: String,
    pub(crate) subject: Subject,
    matcher: Matcher,
    pub(crate) span: Span,
}

impl Condition {
    pub(crate) fn parse_all(node: &Node<'_>, marker: &MarkerRule) -> Parsed<Vec<Self>> {
        node.entries()?.iter().map(|entry| Self::parse(entry, marker)).collect()
    }

    pub(crate) fn parse(entry: &Node<'_>, marker: &MarkerRule) -> Parsed<Self> {
        let (subject, written) = marker.subject(entry.key, &entry.key_span)?;
        let ty = written.as_ref().map(|ty| ty.resolve(DataModel::HOST));
        let is_field = matches!(subject, Subject::Arg(at) if marker.params[at].member.is_some());
        let read_as = if is_field && ty.is_none() { assumed_type(entry.value) } else { ty };
        // Start at the key or the value, whichever is earlier. The value is earlier if it is a
        // table with a header, such as `[scenario.expect.args.fd]`.
        let span = entry.key_span.start.min(entry.span.start)..entry.span.end;
        let condition = Self {
            name: entry.key.to_owned(),
            subject,
            matcher: Matcher::parse(entry, read_as)?,
            span,
        };
        let is_counted = written.is_some_and(|ty| ty.length().is_some());
        condition.require_possible(ty.as_slice(), is_counted).map(|()| condition)
    }

    /// Refuses an expected value that none of these `types` can hold. It would match no hit, so a
    /// rule with `count = 0` would pass without checking anything.
    pub(crate) fn require_possible(&self, types: &[Type], is_counted: bool) -> Parsed<()> {
        let tests = &self.matcher.0;
        let why = |&ty: &Type| tests.iter().find_map(|test| test.why_impossible(ty, is_counted));
        match types.iter().map(why).collect::<Option<Vec<String>>>().and_then(|mut it| it.pop()) {
            Some(why) => Err(Fault::new(self.span.clone(), why)),
            None => Ok(()),
        }
    }

    /// Whether `hit` meets every condition; `None` if that depends on an unreadable value.
    pub(crate) fn all_hold<'a>(
        conditions: impl IntoIterator<Item = &'a Self>,
        hit: &Event,
    ) -> Option<bool> {
        all(conditions.into_iter().map(|condition| condition.holds(hit)))
    }

    pub(crate) fn describe(conditions: &[Self]) -> String {
        conditions.iter().map(Self::to_string).collect::<Vec<_>>().join(" and ")
    }

    pub(crate) fn holds(&self, hit: &Event) -> Option<bool> {
        self.matcher.holds(self.subject.of(hit))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}", self.name, self.matcher)
    }
}
