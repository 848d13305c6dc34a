//! Where the code of a program can be entered, by the word of its compiler and of binutils.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::process::Command;

use sdt_test_support::Run;

pub(crate) struct Labels {
    /// Where each instruction starts.
    pub(crate) instructions: Vec<u64>,
    /// Each function, label in use and return address, with its name.
    pub(crate) entries: BTreeMap<u64, String>,
}

impl Labels {
    /// `program` was built from `assembly` alone, and has kept its local labels.
    pub(crate) fn of(program: &Path, assembly: &str) -> Self {
        let output = |tool: &str, flags: &[&str]| {
            Command::new(tool).args(flags).arg(program).run().exits(0).stdout
        };
        let used = used_labels(assembly);
        let mut entries = BTreeMap::new();
        let symbols = output("nm", &["--defined-only", "--special-syms"]);
        assert!(symbols.contains(" t .L"), "no local label was kept");
        for line in symbols.lines() {
            if let [address, "t" | "T" | "W", name] = line.splitn(3, ' ').collect::<Vec<_>>()[..]
                && (used.contains(name) || !name.starts_with(".L"))
            {
                entries.insert(u64::from_str_radix(address, 16).unwrap(), name.to_owned());
            }
        }
        let mut instructions = Vec::new();
        let mut follows_call = false;
        for line in output("objdump", &["-d", "--no-show-raw-insn", "-j", ".text"]).lines() {
            let Some((address, text)) = line.trim_start().split_once(":\t") else { continue };
            let address = u64::from_str_radix(address, 16).unwrap();
            instructions.push(address);
            if follows_call {
                entries.entry(address).or_insert_with(|| "a return address".to_owned());
            }
            follows_call = text.split(' ').any(|word| word == "call");
        }
        Self { instructions, entries }
    }
}

/// The local labels that an instruction or data refers to. The others only describe code.
fn used_labels(assembly: &str) -> HashSet<&str> {
    let mut used = HashSet::new();
    let mut is_description = false;
    // In a table of call sites, which has four fields a row: a start, a length, a landing pad and
    // an action.
    let mut field: Option<usize> = None;
    for line in assembly.lines().map(|line| line.split('#').next().unwrap().trim()) {
        let first = line.split_whitespace().next().unwrap_or_default();
        if matches!(first, ".section" | ".text" | ".data") {
            is_description = line.contains(".debug_") || line.contains(".note.");
        } else if line.starts_with(".LLSDACSB") || line.starts_with(".Lcst_begin") {
            field = Some(0);
        } else if line.ends_with(':') {
            field = None;
        } else if !is_description && !matches!(first, "" | ".size" | ".loc") {
            let words = line.split(|c: char| !c.is_alphanumeric() && !"._$".contains(c));
            let labels = words.map(|word| word.trim_start_matches('$'));
            if field.is_none_or(|at| at % 4 == 2) {
                used.extend(labels.filter(|word| word.starts_with(".L")));
            }
            field = field.map(|at| at + 1);
        }
    }
    used
}
