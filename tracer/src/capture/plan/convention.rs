//! Where a function's arguments and result are, if it follows the C calling convention.

use crate::arch::{Operand, VECTOR_ARGUMENTS, abi};
use crate::elf::{ElfFile, Function, Variant};
use crate::event::Type;
use crate::spec::Class;

/// Returns the location and type of each argument, or of the result for `Class::Return`. If
/// `unreadable` gives a reason, every value is marked unreadable with that reason.
pub(super) fn places(
    class: Class,
    types: &[Option<Type>],
    unreadable: Option<&str>,
) -> Vec<(Operand, Type)> {
    let mut integers =
        abi::integer_registers(class == Class::Return).into_iter().map(Operand::Register);
    let mut floats = (0..VECTOR_ARGUMENTS).map(Operand::Vector);
    let mut on_stack = (0..).map(abi::stack_argument);
    let place = |ty: &Option<Type>| {
        let ty = ty.filter(|ty| ty.is_scalar()).unwrap_or(Type::Unsigned(8));
        if let Some(why) = unreadable {
            return Some((Operand::Unreadable(why.to_owned()), ty));
        }
        let register =
            if matches!(ty, Type::F32 | Type::F64) { floats.next() } else { integers.next() };
        Some((register.or_else(|| on_stack.next())?, ty))
    };
    types.iter().filter_map(place).collect()
}

/// If the symbol of `function` shows that its arguments or result cannot be read, returns why.
pub(super) fn why_unreadable(
    function: &Function<'_>,
    class: Class,
    file: &ElfFile,
    all: &[Function<'_>],
) -> Option<String> {
    let symbol = function.name;
    if has_dotted_name(function, all) {
        let language = if file.is_go() { "Go" } else { "a language such as Zig" };
        return Some(format!(
            "{symbol} is written in {language}, which has its own calling convention"
        ));
    }
    match (function.variant, class) {
        (Variant::Whole, _) | (Variant::Specialized, Class::Return) => None,
        (_, Class::Return) => Some(format!("the compiler's clone {symbol} may return no value")),
        _ => Some(format!("the compiler's clone {symbol} may take other arguments")),
    }
}

/// Whether the symbol has the form `module.function`, which no C, C++ or Rust function has.
fn has_dotted_name(function: &Function<'_>, all: &[Function<'_>]) -> bool {
    let Some((first, _)) = function.base.split_once('.') else { return false };
    let is_mangled = first.starts_with("_Z") || first.starts_with("_R");
    // `target_clones` gives C functions dotted names too: `sum.avx2` for the IFUNC `sum`, which
    // clang calls `sum.ifunc`.
    let is_ifunc =
        |name: &str| all.binary_search_by_key(&name, |it| it.name).is_ok_and(|at| all[at].indirect);
    let is_target_clone = is_ifunc(first) || is_ifunc(&format!("{first}.ifunc"));
    !is_mangled && !is_target_clone
}
