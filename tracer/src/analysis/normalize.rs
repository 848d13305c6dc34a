//! `--normalize`: replaces the numbers and quoted literals in a text, such as a query, with `?`.

use crate::event::Value;

pub(super) fn normalized<'a>(value: Value<'a>, buffer: &'a mut Vec<u8>) -> Value<'a> {
    match value {
        Value::Str(text) => Value::Str(normalize(text, buffer)),
        Value::CutStr(text) => Value::CutStr(normalize(text, buffer)),
        other => other,
    }
}

/// Replaces the literals in `text` with `?`. To classify a token we look back at the output, not at
/// the input, so that normalizing the result again does not change it.
fn normalize<'a>(mut text: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    while let Some(&first) = text.first() {
        let (length, is_literal) = match first {
            b'0'..=b'9' => (number_length(text), true),
            b'-' if is_sign(out, text) => (1 + number_length(&text[1..]), true),
            b'\'' if opens_string(out) => {
                (quoted_length(text, matches!(out.last(), Some(b'E' | b'e'))), true)
            }
            b'"' => {
                let length = quoted_length(text, true);
                (length, !is_quoted_name(out, text, length))
            }
            _ => (count(text, is_in_word).max(1), false),
        };
        let (token, rest) = text.split_at(length);
        out.extend_from_slice(if is_literal { b"?" } else { token });
        text = rest;
    }
    out
}

/// Whether `byte` can be part of a word. Digits count, so `t1` and `$1` are not normalized.
fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$".contains(byte) || !byte.is_ascii()
}

fn count(text: &[u8], fits: fn(&u8) -> bool) -> usize {
    text.iter().take_while(|byte| fits(byte)).count()
}

/// Whether the `-` that starts `text` is a number's sign, rather than an operator or a hyphen.
fn is_sign(before: &[u8], text: &[u8]) -> bool {
    let follows_operand = before.last().is_some_and(|it| is_in_word(it) || b"?)]".contains(it));
    !follows_operand && text.get(1).is_some_and(u8::is_ascii_digit)
}

fn number_length(text: &[u8]) -> usize {
    if let [b'0', b'x' | b'X', digits @ ..] = text {
        return 2 + count(digits, u8::is_ascii_hexdigit);
    }
    let mut length = count(text, u8::is_ascii_digit);
    loop {
        let separator = match text[length..] {
            [b'.' | b'e' | b'E', b'0'..=b'9', ..] => 1,
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => 2,
            _ => return length,
        };
        length += separator + count(&text[length + separator..], u8::is_ascii_digit);
    }
}

/// Whether a `'` after `before` opens a string. After a word it is an apostrophe, unless that word
/// is an SQL string prefix such as `E` or `X`.
fn opens_string(before: &[u8]) -> bool {
    match before {
        [.., one, other] if is_in_word(one) && is_in_word(other) => false,
        [.., last] if is_in_word(last) => b"BENXbenx".contains(last),
        _ => true,
    }
}

/// The length of the quoted string that starts `text`. An unclosed string takes all of `text`.
fn quoted_length(text: &[u8], has_escapes: bool) -> usize {
    let quote = text[0];
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        let is_doubled = byte == quote && text.get(at + 1) == Some(&quote);
        if is_doubled || (has_escapes && byte == b'\\') {
            at += 2;
        } else if byte == quote {
            return at + 1;
        } else {
            at += 1;
        }
    }
    text.len()
}

/// Whether the first `length` bytes of `text` are a double-quoted name, such as an SQL table or a
/// JSON key. A name is a single word, in a position where no value is expected.
fn is_quoted_name(before: &[u8], text: &[u8], length: usize) -> bool {
    let [b'"', name @ .., b'"'] = &text[..length] else { return false };
    let is_word =
        name.first().is_some_and(|it| !it.is_ascii_digit()) && name.iter().all(is_in_word);
    let follows_operator = before.trim_ascii_end().last().is_some_and(|it| b"=:<>".contains(it));
    is_word && (!follows_operator || text.get(length) == Some(&b'.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &[u8]) -> Vec<u8> {
        normalize(text, &mut Vec::new()).to_vec()
    }

    #[test]
    fn literals_go_and_names_stay() {
        for (text, expected) in [
            ("SET b = b + -4123 WHERE aid = 7;", "SET b = b + ? WHERE aid = ?;"),
            ("VALUES (1.5, -2e-9, 0xFF, a-1, (b)-2)", "VALUES (?, ?, ?, a-?, (b)-?)"),
            ("select c1 from t_2 where é3 = $1", "select c1 from t_2 where é3 = $1"),
            (r"'it''s', 'C:\', E'a\'b', ''", "?, ?, E?, ?"),
            (r#"from "t" where "t"."a" = "u"."b""#, r#"from "t" where "t"."a" = "u"."b""#),
            (r#"{"id": "bob", "n": [3, "a \" b"]}"#, r#"{"id": ?, "n": [?, ?]}"#),
            ("can't reach 10.0.0.1 in 30ms", "can't reach ? in ?ms"),
            ("GET /users/42/v2", "GET /users/?/v2"),
            ("name = 'cut sho", "name = ?"),
        ] {
            assert_eq!(String::from_utf8_lossy(&of(text.as_bytes())), expected);
        }
    }

    /// Normalizing must be idempotent, as `delay` normalizes a start's values again at its end.
    #[test]
    fn a_second_pass_changes_nothing() {
        const BYTES: &[u8] = b"01xeE-+.'\"\\ a=?\xff";
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let text: Vec<u8> =
                (0..random.usize(..10)).map(|_| BYTES[random.usize(..BYTES.len())]).collect();
            let once = of(&text);
            assert_eq!(of(&once), once, "{}", text.escape_ascii());
        }
    }
}
