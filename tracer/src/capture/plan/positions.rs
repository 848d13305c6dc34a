//! Checks the positions and types in a `fn:` or `ret:` spec against the function's signature.
//!
//! Each position in a spec stands for one register. A hidden result pointer, or a struct passed by
//! value, shifts the registers, so a spec with one position per parameter reads the wrong values.

use super::matched::Match;
use super::passing::{self, Convention, Parameter, Passing};
use crate::arch::Operand;
use crate::elf::dwarf::{Aggregate, Signature, ValueType};
use crate::event::Type;
use crate::spec::Param;

/// Marks as unreadable each of `places` that may not hold the parameter that the specs mean.
/// Returns the reason, if it marked any.
pub(super) fn check(
    places: &mut [(Operand, Type)],
    found: &Match<'_>,
    signature: &Signature,
) -> Option<String> {
    let function = found.bare_name();
    let convention = Convention::of(found.function.base, signature);
    let hidden = passing::has_hidden_pointer(signature, convention);
    let Some(parameters) = passing::locate(signature, hidden, convention) else {
        let why =
            format!("{function} does not take its arguments in the usual registers; use a marker");
        for (place, _) in places {
            *place = Operand::Unreadable(why.clone());
        }
        return Some(why);
    };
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
            // A position that is too early means only that the spec left some parameters out.
            let earliest = parameters[..index].iter().filter(|it| it.has_integer()).count();
            let is_possible = if own.is_empty() { at >= earliest } else { own.contains(place) };
            counts_registers |= index != at && is_possible;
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
        let unplaced_float = namesake(at)
            .map(|index| &parameters[index])
            .filter(|it| it.passing == Passing::Float && it.places.is_empty());
        let is_meant = match namesake(at) {
            _ if unplaced_float.is_some() => false,
            Some(index) if occupant.is_some() || !parameters[index].places.is_empty() => {
                occupant == Some(index)
            }
            _ if parameters.get(at).is_some_and(starts_here) => true,
            _ => counts_registers || (reason.is_none() && next.is_some_and(starts_here)),
        };
        let why = if is_meant {
            let Some(fault) = occupant.and_then(|it| fault(&parameters[it], *ty)) else { continue };
            format!("{function} {fault}")
        } else if let Some(Parameter { name, .. }) = unplaced_float {
            format!("{function} takes `{name}` in a place that we cannot work out; use a marker")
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
        // A `_` in its right place needs no note.
        if !is_meant || written(at).any(|it| it.name.is_some() || it.ty.is_some()) {
            reason = Some(why);
        }
    }
    reason
}

/// Says why `parameter` cannot be read as `written`, even from its own place.
fn fault(parameter: &Parameter<'_>, written: Type) -> Option<String> {
    let Parameter { name, ty, is_optimized_out, .. } = *parameter;
    if is_optimized_out {
        return Some(format!("has `{name}` optimized out, so a caller may not pass it"));
    }
    Some(format!("takes `{name}` as {}", mismatch(written, ty)?))
}

/// Marks the result as unreadable if the spec's type cannot read it, and then returns the reason.
pub(super) fn check_result(
    (place, ty): &mut (Operand, Type),
    found: &Match<'_>,
    signature: &Signature,
) -> Option<String> {
    let convention = Convention::of(found.function.base, signature);
    let result = match signature.result {
        // DWARF for line tables alone lists neither parameters nor results.
        None if signature.parameters.is_empty() => return None,
        None => "nothing",
        Some(result) => match passing::in_result_register(result, convention) {
            Some(actual) => mismatch(*ty, actual)?,
            None => {
                "a value that may not be one number in one register; pass its parts to a marker"
            }
        },
    };
    let why = format!("{} returns {result}", found.bare_name());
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
        (ValueType::NonTrivial, Type::Signed(..8) | Type::Unsigned(..8)) => {
            Some("the address of an object; give it its struct, and name a field")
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
