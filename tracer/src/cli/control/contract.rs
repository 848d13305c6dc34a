//! Gets the events of a contract by running `sdt-check`, which has the only contract parser.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::live::LiveOptions;

/// What `sdt-check events` prints.
#[derive(Deserialize)]
struct Listed {
    events: Vec<String>,
    files: Vec<PathBuf>,
}

pub(super) fn add_events(contract: &Path, program: &Path, options: &mut LiveOptions) -> Result<()> {
    let beside = std::env::current_exe()?.with_file_name("sdt-check");
    let checker: OsString = if beside.is_file() { beside.into() } else { "sdt-check".into() };
    let mut command = Command::new(checker);
    command.args(["events", "--program"]).arg(program).arg("--").arg(contract);
    let output = command.stdin(Stdio::null()).output().map_err(|error| {
        Error::new(format!("cannot run sdt-check, which reads contracts: {error}"))
            .with_remedy("install it beside sdt-trace, or on PATH")
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let words: Vec<&str> = said.split_whitespace().collect();
        return Err(Error::new(words.join(" ")));
    }
    let listed: Listed = serde_json::from_slice(&output.stdout).map_err(Error::new)?;
    options.events.extend(listed.events);
    options.files.extend(listed.files);
    Ok(())
}
