//! The command-line flags that control how a contract is read.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::checker::Checker;
use crate::contract::variables::{BINARY, CONTRACT_DIR, assignment, is_name};

#[derive(Debug, Args)]
pub(super) struct SettingsArgs {
    /// Use this file in place of the contract's binary
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Give ${NAME} in the contract a value; may be repeated
    #[arg(short = 'D', long = "define", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
    /// Say that the build has this flavour, for the contract's `when`; may be repeated
    #[arg(long = "flavor", alias = "flavour", value_name = "NAME", value_delimiter = ',')]
    flavors: Vec<String>,
}

fn variable(text: &str) -> Result<(String, String), String> {
    match assignment(text)? {
        (name, _) if !is_name(&name) => Err("a name has letters, digits, `_` and `-`".into()),
        (name, _) if [BINARY, CONTRACT_DIR].contains(&&*name) => {
            Err("sdt-check sets this one".into())
        }
        variable => Ok(variable),
    }
}

impl SettingsArgs {
    pub(super) fn checker(&self, contract: &Path) -> Checker {
        let mut checker = Checker::new(contract);
        if let Some(path) = &self.binary {
            checker = checker.binary(path);
        }
        // Ignore empty names, since a build script may pass `--flavor ''`.
        let flavors = self.flavors.iter().filter(|flavor| !flavor.is_empty());
        let checker = flavors.fold(checker, Checker::flavor);
        self.variables.iter().fold(checker, |checker, (name, value)| checker.define(name, value))
    }
}
