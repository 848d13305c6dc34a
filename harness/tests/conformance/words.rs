//! The program whose arguments fire its markers, and contracts for it.

use std::process::Command;

use sdt_test_support::Scratch;

use crate::run_text;

pub(crate) const HEAD: &str = "version = 1\nbinary = 'words'\n";

pub(crate) const MARKERS: &str = "[markers]\n't:start'.args = ['n']\n't:done'.args = ['n']\n\
    't:dep'.args = ['n']\n't:phase'.args = ['n']\n't:key'.args = ['text: str']\n";

pub(crate) fn build() -> Scratch {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/check/words.c", &["-O1"], "words");
    scratch
}

/// `args = [...]` for these steps.
pub(crate) fn args(steps: &str) -> String {
    format!("args = {:?}", Vec::from_iter(steps.split_whitespace()))
}

/// A contract with one scenario, which takes these `steps` and has these `keys`.
pub(crate) fn contract(steps: &str, keys: &str) -> String {
    format!("{HEAD}{MARKERS}[[scenario]]\nname = 'a'\n{}\n{keys}\n", args(steps))
}

pub(crate) fn check(scratch: &Scratch, steps: &str, keys: &str, backend: &str) -> Command {
    run_text(scratch, &contract(steps, keys), backend)
}
