//! Works out from a function's signature where a call puts each parameter, and the result.

use crate::arch::{Operand, VECTOR_ARGUMENTS, abi};
use crate::elf::dwarf::{Aggregate, Declared, Signature, ValueType};

/// The size of the largest struct that is passed or returned in integer registers.
const MAX_IN_REGISTERS: u64 = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Convention {
    C,
    Rust,
    /// A Rust function with an unmangled name. DWARF does not say whether it is `extern "C"`.
    Either,
}

impl Convention {
    pub(super) fn of(symbol: &str, signature: &Signature) -> Self {
        if !signature.is_rust {
            Self::C
        } else if rustc_demangle::try_demangle(symbol).is_ok() {
            Self::Rust
        } else {
            Self::Either
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passing {
    /// Passed in this many integer registers.
    Integers(usize),
    Float,
    Stack,
    Unknown,
}

pub(super) struct Parameter<'a> {
    pub(super) name: &'a str,
    pub(super) ty: ValueType,
    pub(super) is_optimized_out: bool,
    pub(super) passing: Passing,
    /// The register or stack slot of each word of the parameter. It is empty if they are not known.
    pub(super) places: Vec<Operand>,
}

impl Parameter<'_> {
    /// Whether it has an integer that a spec must give a position to.
    pub(super) fn has_integer(&self) -> bool {
        match self.passing {
            Passing::Integers(_) => true,
            Passing::Float | Passing::Stack => false,
            Passing::Unknown => matches!(self.ty, ValueType::Aggregate(it) if it.has_integer),
        }
    }
}

/// Whether the first integer register holds the address for the result. `None` if we cannot tell.
pub(super) fn has_hidden_pointer(signature: &Signature, convention: Convention) -> Option<bool> {
    match signature.result {
        Some(result) if abi::RESULT_ADDRESS_IS_ARGUMENT => {
            is_returned_in_memory(result, convention)
        }
        _ => Some(false),
    }
}

fn is_returned_in_memory(result: ValueType, convention: Convention) -> Option<bool> {
    match result {
        ValueType::Unknown => None,
        ValueType::NonTrivial => Some(true),
        ValueType::Aggregate(it) if it.size > MAX_IN_REGISTERS => Some(true),
        // An `extern "C"` function would return such a struct in registers, and DWARF does not say
        // which functions those are. They do not return enums with fields.
        ValueType::Aggregate(it)
            if convention != Convention::C && it.size > 8 && it.rust_scalars.is_none() =>
        {
            it.has_variants.then_some(true)
        }
        _ => Some(false),
    }
}

/// The type of what the first result register holds, or `None` if that may not be the result.
pub(super) fn in_result_register(result: ValueType, convention: Convention) -> Option<ValueType> {
    match result {
        // On x86-64 a result in memory should leave its address there, but LLVM may drop that.
        ValueType::Other | ValueType::NonTrivial | ValueType::Unknown => None,
        ValueType::Aggregate(it) => {
            let is_pair = convention != Convention::C && it.rust_scalars == Some(2);
            // The bits of a small enum or future mix its tag with its fields.
            let has_tag = it.has_variants && it.rust_scalars != Some(1);
            if it.size > 8 || it.widest == 0 || is_pair || has_tag {
                None
            } else if it.has_integer {
                Some(ValueType::Integer)
            } else {
                // Rust returns an array of one float as an integer.
                let is_one_float = it.widest == it.size
                    && (convention == Convention::C || it.rust_scalars == Some(1));
                is_one_float.then_some(ValueType::Float(it.size))
            }
        }
        ValueType::Integer | ValueType::Float(_) => Some(result),
    }
}

/// Places the parameters where the usual calling convention has them. Returns `None` if DWARF shows
/// that the function does not follow it.
pub(super) fn locate(
    signature: &Signature,
    hidden: Option<bool>,
    convention: Convention,
) -> Option<Vec<Parameter<'_>>> {
    if signature.has_other_convention {
        return None;
    }
    let mut parameters = assign(signature, hidden, convention);
    let registers = abi::integer_registers(false);
    for parameter in parameters.iter_mut().filter(|it| it.ty == ValueType::Integer) {
        let number = signature.entry_registers.get(parameter.name);
        let Some(at) = abi::DWARF_INTEGER_ARGUMENTS.iter().position(|it| Some(it) == number) else {
            continue;
        };
        let place = Operand::Register(registers[at]);
        match parameter.places.first() {
            None => parameter.places.push(place),
            Some(assigned) if *assigned != place => return None,
            Some(_) => {}
        }
    }
    Some(parameters)
}

/// Assigns registers and stack slots to the parameters, for as long as their places are certain.
fn assign(
    signature: &Signature,
    hidden: Option<bool>,
    convention: Convention,
) -> Vec<Parameter<'_>> {
    let registers = abi::integer_registers(false).into_iter().map(Operand::Register);
    let mut integers = registers.skip(usize::from(hidden == Some(true)));
    let mut floats = (0..VECTOR_ARGUMENTS).map(Operand::Vector);
    let mut on_stack = (0..).map(abi::stack_argument);
    let mut knows_integers = hidden.is_some();
    let mut knows_floats = true;
    let mut knows_stack = knows_integers;
    let mut parameters = Vec::new();
    for &Declared { ref name, ty, is_optimized_out } in &signature.parameters {
        let passing = passing(ty, convention);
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
        parameters.push(Parameter { name, ty, is_optimized_out, passing, places });
    }
    parameters
}

fn passing(ty: ValueType, convention: Convention) -> Passing {
    let Aggregate { size, widest, has_non_integer, rust_scalars, .. } = match ty {
        ValueType::Integer | ValueType::NonTrivial => return Passing::Integers(1),
        ValueType::Float(4 | 8) => return Passing::Float,
        ValueType::Float(_) | ValueType::Other | ValueType::Unknown => return Passing::Unknown,
        ValueType::Aggregate(aggregate) => aggregate,
    };
    if size > MAX_IN_REGISTERS {
        // Up to four floats may go in vector registers, unless an integer is among them.
        let may_be_floats = has_non_integer && size <= 4 * widest;
        return match (convention, abi::LARGE_STRUCT_IS_BY_ADDRESS) {
            (Convention::C, false) => Passing::Stack,
            (Convention::Either, false) => Passing::Unknown,
            (Convention::C | Convention::Either, true) if may_be_floats => Passing::Unknown,
            _ => Passing::Integers(1),
        };
    }
    match rust_scalars {
        _ if has_non_integer || widest == 0 => Passing::Unknown,
        _ if convention == Convention::C => Passing::Integers(size.div_ceil(8) as usize),
        // Rust gives each scalar of a pair a register, however small they are. `extern "C"` does
        // not, so trust only the sizes at which both agree.
        Some(count) if count as u64 == size.div_ceil(8) => Passing::Integers(count),
        None if size <= 8 => Passing::Integers(1),
        _ => Passing::Unknown,
    }
}
