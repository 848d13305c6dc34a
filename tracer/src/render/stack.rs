//! Call stacks, innermost frame first.

use std::io::{self, Write};
use std::path::Path;

use serde_json::{Value as Json, json};

use crate::event::Context;
use crate::symbols::{Frame, Place, Symbolizer};

pub(crate) fn frames(
    cx: &Context,
    names: &mut Symbolizer,
    places: impl Iterator<Item = Place>,
) -> Vec<Frame> {
    places.flat_map(|place| names.frames(cx, place).to_vec()).collect()
}

/// A frame's name, with its source line if it has one. It is not escaped.
pub(crate) fn label(frame: &Frame) -> String {
    match &frame.source {
        Some((file, line)) => format!("{} at {file}:{line}", frame.name()),
        None => frame.name(),
    }
}

pub(crate) fn write_text(out: &mut dyn Write, frames: &[Frame]) -> io::Result<()> {
    frames.iter().try_for_each(|frame| writeln!(out, "    {frame}"))
}

pub(crate) fn json(frames: &[Frame]) -> Json {
    frames.iter().map(frame_json).collect()
}

/// The form that frames have in every JSON report.
pub(super) fn frame_json(frame: &Frame) -> Json {
    json!({
        "name": frame.name(),
        "binary": frame.binary.as_deref().map(Path::to_string_lossy),
        "file": frame.source.as_ref().map(|(file, _)| file),
        "line": frame.source.as_ref().map(|(_, line)| line),
        "inlined": frame.inlined,
    })
}
