//! Renders call stacks, innermost frame first.

use std::io::{self, Write};
use std::path::Path;

use serde_json::{Value as Json, json};

use super::table::{Cell, Column};
use crate::analysis::stacks::Stack;
use crate::symbols::Frame;

/// Printed in place of the callers that unwinding did not reach.
const CUT: &str = "[stack ends early]";

pub(crate) fn write_text(out: &mut dyn Write, stack: &Stack) -> io::Result<()> {
    stack.frames.iter().try_for_each(|frame| writeln!(out, "    {frame}"))?;
    if stack.cut { writeln!(out, "    {CUT}") } else { Ok(()) }
}

/// The unescaped label of each frame, innermost first, then [`CUT`] if the stack ends early.
pub(crate) fn labels(stack: &Stack) -> impl DoubleEndedIterator<Item = String> {
    stack.frames.iter().map(Frame::label).chain(stack.cut.then(|| CUT.to_owned()))
}

pub(crate) fn json(frames: &[Frame]) -> Json {
    frames.iter().map(frame_json).collect()
}

pub(super) fn frame_json(frame: &Frame) -> Json {
    json!({
        "name": frame.name(),
        "binary": frame.binary.as_deref().map(Path::to_string_lossy),
        "file": frame.source.as_ref().map(|(file, _)| file),
        "line": frame.source.as_ref().map(|(_, line)| line),
        "inlined": frame.inlined,
    })
}

pub(super) fn data_cell(stack: &Stack) -> Cell {
    Cell::Custom(labels(stack).collect::<Vec<String>>().join(" < "), json(&stack.frames))
}

pub(super) fn columns() -> [Column; 3] {
    [Column::text("stack"), Column::data("stack"), Column::data("stack_cut")]
}

/// The cells for [`columns`]. Text output shows only the innermost frames, after `number`, under
/// which [`write_numbered`] prints the full stack.
pub(super) fn cells(stack: &Stack, number: usize) -> [Cell; 3] {
    const SHOWN: usize = 2;
    let names: Vec<String> = stack.frames.iter().take(SHOWN).map(Frame::name).collect();
    let text = format!("#{number} {}", names.join(" < "));
    let short = if names.is_empty() { Cell::Empty } else { Cell::Text(text) };
    [short, data_cell(stack), Cell::Flag(stack.cut)]
}

/// Writes the stack of each row that has one, headed by the row's number.
pub(super) fn write_numbered<'a>(
    out: &mut dyn Write,
    rows: impl Iterator<Item = Option<&'a Stack>>,
) -> io::Result<()> {
    for (number, stack) in (1_usize..).zip(rows) {
        if let Some(stack) = stack.filter(|stack| !stack.frames.is_empty()) {
            writeln!(out, "\n#{number}")?;
            write_text(out, stack)?;
        }
    }
    Ok(())
}
