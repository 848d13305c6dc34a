//! The subcommands that both commands have: `completions` and `man`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use crate::error::{During, Result};

/// Print a completion script for a shell
#[derive(Debug, clap::Args)]
pub struct Completions {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

impl Completions {
    /// Prints the script for `command`.
    pub fn run(&self, mut command: clap::Command) -> Result<()> {
        // Through a buffer, because the generator panics on a write error.
        let mut script = Vec::new();
        let name = command.get_name().to_owned();
        // For bash, it spells a hyphen in the name in two ways, and no subcommand then completes.
        let is_bash = self.shell == clap_complete::Shell::Bash;
        let alias = if is_bash { name.replace('-', "_") } else { name.clone() };
        clap_complete::generate(self.shell, &mut command, &alias, &mut script);
        let script =
            String::from_utf8_lossy(&script).replace(&format!(" {alias}\n"), &format!(" {name}\n"));
        Ok(io::stdout().write_all(script.as_bytes())?)
    }
}

/// Write the man pages into a directory
#[derive(Debug, clap::Args)]
pub struct Manual {
    /// Where to write them; it is made if need be
    directory: PathBuf,
}

impl Manual {
    /// Writes a page for `command`, and one for each subcommand.
    pub fn run(&self, command: clap::Command) -> Result<()> {
        fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(command, &self.directory))
            .during(|| format!("cannot write man pages in {}", self.directory.display()))
    }
}
