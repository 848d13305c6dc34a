//! Escapes and formats text from a traced program or a file, so that it is safe to display.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether `c` must be escaped: a control character, a line or paragraph separator, a bidi
/// embedding, override or isolate, or a character that XML forbids.
pub(crate) fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

fn push_char(out: &mut String, c: char) {
    match c {
        '\n' => out.push_str("\\n"),
        '\r' => out.push_str("\\r"),
        '\t' => out.push_str("\\t"),
        _ if !is_active(c) => out.push(c),
        _ if c.is_ascii() => drop(write!(out, "\\x{:02x}", u32::from(c))),
        _ => out.extend(c.escape_unicode()),
    }
}

/// Escapes newlines, and every other character in `text` that a terminal would act on.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_active) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        push_char(&mut out, c);
    }
    Cow::Owned(out)
}

/// `bytes` in double quotes, escaped so that different bytes never look alike.
pub fn quoted(bytes: &[u8]) -> String {
    let mut out = String::with_capacity(bytes.len() + 2);
    out.push('"');
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if matches!(c, '"' | '\\') {
                out.push('\\');
            }
            push_char(&mut out, c);
        }
        for byte in chunk.invalid() {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    out.push('"');
    out
}

/// Escapes `text` for an XML or SVG text node or attribute.
pub fn xml(text: &str) -> String {
    safe(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

/// Formats `bytes` as lower-case hex, two digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns the candidate closest to `wanted`, if it is close enough for `wanted` to be a typo.
pub fn nearest<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Skip names longer than this: edit distance takes quadratic time, and nobody types them.
    const MAX_LENGTH: usize = 256;
    // Compute the full distance for only this many of the likeliest names. A typo is among them.
    const MAX_COMPARED: usize = 1000;
    if wanted.len() > MAX_LENGTH {
        return None;
    }
    let limit = |candidate: &str| wanted.len().max(candidate.len()) / 2;
    // A file can have a million names, so first rule most out by cheap bounds on edit distance.
    let mut possible: Vec<(usize, &str)> = candidates
        .into_iter()
        .filter(|it| it.len() <= MAX_LENGTH && it.len().abs_diff(wanted.len()) <= limit(it))
        .map(|candidate| (fewest_edits(wanted, candidate), candidate))
        .filter(|&(fewest, candidate)| fewest <= limit(candidate))
        .collect();
    possible.sort_unstable();
    let mut best: Option<(usize, &str)> = None;
    for (fewest, candidate) in possible.into_iter().take(MAX_COMPARED) {
        if best.is_some_and(|(distance, _)| distance < fewest) {
            break;
        }
        let found = (strsim::osa_distance(wanted, candidate), candidate);
        if found.0 <= limit(candidate) && best.is_none_or(|best| found < best) {
            best = Some(found);
        }
    }
    best.map(|(_, candidate)| candidate)
}

/// A lower bound on the edit distance, from counting characters and ignoring their order.
fn fewest_edits(one: &str, other: &str) -> usize {
    let mut unmatched: [u16; 128] = [0; 128];
    let mut length: usize = 0;
    for c in one.chars() {
        unmatched[c as usize % 128] += 1;
        length += 1;
    }
    let mut shared: usize = 0;
    for c in other.chars() {
        if unmatched[c as usize % 128] > 0 {
            unmatched[c as usize % 128] -= 1;
            shared += 1;
        }
    }
    length.max(other.chars().count()) - shared
}

/// Formats a count with its noun: `1 site`, `2 sites`.
pub fn count(n: u64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Joins the first few `names` with commas, and says how many more there are.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 8;
    let names: Vec<&str> = names.into_iter().collect();
    match names.len() {
        0 => "nothing".to_owned(),
        1..=SHOWN => names.join(", "),
        n => format!("{} and {} more", names[..SHOWN].join(", "), n - SHOWN),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_and_direction_overrides_are_spelled_out() {
        assert_eq!(safe("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\x1b[2J\n\u{9b}\u{202e}é");
    }

    #[test]
    fn quoting_keeps_different_bytes_apart() {
        assert_eq!(quoted(b"\xff\\xff\""), r#""\xff\\xff\"""#);
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(nearest("cuont", ["args", "count"]), Some("count"));
        assert_eq!(nearest("zebra", ["args", "count"]), None);
    }
}
