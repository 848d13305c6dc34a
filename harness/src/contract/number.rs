//! Numbers in a contract, and their exact comparison with the values in hits.

use std::cmp::Ordering;
use std::fmt;

use sdt_tracer::internal::compare_with_float;
use sdt_tracer::{Type, Value};
use toml::de::DeValue;

use super::node::{Fault, Node, Parsed};

/// An integer or a float. The two are distinct since `f64` cannot hold every 64-bit integer.
#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    pub(super) fn parse(node: &Node<'_>, ty: Option<Type>) -> Parsed<Self> {
        match (node.value, ty) {
            (_, Some(ty @ (Type::Str | Type::Bytes(_)))) => Err(mismatch(node, ty, "a number")),
            // Round to `f32`, so that `0.1` in a contract equals the program's `0.1f`.
            (_, Some(Type::F32)) => node.float().map(|x| Self::Float((x as f32).into())),
            (DeValue::Boolean(flag), _) => Ok(Self::Integer((*flag).into())),
            (DeValue::Integer(_), _) => node.integer().map(Self::Integer),
            _ => node.float().map(Self::Float),
        }
    }

    pub(super) fn of(value: Value<'_>) -> Option<Self> {
        value.as_int().map(Self::Integer).or(value.as_float().map(Self::Float))
    }

    pub(super) fn as_float(self) -> f64 {
        match self {
            Self::Integer(n) => n as f64,
            Self::Float(x) => x,
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (*self, *other) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            (Self::Integer(left), Self::Float(right)) => compare_with_float(left, right),
            (Self::Float(left), Self::Integer(right)) => {
                compare_with_float(right, left).map(Ordering::reverse)
            }
            (Self::Float(left), Self::Float(right)) if left.is_nan() && right.is_nan() => {
                Some(Ordering::Equal)
            }
            (Self::Float(left), Self::Float(right)) => left.partial_cmp(&right),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(n) => write!(f, "{n}"),
            Self::Float(x) => write!(f, "{x:?}"),
        }
    }
}

pub(super) fn mismatch(node: &Node<'_>, ty: Type, with: &str) -> Fault {
    node.fault(format!("a value of type {ty} cannot be compared with {with}"))
        .help("numbers go without quotes; an argument is text if its type is `str`")
}
