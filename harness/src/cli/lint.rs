//! `sdt-check lint` and `sdt-check diff`, which need no contract.

use std::path::{Path, PathBuf};

use clap::Args;
use sdt_tracer::internal::FileUses;
use sdt_tracer::{ElfFile, Result};

use super::destination::Destination;
use crate::contract::suggest;
use crate::files::{self, Files};
use crate::report::{Code, Report, Verdict};
use crate::strict::is_strict;
use crate::{diff, lint};

/// Find faults in markers, without a contract
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  sdt-check lint build/server
  sdt-check lint --libs --allow perf-operand /usr/bin/ruby
  sdt-check lint --deny-warnings build/aarch64/*.so")]
pub(super) struct Lint {
    /// Executables or libraries, for any processor
    #[arg(required = true, value_name = "BINARY")]
    binaries: Vec<PathBuf>,
    /// Turn every warning into a failure
    #[arg(long)]
    deny_warnings: bool,
    /// Turn every skip into a failure, as SDT_STRICT=1 does
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    output: Destination,
}

/// Show the markers added, removed or retyped between two binaries
#[derive(Debug, Args)]
#[command(after_help = "\
Example:
  sdt-check diff /usr/bin/server build/server

The status is 1 if a marker was removed or retyped. A new one breaks nothing.")]
pub(super) struct Diff {
    /// The binary that tracing scripts were written for
    old: PathBuf,
    /// The binary that is to replace it
    new: PathBuf,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    output: Destination,
}

/// The options that `lint` and `diff` share: which files to check, and which findings to accept.
#[derive(Debug, Args)]
struct Scope {
    /// Take in the project's own libraries that a binary links
    #[arg(long)]
    libs: bool,
    /// Accept the findings that have this code; may be repeated
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = code)]
    allow: Vec<Code>,
}

fn code(name: &str) -> Result<Code, String> {
    let found = Code::ALL.iter().copied().find(|code| code.name() == name);
    found.ok_or_else(|| suggest(name, Code::ALL.iter().map(|code| code.name())))
}

impl Scope {
    fn open(&self, name: &Path, uses: &mut FileUses) -> Result<Files> {
        let path = files::locate(name, Path::new(""))?;
        let files = if self.libs {
            Files::open(&[path])?
        } else {
            Files { all: vec![files::open(&path)?], named: 1, missing: Vec::new() }
        };
        files.add_to(uses)?;
        Ok(files)
    }

    fn finish(&self, mut report: Report, files: &[&Files]) -> Report {
        let missing = files.iter().flat_map(|files| &files.missing);
        report.notes.extend(missing.map(|error| error.cause().to_owned()));
        report.allow(&self.allow);
        report
    }
}

impl Lint {
    fn lint(&self, files: &Files, is_strict: bool) -> Vec<Report> {
        let mut marked: Vec<&ElfFile> = files.own();
        marked.retain(|file| !file.sites().is_empty());
        if marked.is_empty() {
            marked.push(files.binary());
        }
        let report = |file: &ElfFile| {
            let mut report = self.scope.finish(lint::lint(file), &[files]);
            if self.deny_warnings {
                report.forbid(Verdict::Warning);
            }
            if is_strict {
                report.forbid(Verdict::Skipped);
            }
            report
        };
        marked.into_iter().map(report).collect()
    }

    pub(super) fn run(&self) -> Result<u8> {
        let is_strict = is_strict()? || self.strict;
        let mut uses = FileUses::default();
        let all = self.binaries.iter().map(|name| self.scope.open(name, &mut uses));
        let all: Vec<Files> = all.collect::<Result<_>>()?;
        self.output
            .report(uses, || Ok(all.iter().flat_map(|it| self.lint(it, is_strict)).collect()))
    }
}

impl Diff {
    pub(super) fn run(&self) -> Result<u8> {
        let mut uses = FileUses::default();
        let old = self.scope.open(&self.old, &mut uses)?;
        let new = self.scope.open(&self.new, &mut uses)?;
        self.output.report(uses, || {
            Ok(vec![self.scope.finish(diff::diff(&old.own(), &new.own()), &[&old, &new])])
        })
    }
}
