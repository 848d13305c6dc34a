//! Fits a table to a terminal, by shortening long values and dropping less important columns.

use std::collections::{BTreeMap, BTreeSet};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub(crate) const GAP: usize = 2;
/// The widths that text is truncated to as space runs out. The first applies before minor columns
/// are dropped, the second before major columns are dropped, and the third is the minimum.
const TEXT_WIDTHS: [usize; 3] = [32, 16, 6];

/// The order in which a narrow terminal drops columns: minor before major, and lower numbers first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Importance {
    Minor(u8),
    Major(u8),
    Essential,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) width: usize,
    /// Whether the column is text, which may be shortened. A shortened number would be misread.
    pub(crate) is_text: bool,
    pub(crate) importance: Importance,
}

/// Each column's width in a terminal `room` characters wide, or `None` if the column is dropped.
pub(crate) fn widths(columns: &[Demand], room: usize) -> Vec<Option<usize>> {
    let mut shown: Vec<usize> = (0..columns.len()).collect();
    let width = |at: usize, text_width: usize| match columns[at] {
        Demand { is_text: true, width, .. } => width.min(text_width),
        Demand { width, .. } => width,
    };
    let fits = |shown: &[usize], text_width: usize| {
        shown.iter().map(|&at| width(at, text_width) + GAP).sum::<usize>() <= room + GAP
    };
    while let Some(&least) = shown.iter().min_by_key(|&&at| columns[at].importance) {
        let text_width = match columns[least].importance {
            Importance::Minor(_) => TEXT_WIDTHS[0],
            Importance::Major(_) => TEXT_WIDTHS[1],
            Importance::Essential => break,
        };
        if fits(&shown, text_width) {
            break;
        }
        shown.retain(|&at| at != least);
    }
    let text_width =
        (TEXT_WIDTHS[2]..=room).rfind(|&it| fits(&shown, it)).unwrap_or(TEXT_WIDTHS[2]);
    (0..columns.len()).map(|at| shown.contains(&at).then(|| width(at, text_width))).collect()
}

/// Shortens `text` to `width` cells by cutting its middle, since names often differ at their ends.
pub(crate) fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let tail_width = width.saturating_sub(1) / 3;
    let head: String = take(text.chars(), width.saturating_sub(1 + tail_width)).collect();
    let tail: Vec<char> = take(text.chars().rev(), tail_width).collect();
    format!("{head}…{}", tail.iter().rev().collect::<String>())
}

/// Shortens a column's cells, but keeps different values distinct. If several would look the same,
/// each is shown from the point where they differ. Any that still look the same are numbered.
pub(crate) fn shorten_column(cells: &[String], width: usize) -> Vec<String> {
    let mut short: BTreeMap<&str, String> =
        cells.iter().map(|cell| (cell.as_str(), shorten(cell, width))).collect();
    for values in alike(&short) {
        let start = start_of_difference(&values, width / 3);
        for value in values {
            short.insert(value, shorten(&format!("…{}", &value[start..]), width));
        }
    }
    for (number, value) in (1..).zip(alike(&short).into_iter().flatten()) {
        let suffix = format!(" #{number}");
        short.insert(value, shorten(value, width.saturating_sub(suffix.len())) + &suffix);
    }
    cells.iter().map(|cell| short[cell.as_str()].clone()).collect()
}

/// Finds the sets of different values that were shortened to the same text.
fn alike<'a>(short: &BTreeMap<&'a str, String>) -> Vec<BTreeSet<&'a str>> {
    let mut groups: BTreeMap<&str, BTreeSet<&'a str>> = BTreeMap::new();
    for (&value, form) in short {
        groups.entry(form).or_default().insert(value);
    }
    groups.into_values().filter(|values| values.len() > 1).collect()
}

/// The byte offset at which to start showing `values`: the start of the first word that differs,
/// but no more than `reach` characters before the first differing character.
fn start_of_difference(values: &BTreeSet<&str>, reach: usize) -> usize {
    // The set is sorted, so a prefix shared by the first and last values is shared by all.
    let Some((first, last)) = values.first().zip(values.last()) else { return 0 };
    let shared = first.chars().zip(last.chars()).take_while(|(one, other)| one == other);
    let end: usize = shared.map(|(c, _)| c.len_utf8()).sum();
    let word = first[..end].char_indices().rev().take_while(|(_, c)| c.is_alphanumeric());
    word.take(reach).last().map_or(end, |(at, _)| at)
}

fn take(chars: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    chars.scan(width, |left, c| {
        *left = left.checked_sub(c.width().unwrap_or(0))?;
        Some(c)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_are_shortened_by_their_cells() {
        assert_eq!(shorten("select 1 from stock", 10), "select…ock");
        assert_eq!(shorten("漢字漢字漢字漢字", 8), "漢字…字");
        assert_eq!(shorten("short", 5), "short");
    }

    #[test]
    fn values_that_differ_in_the_middle_are_shown_from_there() {
        let link = |kind| format!("libev:trigger_{kind} => libev:trigger_return");
        let cells = ["timeout_oneshot", "signal", "timeout_periodic", "timeout_oneshot"].map(link);
        let short = [
            "…oneshot => libev:…r_return",
            "libev:trigger_sign…r_return",
            "…periodic => libev…r_return",
            "…oneshot => libev:…r_return",
        ];
        assert_eq!(shorten_column(&cells, 27), short);
    }

    #[test]
    fn different_values_never_look_alike() {
        let filler = "é".repeat(20);
        let value = |n: usize| format!("{filler}{}{filler}{}{filler}", n / 4, n % 4);
        let cells: Vec<String> = (0..16).map(value).collect();
        for width in 6..70 {
            let short = shorten_column(&cells, width);
            assert!(short.iter().all(|it| it.width() <= width), "{short:?}");
            assert_eq!(BTreeSet::from_iter(&short).len(), cells.len(), "{short:?}");
        }
    }
}
