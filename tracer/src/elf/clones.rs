//! Reads the suffixes that compilers add to the symbols of a function's clones and parts.

/// How a symbol's code relates to its source function, ordered from least to most changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Variant {
    /// The function as it was written, though link-time optimization may have renamed it.
    Whole,
    /// A clone in which some arguments were replaced by constants, and so are no longer passed.
    Specialized,
    /// A clone whose arguments and result may both differ from the source's.
    Rewritten,
    /// The body of a function whose opening checks were split off for inlining (`.part`).
    Part,
    /// Code that was split off from the function, such as rarely executed blocks or the body of a
    /// coroutine. Entering that code is not a call of the function.
    Outlined,
}

/// The suffixes that are followed by a number, as in `scale.isra.0`.
const NUMBERED: [(&str, Variant); 9] = [
    ("lto_priv", Variant::Whole),
    ("llvm", Variant::Whole),
    ("__uniq", Variant::Whole),
    ("constprop", Variant::Specialized),
    ("isra", Variant::Rewritten),
    ("clone", Variant::Rewritten),
    ("specialized", Variant::Rewritten),
    ("part", Variant::Part),
    ("cold", Variant::Outlined),
];

const UNNUMBERED: [(&str, Variant); 8] = [
    ("localalias", Variant::Whole),
    ("argelim", Variant::Rewritten),
    ("argprom", Variant::Rewritten),
    ("retelim", Variant::Rewritten),
    ("cold", Variant::Outlined),
    ("_omp_fn", Variant::Outlined),
    ("omp_outlined", Variant::Outlined),
    ("omp_outlined_debug__", Variant::Outlined),
];

/// The suffixes of a C++ function's coroutine parts and IFUNC resolver. They apply only to mangled
/// names, since `list.destroy` is an ordinary name in Go or Zig.
const CXX_OUTLINED: [&str; 5] = ["actor", "resume", "destroy", "cleanup", "resolver"];

fn strip_suffix(symbol: &str) -> Option<(&str, Variant)> {
    let strip = |text, suffixes: &[(&str, Variant)]| {
        let (rest, last) = str::rsplit_once(text, '.')?;
        if rest.starts_with("_Z") && CXX_OUTLINED.contains(&last) {
            return Some((rest, Variant::Outlined));
        }
        suffixes.iter().find(|(suffix, _)| *suffix == last).map(|&(_, variant)| (rest, variant))
    };
    let (rest, last) = symbol.rsplit_once('.')?;
    if last.is_empty() || !last.bytes().all(|byte| byte.is_ascii_digit()) {
        return strip(symbol, &UNNUMBERED);
    }
    // LLVM adds a bare number to clones, but also to names that clash. To be safe, assume a clone.
    let bare = (rest, Variant::Rewritten);
    Some(strip(rest, &NUMBERED).or_else(|| strip(rest, &UNNUMBERED)).unwrap_or(bare))
}

/// Splits `symbol` into the original function's symbol, and the variant that its suffixes denote.
pub(super) fn split(mut symbol: &str) -> (&str, Variant) {
    let mut variant = Variant::Whole;
    while let Some((rest, found)) = strip_suffix(symbol)
        && !rest.is_empty()
    {
        symbol = rest;
        variant = variant.max(found);
    }
    (symbol, variant)
}

#[cfg(test)]
mod tests {
    use super::Variant::{Outlined, Part, Rewritten, Specialized, Whole};
    use super::split;

    #[test]
    fn the_suffix_that_changes_most_decides() {
        for (suffix, variant) in [
            ("", Whole),
            (".lto_priv.0", Whole),
            (".__uniq.123.llvm.456", Whole),
            (".constprop.1", Specialized),
            (".constprop.0.isra.0", Rewritten),
            (".7", Rewritten),
            (".part.0.constprop.0", Part),
            (".part.0.cold", Outlined),
            (".cold.1", Outlined),
            ("._omp_fn.0", Outlined),
        ] {
            assert_eq!(split(&format!("f{suffix}")), ("f", variant), "{suffix}");
        }
    }

    #[test]
    fn code_outlined_from_a_mangled_function_is_not_a_call() {
        for suffix in [".resume", ".actor.cold", ".resolver"] {
            assert_eq!(split(&format!("_Z1fv{suffix}")), ("_Z1fv", Outlined), "{suffix}");
        }
    }

    #[test]
    fn other_dots_belong_to_the_name() {
        for name in ["main.part", "list.destroy", "cache.coldStart", "f.", ".cold", ".1"] {
            assert_eq!(split(name), (name, Whole));
        }
    }
}
