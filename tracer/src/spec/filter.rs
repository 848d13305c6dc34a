//! Evaluates the filter of an event spec: the comparisons that follow `if`.

use std::cmp::Ordering;

use wildmatch::WildMatch;

use crate::event::{Event, Type, Value};
use crate::number::compare_with_float;

#[derive(Clone, Debug)]
pub(super) struct Comparison {
    pub(super) subject: String,
    pub(super) operator: Operator,
    pub(super) literal: Literal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    AtMost,
    AtLeast,
    Less,
    Greater,
    Like,
}

impl Operator {
    /// Each operator's text. Longer ones come first, so that `<=` is not read as `<`.
    pub(super) const SPELLINGS: [(&str, Self); 7] = [
        ("==", Self::Equal),
        ("!=", Self::NotEqual),
        ("<=", Self::AtMost),
        (">=", Self::AtLeast),
        ("<", Self::Less),
        (">", Self::Greater),
        ("~", Self::Like),
    ];
}

#[derive(Clone, Debug)]
pub(super) enum Literal {
    Int(i128),
    Float(f64),
    Text(String),
    Glob(WildMatch),
    Null,
}

impl Comparison {
    /// Whether values of type `ty` can be compared with the literal at all.
    pub(super) fn suits(&self, ty: Type) -> bool {
        match self.literal {
            Literal::Int(_) | Literal::Float(_) => ty.is_scalar(),
            Literal::Text(_) | Literal::Glob(_) => ty == Type::Str,
            Literal::Null => !matches!(ty, Type::F32 | Type::F64),
        }
    }

    /// Whether `value` passes the comparison. `None` if it is unreadable, or too truncated to tell.
    #[inline]
    pub(super) fn holds(&self, value: Value<'_>) -> Option<bool> {
        let order = match (&self.literal, value) {
            (Literal::Null, _) if value.is_null() => Some(Ordering::Equal),
            (_, Value::Unreadable(_)) if value.is_null() => None,
            (_, Value::Unreadable(_)) => return None,
            (Literal::Null, _) => None,
            (Literal::Glob(glob), Value::Str(bytes)) => {
                return Some(glob.matches(&String::from_utf8_lossy(bytes)));
            }
            (Literal::Text(text), Value::Str(bytes)) => Some(bytes.cmp(text.as_bytes())),
            (Literal::Text(text), Value::CutStr(bytes)) if !text.as_bytes().starts_with(bytes) => {
                Some(bytes.cmp(text.as_bytes()))
            }
            (Literal::Glob(_) | Literal::Text(_), _) => return None,
            // Compare as `f32`, or `x == 0.1` would never hold for an `f32` argument.
            (&Literal::Float(y), Value::F32(x)) => x.partial_cmp(&(y as f32)),
            (&Literal::Float(y), _) => match value.as_int() {
                Some(n) => compare_with_float(n, y),
                None => value.as_float()?.partial_cmp(&y),
            },
            (&Literal::Int(m), _) => match value.as_int() {
                Some(n) => Some(n.cmp(&m)),
                None => compare_with_float(m, value.as_float()?).map(Ordering::reverse),
            },
        };
        Some(match self.operator {
            Operator::Equal | Operator::Like => order == Some(Ordering::Equal),
            Operator::NotEqual => order != Some(Ordering::Equal),
            Operator::AtMost => order.is_some_and(Ordering::is_le),
            Operator::AtLeast => order.is_some_and(Ordering::is_ge),
            Operator::Less => order == Some(Ordering::Less),
            Operator::Greater => order == Some(Ordering::Greater),
        })
    }
}

/// What a name in a filter or a pairing key refers to. It is looked up once, not for each event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Subject {
    Pid,
    Tid,
    Cpu,
    /// An argument's position, and the type to convert it to if its captured type differs.
    Arg(usize, Option<Type>),
    /// For `str[len]` or `bytes[len]`: the positions of the data and of its length argument.
    Counted(usize, usize),
}

impl Subject {
    #[inline]
    pub(crate) fn value(self, event: &Event) -> Value<'_> {
        match self {
            Self::Pid => Value::Unsigned(event.pid.into()),
            Self::Tid => Value::Unsigned(event.tid.into()),
            Self::Cpu => event.cpu.map_or(Value::Unreadable("the source gives no CPU"), |cpu| {
                Value::Unsigned(cpu.into())
            }),
            Self::Arg(index, None) => event.args.get(index),
            Self::Arg(index, Some(ty)) => ty.convert(event.args.get(index)),
            Self::Counted(index, length) => counted(event.args.get(index), event.args.get(length)),
        }
    }
}

/// Truncates `value` to `length` bytes, since more than that may have been captured.
fn counted<'a>(value: Value<'a>, length: Value<'a>) -> Value<'a> {
    let length = length.as_int().and_then(|length| usize::try_from(length).ok());
    match (value, length) {
        (Value::Unreadable(_), _) => value,
        (_, None) => Value::Unreadable(Value::BAD_LENGTH),
        (Value::Str(text) | Value::CutStr(text), Some(length)) => {
            text.get(..length).map_or(Value::CutStr(text), Value::Str)
        }
        (Value::Bytes(bytes), Some(length)) if length <= bytes.len() => {
            Value::Bytes(&bytes[..length])
        }
        _ => Value::Unreadable("fewer bytes were captured than its length says"),
    }
}
