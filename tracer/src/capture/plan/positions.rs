//! Checks the positions and types in a `fn:` or `ret:` spec against the function's signature.
//!
//! Each position in a spec stands for one register. A hidden result pointer, or a struct passed by
//! value, shifts the registers, so a spec with one position per parameter reads the wrong values.

use super::matched::Match;
use crate::arch::{Operand, VECTOR_ARGUMENTS, abi};
use crate::elf::dwarf::{Aggregate, Signature, ValueType};
use crate::event::Type;
use crate::spec::Param;

/// The size of the largest struct that is passed or returned in integer registers.
const MAX_IN_REGISTERS: u64 = 16;

#[derive(Clone, Copy, PartialEq)]
enum Passing {
    /// Passed in this many integer registers.
    Integers(usize),
    Float,
    Stack,
    Unknown,
}

struct Parameter<'a> {
    name: &'a str,
    ty: ValueType,
    passing: Passing,
    /// The register or stack slot of each word of the parameter. It is empty if they are not known.
    places: Vec<Operand>,
}

/// Marks as unreadable each of `places` that may not hold the parameter that the specs mean.
/// Returns the reason, if it marked any.
pub(super) fn check(
    places: &mut [(Operand, Type)],
    found: &Match<'_>,
    signature: &Signature,
) -> Option<String> {
    let is_rust = rustc_demangle::try_demangle(found.function.base).is_ok();
    let hidden = has_hidden_pointer(signature);
    let parameters = locate(signature, hidden, is_rust);
    let written =
        |at: usize| found.specs.iter().filter_map(move |it| it.params.positional().get(at));
    let namesake = |at: usize| {
        let mut names = written(at).filter_map(|it| it.name.as_deref());
        names.find_map(|name| parameters.iter().position(|it| it.name == name))
    };
    let is_plain = |it: &Parameter<'_>| matches!(it.passing, Passing::Integers(1) | Passing::Float);
    let is_shifted = hidden != Some(false) || !parameters.iter().all(is_plain);

    // Decide whether the spec was written by register rather than by parameter. It was if it has
    // more positions than there are parameters, names a parameter at its shifted position, or reads
    // a struct as a pointer and a length.
    let has_length = |it: &Param| it.ty.as_ref().is_some_and(|ty| ty.length().is_some());
    let mut counts_registers =
        places.len() > parameters.len() && !(signature.is_variadic && is_shifted);
    for (at, (place, _)) in places.iter().enumerate() {
        if let Some(index) = namesake(at) {
            let own = &parameters[index].places;
            counts_registers |= index != at && (own.is_empty() || own.contains(place));
        }
        counts_registers |= written(at).any(has_length)
            && hidden == Some(false)
            && parameters.get(at).is_some_and(|it| it.passing == Passing::Integers(2));
    }

    // Floats and integers use separate registers, so a spec may leave out either kind.
    let mut floats = parameters.iter().filter(|it| it.passing == Passing::Float);
    let mut integers = parameters.iter().filter(|it| it.passing != Passing::Float);
    let mut reason = None;
    for (at, (place, ty)) in places.iter_mut().enumerate() {
        let is_float = matches!(ty, Type::F32 | Type::F64);
        let next = if is_float { floats.next() } else { integers.next() };
        let starts_here = |it: &Parameter<'_>| it.places.first() == Some(&*place);
        let occupant = parameters.iter().position(|it| it.places.contains(place));
        let is_meant = match namesake(at) {
            Some(index) if occupant.is_some() || !parameters[index].places.is_empty() => {
                occupant == Some(index)
            }
            _ if parameters.get(at).is_some_and(starts_here) => true,
            _ => counts_registers || (reason.is_none() && next.is_some_and(starts_here)),
        };
        let function = found.bare_name();
        let why = if is_meant {
            let Some(Parameter { name, ty: actual, .. }) = occupant.map(|it| &parameters[it])
            else {
                continue;
            };
            let Some(mismatch) = mismatch(*ty, *actual) else { continue };
            format!("{function} takes `{name}` as {mismatch}")
        } else if let Some(index) = namesake(at)
            && index != at
            && !is_shifted
        {
            let Parameter { name, .. } = parameters[index];
            format!(
                "{function} takes `{name}` at position {}; list the arguments before it, or use another name",
                index + 1
            )
        } else {
            explain(function, hidden, is_shifted)
        };
        *place = Operand::Unreadable(why.clone());
        reason = Some(why);
    }
    reason
}

/// Marks the result as unreadable if the spec's type cannot read it, and then returns the reason.
pub(super) fn check_result(
    (place, ty): &mut (Operand, Type),
    found: &Match<'_>,
    signature: &Signature,
) -> Option<String> {
    let why = format!("{} returns {}", found.bare_name(), mismatch(*ty, signature.result?)?);
    *place = Operand::Unreadable(why.clone());
    Some(why)
}

/// If reading an `actual` value as `written` gives garbage, describes the value and the remedy.
fn mismatch(written: Type, actual: ValueType) -> Option<&'static str> {
    match (actual, written) {
        (ValueType::Float(4), Type::F32) | (ValueType::Float(8), Type::F64) => None,
        (ValueType::Float(4), _) => Some("a 4-byte float; give it the type f32"),
        (ValueType::Float(8), _) => Some("an 8-byte float; give it the type f64"),
        (ValueType::Float(_), _) => {
            Some("a float that is neither f32 nor f64; pass it to a marker as a double")
        }
        (
            ValueType::Integer
            | ValueType::NonTrivial
            | ValueType::Aggregate(Aggregate { has_non_integer: false, .. }),
            Type::F32 | Type::F64,
        ) => Some("a value that is not a float; give it an integer type"),
        _ => None,
    }
}

fn explain(function: &str, hidden: Option<bool>, is_shifted: bool) -> String {
    let all = "list every argument";
    match hidden {
        Some(true) => format!("{function} takes a hidden result pointer first; {all}, after a `_`"),
        None => format!(
            "{function} may take a hidden result pointer first; {all}, with a `_` first if so, or else last"
        ),
        Some(false) if is_shifted => format!(
            "{function} takes a value that may not fill one register; give one position for each register, and a `_` last"
        ),
        Some(false) => format!("{function} takes floats, which need the type f32 or f64"),
    }
}

/// Whether the first integer register holds the address for the result. `None` if we cannot tell.
fn has_hidden_pointer(signature: &Signature) -> Option<bool> {
    match signature.result {
        _ if !abi::RESULT_ADDRESS_IS_ARGUMENT => Some(false),
        Some(ValueType::Unknown) => None,
        Some(ValueType::NonTrivial) => Some(true),
        Some(ValueType::Aggregate(it)) => Some(it.size > MAX_IN_REGISTERS),
        _ => Some(false),
    }
}

/// Assigns registers and stack slots to the parameters, for as long as their places are certain.
fn locate(signature: &Signature, hidden: Option<bool>, is_rust: bool) -> Vec<Parameter<'_>> {
    let registers = abi::integer_registers(false).into_iter().map(Operand::Register);
    let mut integers = registers.skip(usize::from(hidden == Some(true)));
    let mut floats = (0..VECTOR_ARGUMENTS).map(Operand::Vector);
    let mut on_stack = (0..).map(abi::stack_argument);
    let mut knows_integers = hidden.is_some();
    let mut knows_floats = true;
    let mut knows_stack = knows_integers;
    let mut parameters = Vec::new();
    for (name, ty) in &signature.parameters {
        let passing = passing(*ty, is_rust);
        let mut places = Vec::new();
        match passing {
            Passing::Integers(count) if knows_integers && count <= integers.len() => {
                places.extend(integers.by_ref().take(count));
            }
            Passing::Float if knows_floats && floats.len() > 0 => places.extend(floats.next()),
            Passing::Integers(1) | Passing::Float if knows_stack => places.extend(on_stack.next()),
            Passing::Integers(1) | Passing::Float => {}
            Passing::Stack => knows_stack = false,
            Passing::Integers(_) => (knows_integers, knows_stack) = (false, false),
            Passing::Unknown => (knows_integers, knows_floats, knows_stack) = (false, false, false),
        }
        parameters.push(Parameter { name, ty: *ty, passing, places });
    }
    parameters
}

fn passing(ty: ValueType, is_rust: bool) -> Passing {
    let Aggregate { size, narrowest, widest, has_non_integer, has_array } = match ty {
        ValueType::Integer | ValueType::NonTrivial => return Passing::Integers(1),
        ValueType::Float(4 | 8) => return Passing::Float,
        ValueType::Float(_) | ValueType::Other | ValueType::Unknown => return Passing::Unknown,
        ValueType::Aggregate(aggregate) => aggregate,
    };
    if size > MAX_IN_REGISTERS {
        // Up to four floats may go in vector registers, unless an integer is among them.
        let may_be_floats = has_non_integer && size <= 4 * widest;
        return match (is_rust, abi::LARGE_STRUCT_IS_BY_ADDRESS) {
            (false, false) => Passing::Stack,
            (false, true) if may_be_floats => Passing::Unknown,
            _ => Passing::Integers(1),
        };
    }
    // Rust passes a pair of scalars in two registers, however small they are. So the size gives the
    // register count only for a single scalar or for 8-byte fields.
    let is_whole_words = widest == size || (narrowest == 8 && !has_array);
    if has_non_integer || widest == 0 || (is_rust && !is_whole_words) {
        return Passing::Unknown;
    }
    Passing::Integers(size.div_ceil(8) as usize)
}
