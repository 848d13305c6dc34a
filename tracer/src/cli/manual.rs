//! The `completions` and `man` subcommands, shared by `sdt-trace` and `sdt-check`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use crate::error::{During, Result};
use crate::files::{FileUses, replace_file};

/// Print a completion script for a shell
#[derive(Debug, clap::Args)]
pub struct Completions {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

impl Completions {
    /// Prints the script for `command`.
    pub fn run(&self, mut command: clap::Command) -> Result<()> {
        // Generate into a buffer, because the generator panics on a write error.
        let mut script = Vec::new();
        let name = command.get_name().to_owned();
        // The bash generator mangles hyphens in the command's name inconsistently, which breaks
        // subcommand completion. So generate with underscores, and then put the real name back.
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
    /// The output directory, which is created if it does not exist
    directory: PathBuf,
}

impl Manual {
    /// Writes a page for `command`, and one for each subcommand.
    pub fn run(&self, command: clap::Command) -> Result<()> {
        let mut command = command.disable_help_subcommand(true);
        command.build();
        let subcommands = command.get_subcommands().filter(|it| !it.is_hide_set());
        let mut files = FileUses::default();
        let mut pages = Vec::new();
        for command in subcommands.chain([&command]) {
            let page = clap_mangen::Man::new(command.clone());
            let path = self.directory.join(page.get_filename());
            files.writes(&path, format!("the page of `{}`", command.get_name()))?;
            let mut text = Vec::new();
            page.render(&mut text)?;
            pages.push((path, text));
        }
        fs::create_dir_all(&self.directory)
            .and_then(|()| pages.iter().try_for_each(|(path, text)| replace_file(path, text)))
            .during(|| format!("cannot write man pages in {}", self.directory.display()))
    }
}
