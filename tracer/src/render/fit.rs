//! Fits a table to a terminal: long values are shortened, and minor columns give way.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The space between two columns.
pub(super) const GAP: usize = 2;
/// Text is shortened to this width before a minor column goes, to the next before a major one
/// does, and to the last when only the essential ones are left.
const TEXT_WIDTHS: [usize; 3] = [32, 16, 6];

/// How readily a column gives way. Among equals, the lower number goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Importance {
    Minor(u8),
    Major(u8),
    Essential,
}

/// What a column would like.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub(super) width: usize,
    /// Only text can be shortened. Part of a number would be another number.
    pub(super) is_text: bool,
    pub(super) importance: Importance,
}

/// The width of each column in a terminal that is `room` wide; `None` for one that is left out.
pub(super) fn widths(columns: &[Demand], room: usize) -> Vec<Option<usize>> {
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

/// `text` in at most `width` cells. Its middle goes, because names often differ only at their ends.
pub(super) fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let tail_width = width.saturating_sub(1) / 3;
    let head: String = take(text.chars(), width.saturating_sub(1 + tail_width)).collect();
    let tail: Vec<char> = take(text.chars().rev(), tail_width).collect();
    format!("{head}…{}", tail.iter().rev().collect::<String>())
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
}
