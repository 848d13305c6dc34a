//! Captures the output of one run in a temporary file, to show it if the run fails.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use super::progress;
use crate::error::{During, Result};
use crate::text::safe;

const SHOWN: u64 = 16 << 10;

pub(super) struct Transcript {
    /// `None` if the output goes straight to standard error.
    file: Option<File>,
}

impl Transcript {
    pub(super) fn new(is_passed_on: bool) -> Result<Self> {
        if is_passed_on {
            return Ok(Self { file: None });
        }
        let file = tempfile::tempfile().during(|| "cannot make a file for a command's output")?;
        Ok(Self { file: Some(file) })
    }

    /// A command's stdin, stdout and stderr. Stdin is empty, so that every run has the same input.
    pub(super) fn stdio(&self) -> Result<[File; 3]> {
        let output = || match &self.file {
            Some(file) => file.try_clone(),
            None => io::stderr().as_fd().try_clone_to_owned().map(File::from),
        };
        Ok([File::open("/dev/null")?, output()?, output()?])
    }

    pub(super) fn show(&self) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let length = file.metadata()?.len();
        let skipped = length.saturating_sub(SHOWN);
        let mut bytes = vec![0; (length - skipped) as usize];
        file.read_exact_at(&mut bytes, skipped)?;
        if skipped > 0 {
            progress::say("sdt-trace: the end of that run's output; --show-output has all of it:");
        } else if length > 0 {
            progress::say("sdt-trace: the output of the run that failed:");
        }
        for line in String::from_utf8_lossy(&bytes).lines() {
            progress::say(&format!("  {}", safe(line)));
        }
        Ok(())
    }
}
