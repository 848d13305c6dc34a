//! Opens the output for a report, and prints the report's gaps and notes.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::exit::{self, Outcome};
use super::source::Source;
use crate::cli::destination::Output;
use crate::error::Result;
use crate::event::Quality;
use crate::files::FileUses;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum TableFormat {
    #[default]
    Text,
    Json,
    Csv,
}

/// The formats of a table whose rows can be call stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum StackFormat {
    #[default]
    Text,
    Json,
    Csv,
    Folded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum TextOrJson {
    #[default]
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
pub(super) struct OutputFlag {
    /// Write here instead of standard output; an older file stays until the new one is whole
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl OutputFlag {
    /// Opens the output. Fails if it would overwrite one of `files`, so call it before tracing.
    pub(super) fn open(&self, files: &mut FileUses) -> Result<Output> {
        files.writes_output(self.output.as_deref(), "the report")?;
        Output::create(self.output.as_deref())
    }

    /// Like [`Self::open`], for a command whose only other files are those of `source`.
    pub(super) fn open_for(&self, source: &Source) -> Result<Output> {
        self.open(&mut source.files()?)
    }
}

pub(super) fn open_heatmap(path: Option<&Path>, files: &mut FileUses) -> Result<Option<Output>> {
    if path.is_none() {
        return Ok(None);
    }
    files.writes_output(path, "the heat map")?;
    Output::create(path).map(Some)
}

/// Commits the report, and prints its gaps and notes on standard error. They are also appended to a
/// text report that goes to a file, since whoever reads the file later will not see the terminal.
pub(super) fn finish(mut out: Output, is_text: bool, quality: &Quality) -> Result<Outcome> {
    if is_text && out.is_file() {
        quality.remarks().iter().try_for_each(|remark| writeln!(out, "{remark}"))?;
    }
    out.commit()?;
    Ok(conclude(quality))
}

/// Like [`finish`], but omits warnings about times and paths, for a report that shows neither.
pub(super) fn finish_untimed(out: Output, is_text: bool, quality: &Quality) -> Result<Outcome> {
    let mut quality = Quality { distorted: false, ..quality.clone() };
    quality.drop_path_notes();
    finish(out, is_text, &quality)
}

pub(super) fn conclude(quality: &Quality) -> Outcome {
    for remark in quality.remarks().iter() {
        exit::warn(format_args!("sdt-trace: {remark}"));
    }
    if quality.is_complete() { Outcome::Complete } else { Outcome::Incomplete }
}
