//! Evaluates the expression of an `#if`, in which some macros may be unknown.

const MAX_DEPTH: usize = 32;

/// Binary operators, from the lowest precedence to the highest.
const OPERATORS: [&[&str]; 4] = [&["||"], &["&&"], &["==", "!="], &["<", "<=", ">", ">="]];

/// Evaluates a condition. Returns `None` if it needs an unknown macro or unsupported operator.
pub(super) fn evaluate(mut tokens: &[&str]) -> Option<bool> {
    let value = binary(&mut tokens, 0, 0).ok()??;
    tokens.is_empty().then_some(value != 0)
}

struct Unsupported;

/// The value of a subexpression. It is `Ok(None)` if it depends on an unknown macro.
type Evaluated = Result<Option<i64>, Unsupported>;

fn binary(tokens: &mut &[&str], level: usize, depth: usize) -> Evaluated {
    let Some(operators) = OPERATORS.get(level) else { return unary(tokens, depth) };
    let mut left = binary(tokens, level + 1, depth)?;
    while let Some(operator) = tokens.first().copied().filter(|it| operators.contains(it)) {
        *tokens = &tokens[1..];
        let right = binary(tokens, level + 1, depth)?;
        left = apply(operator, left, right).map(i64::from);
    }
    Ok(left)
}

fn apply(operator: &str, left: Option<i64>, right: Option<i64>) -> Option<bool> {
    let truths = [left, right].map(|side| side.map(|value| value != 0));
    match operator {
        "||" if truths.contains(&Some(true)) => Some(true),
        "&&" if truths.contains(&Some(false)) => Some(false),
        "||" | "&&" => truths[0].and(truths[1]),
        "==" => Some(left? == right?),
        "!=" => Some(left? != right?),
        "<" => Some(left? < right?),
        "<=" => Some(left? <= right?),
        ">" => Some(left? > right?),
        _ => Some(left? >= right?),
    }
}

fn unary(tokens: &mut &[&str], depth: usize) -> Evaluated {
    if depth >= MAX_DEPTH {
        return Err(Unsupported);
    }
    let first = tokens.split_off_first().ok_or(Unsupported)?;
    match *first {
        "!" => Ok(unary(tokens, depth + 1)?.map(|value| i64::from(value == 0))),
        "(" => {
            let value = binary(tokens, 0, depth + 1)?;
            tokens.split_off_first().filter(|&&last| last == ")").map(|_| value).ok_or(Unsupported)
        }
        text => Ok(number(text.trim_end_matches(['u', 'U', 'l', 'L']))),
    }
}

fn number(digits: &str) -> Option<i64> {
    match digits.strip_prefix("0x") {
        Some(hex) => i64::from_str_radix(hex, 16).ok(),
        None if digits.starts_with('0') => i64::from_str_radix(digits, 8).ok(),
        None => digits.parse().ok(),
    }
}
