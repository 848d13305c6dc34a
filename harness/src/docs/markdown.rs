//! A Markdown table of a contract's markers.

use sdt_tracer::internal::safe;

use crate::contract::{MarkerRule, Markers};

fn cell(text: &str) -> String {
    safe(&text.split_whitespace().collect::<Vec<_>>().join(" ")).replace('|', "\\|")
}

fn code(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    let padding = if longest > 0 { " " } else { "" };
    format!("{fence}{padding}{}{padding}{fence}", cell(text))
}

/// Keeps the Markdown in `text`, but escapes `<` outside code spans so that no HTML gets through.
fn prose(text: &str) -> String {
    let spans: Vec<&str> = text.split('`').collect();
    let is_code = |at: usize| at % 2 == 1 && at + 1 < spans.len();
    let escape = |(at, span): (usize, &&str)| {
        if is_code(at) { (*span).to_owned() } else { span.replace('<', "&lt;") }
    };
    let escaped = spans.iter().enumerate().map(escape);
    cell(&escaped.collect::<Vec<_>>().join("`"))
}

fn row(rule: &MarkerRule) -> String {
    let params: Vec<String> = rule.params.iter().map(ToString::to_string).collect();
    let arguments = match (params.is_empty(), rule.has_arguments()) {
        (false, _) => code(&params.join(", ")),
        (true, true) => "none".to_owned(),
        (true, false) => "not stated".to_owned(),
    };
    let when = Some(&rule.when.text).filter(|when| !when.is_empty());
    let sentences = [
        rule.description.as_deref().map(prose),
        when.map(|when| format!("Only in the flavour {}.", code(when))),
        rule.xfail.as_ref().map(|xfail| format!("Known fault: {}", prose(&xfail.value.reason))),
    ];
    let description = Vec::from_iter(sentences.into_iter().flatten()).join(" ");
    format!("| {} | {arguments} | {description} |\n", code(&rule.name))
}

/// Formats the Markdown table of markers. It covers every build flavour.
pub(crate) fn table(markers: &Markers) -> String {
    let rows = markers.values().filter(|rule| !rule.absent).map(row);
    "| Marker | Arguments | Description |\n|---|---|---|\n".to_owned() + &rows.collect::<String>()
}

/// A diff between `table` and its copy in `page`; `None` if the page has an exact copy.
pub(crate) fn difference(page: &str, table: &str) -> Option<String> {
    let lines: Vec<&str> = page.lines().map(str::trim).collect();
    let wanted: Vec<&str> = table.lines().collect();
    let blocks = lines.split(|line| !line.starts_with('|'));
    let tables: Vec<&[&str]> = blocks.filter(|block| block.first() == wanted.first()).collect();
    if tables.contains(&&wanted[..]) {
        return None;
    }
    let found = tables.first().copied().unwrap_or_default();
    let [old, new] = [found, &wanted]
        .map(|rows| rows.iter().map(|row| format!("{}\n", safe(row))).collect::<String>());
    Some(similar::TextDiff::from_lines(&old, &new).unified_diff().context_radius(1).to_string())
}
