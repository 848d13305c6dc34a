//! Handles operands in Intel syntax (`-masm=intel`). An SDT note does not say which syntax it uses.

use std::borrow::Cow;

use super::register;

/// A bare number is a constant in Intel syntax, but an address in AT&T syntax. We read it as a
/// constant if it is below this limit, which is the usual `vm.mmap_min_addr`.
const LOWEST_ADDRESS: i64 = 1 << 16;

fn is_register(name: &str) -> bool {
    let is_vector = name.strip_prefix("xmm").is_some_and(|number| number.parse::<u8>().is_ok());
    let is_general = register::whole(&format!("%{name}")).or_else(|| register::low(name)).is_some();
    is_general || is_vector || ["rip", "ah", "bh", "ch", "dh"].contains(&name)
}

/// Converts an Intel-syntax operand to AT&T syntax. An AT&T operand is returned unchanged.
pub(super) fn to_att(text: &str) -> Cow<'_, str> {
    let after =
        |keywords: [&str; 2]| keywords.into_iter().find_map(|it| Some(text.split_once(it)?.1));
    if let Some(symbol) = after(["OFFSET FLAT:", "offset "]) {
        format!("${symbol}").into()
    } else if let Some(place) = after([" PTR ", " ptr "]).or(text.contains('[').then_some(text)) {
        memory(place).into()
    } else if is_register(text) {
        format!("%{text}").into()
    } else if text.parse::<i64>().is_ok_and(|number| number < LOWEST_ADDRESS) {
        format!("${text}").into()
    } else {
        text.into()
    }
}

/// Turns `table[rax+r9*4+8]` into `table+8(%rax,%r9,4)`.
fn memory(text: &str) -> String {
    let (segment, text) = text.strip_prefix("fs:").map_or(("", text), |rest| ("%fs:", rest));
    let sum = text.replace([' ', ']'], "").replace('[', "+").replace('-', "+-");
    let mut displacement = String::new();
    let mut base = String::new();
    let mut index = String::new();
    for term in sum.split('+').filter(|term| !term.is_empty()) {
        match term.split_once('*') {
            Some((register, scale)) if is_register(register) => {
                index += &format!(",%{register},{scale}")
            }
            Some((scale, register)) => index += &format!(",%{register},{scale}"),
            None if is_register(term) && base.is_empty() => base = format!("%{term}"),
            None if is_register(term) => index += &format!(",%{term}"),
            None if term.starts_with('-') => displacement += term,
            None => displacement += &format!("+{term}"),
        }
    }
    match base + &index {
        registers if registers.is_empty() => format!("{segment}{displacement}"),
        registers => format!("{segment}{displacement}({registers})"),
    }
}
