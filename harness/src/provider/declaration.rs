//! Reads a C declaration, such as `const char *key`, into a name and a type.

use std::collections::HashMap;

use sdt_tracer::Type;
use sdt_tracer::internal::ParamType;

use super::preprocess::Expanded;
use super::probe::CType;

pub(super) type Typedefs<'a> = HashMap<&'a str, CType>;

const QUALIFIERS: [&str; 7] =
    ["const", "volatile", "restrict", "__restrict", "__restrict__", "register", "userland"];
const KEYWORDS: [&str; 9] =
    ["signed", "unsigned", "short", "long", "int", "char", "float", "double", "void"];

fn exact(ty: Type) -> CType {
    CType::Known(ParamType::Exact(ty))
}

/// Looks up a type name that the C library or DTrace predefines on Linux, such as `size_t`.
fn standard(name: &str) -> Option<CType> {
    let sized = |prefix: &str| {
        let bits = name.strip_prefix(prefix)?.strip_suffix("_t")?;
        ["8", "16", "32", "64"].iter().position(|it| *it == bits).map(|power| 1_u8 << power)
    };
    Some(match name {
        "bool" | "_Bool" => CType::Known(ParamType::Bool),
        "size_t" | "uintptr_t" | "ulong_t" | "u_long" => CType::Known(ParamType::Usize),
        "ssize_t" | "intptr_t" | "ptrdiff_t" => CType::Known(ParamType::Isize),
        "string" => exact(Type::Str),
        "pid_t" => exact(Type::Signed(4)),
        "uid_t" | "gid_t" | "mode_t" | "socklen_t" | "uint_t" | "u_int" => exact(Type::Unsigned(4)),
        "ushort_t" | "u_short" => exact(Type::Unsigned(2)),
        "uchar_t" | "u_char" => exact(Type::Unsigned(1)),
        "intmax_t" => exact(Type::Signed(8)),
        "uintmax_t" => exact(Type::Unsigned(8)),
        _ => exact(sized("int").map(Type::Signed).or(sized("uint").map(Type::Unsigned))?),
    })
}

fn built_in(words: &[&str]) -> CType {
    let count = |word: &str| words.iter().filter(|&&it| it == word).count();
    let has = |word: &str| count(word) > 0;
    let integer =
        |size: u8| exact(if has("unsigned") { Type::Unsigned(size) } else { Type::Signed(size) });
    match count("long") {
        0 if has("double") => exact(Type::F64),
        _ if has("double") || has("void") => CType::Unresolved(words.join(" ")),
        _ if has("float") => exact(Type::F32),
        _ if words == ["char"] => CType::Known(ParamType::Char),
        _ if has("char") => integer(1),
        _ if has("short") => integer(2),
        0 => integer(4),
        1 if has("unsigned") => CType::Known(ParamType::Usize),
        1 => CType::Known(ParamType::Isize),
        _ => integer(8),
    }
}

/// Consumes leading type specifiers, such as `const unsigned long`. `None` if there are none.
pub(super) fn specifiers(tokens: &mut &[Expanded<'_>], typedefs: &Typedefs<'_>) -> Option<CType> {
    let mut keywords: Vec<&str> = Vec::new();
    let mut named: Option<CType> = None;
    while let Some((first, rest)) = tokens.split_first() {
        let word = first.token.text;
        let is_type_due = named.is_none() && keywords.is_empty();
        if !(first.token.is_word() && is_type_due
            || KEYWORDS.contains(&word)
            || QUALIFIERS.contains(&word))
        {
            break;
        }
        *tokens = rest;
        match word {
            _ if QUALIFIERS.contains(&word) => {}
            _ if first.is_unknown_macro => named = Some(CType::Unresolved(word.to_owned())),
            _ if KEYWORDS.contains(&word) => keywords.push(word),
            "struct" | "union" | "enum" => named = Some(tagged(word, tokens)),
            _ => {
                let known = typedefs.get(word).cloned().or_else(|| standard(word));
                named = Some(known.unwrap_or_else(|| CType::Unresolved(word.to_owned())));
            }
        }
    }
    named.or_else(|| (!keywords.is_empty()).then(|| built_in(&keywords)))
}

fn tagged(keyword: &str, tokens: &mut &[Expanded<'_>]) -> CType {
    let mut spelling = keyword.to_owned();
    if let Some(tag) = tokens.first().filter(|tag| tag.token.is_word()) {
        spelling = format!("{keyword} {}", tag.token.text);
        *tokens = &tokens[1..];
    }
    if tokens.first().is_some_and(|it| it.token.text == "{") {
        *tokens = &tokens[group_length(tokens).unwrap_or(tokens.len())..];
    }
    if keyword == "enum" { CType::Enum } else { CType::Unresolved(spelling) }
}

/// Applies a C declarator, such as `*name[4]`, to the type `base`. Returns the name, if any, and
/// the type, or `None` if `tokens` are not a declarator.
pub(super) fn declarator<'a>(
    base: &CType,
    mut tokens: &[Expanded<'a>],
) -> Option<(Option<&'a str>, CType)> {
    let mut name: Option<&str> = None;
    // Arrays and functions count as pointers too, since they are passed by address.
    let mut pointers: usize = 0;
    while let Some(first) = tokens.first() {
        let mut length: usize = 1;
        match first.token.text {
            word if QUALIFIERS.contains(&word) => {}
            "*" if name.is_none() => pointers += 1,
            "[" => {
                length = group_length(tokens)?;
                pointers += 1;
            }
            "(" => {
                length = group_length(tokens)?;
                if let [_, star, inner, ..] = &tokens[..length]
                    && star.token.text == "*"
                    && inner.token.is_word()
                {
                    name = name.or(Some(inner.token.text));
                }
                pointers += 2;
            }
            word if first.token.is_word() && name.is_none() => name = Some(word),
            _ => return None,
        }
        tokens = &tokens[length..];
    }
    let ty = match (base, pointers) {
        (_, 0) => base.clone(),
        (CType::Known(ParamType::Char), 1) => exact(Type::Str),
        _ => exact(Type::Pointer),
    };
    Some((name, ty))
}

fn depth_change(token: &Expanded<'_>) -> isize {
    match token.token.text {
        "(" | "[" | "{" => 1,
        ")" | "]" | "}" => -1,
        _ => 0,
    }
}

/// The length in tokens of the bracketed group at the start of `tokens`, including its brackets.
pub(super) fn group_length(tokens: &[Expanded<'_>]) -> Option<usize> {
    let mut depth: isize = 0;
    let closes = |token: &Expanded<'_>| {
        depth += depth_change(token);
        depth == 0
    };
    tokens.iter().position(closes).map(|last| last + 1)
}

pub(super) fn split<'t, 'a>(
    tokens: &'t [Expanded<'a>],
    separator: &str,
) -> impl Iterator<Item = &'t [Expanded<'a>]> {
    let mut depth: isize = 0;
    tokens.split(move |token| {
        depth += depth_change(token);
        depth == 0 && token.token.text == separator
    })
}
