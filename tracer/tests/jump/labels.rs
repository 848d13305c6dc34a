//! Where the code of a program can be entered, by the word of its compiler and of binutils.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::process::Command;

use sdt_test_support::Run;

/// The start of the labels that [`mark_tail_calls`] adds.
const TAIL_CALL: &str = ".Ltail_call";

/// One instruction as `objdump` prints it, for x86-64 or aarch64.
#[derive(Debug)]
pub(crate) struct Line(String);

impl Line {
    fn mnemonic(&self) -> &str {
        let prefixes = ["notrack", "bnd", "repz", "data16", "cs", "addr32", "rex.W"];
        self.0.split_whitespace().find(|word| !prefixes.contains(word)).unwrap_or_default()
    }

    fn is_call(&self) -> bool {
        matches!(self.mnemonic(), "call" | "bl" | "blr")
    }

    pub(crate) fn is_return(&self) -> bool {
        matches!(self.mnemonic(), "ret" | "retaa" | "retab")
    }

    pub(crate) fn is_jump(&self) -> bool {
        let mnemonic = self.mnemonic();
        matches!(mnemonic, "b" | "br")
            || ["j", "b.", "cbz", "cbnz", "tbz", "tbnz"].iter().any(|it| mnemonic.starts_with(it))
    }

    pub(crate) fn always_leaves(&self) -> bool {
        matches!(self.mnemonic(), "ret" | "jmp")
    }

    pub(crate) fn is_padding(&self) -> bool {
        self.mnemonic().starts_with("nop")
            || self.mnemonic() == "int3"
            || self.0.ends_with("%ax,%ax")
    }

    /// Where a direct jump leads.
    pub(crate) fn jump_target(&self) -> Option<u64> {
        if !self.is_jump() || self.0.contains(" *") {
            return None;
        }
        let address = self.0.split_once(" <")?.0.split_whitespace().next_back()?;
        Some(u64::from_str_radix(address, 16).unwrap())
    }
}

pub(crate) struct Labels {
    /// Each instruction, by address.
    pub(crate) listing: BTreeMap<u64, Line>,
    /// Each function, label in use and return address, with its name.
    pub(crate) entries: BTreeMap<u64, String>,
    /// How often the assembly refers to the local labels at each address.
    pub(crate) uses: HashMap<u64, usize>,
    /// The instructions that the compiler calls tail calls.
    pub(crate) tail_calls: HashSet<u64>,
    /// Each function and each fragment of one, such as a cold part.
    symbols: BTreeMap<u64, String>,
    /// The addresses in `symbols` that belong to each function.
    parts: HashMap<String, Vec<u64>>,
}

impl Labels {
    /// `program` was built from `assembly` alone, and has kept its local labels. `tools` is the
    /// prefix of the binutils for its processor.
    pub(crate) fn of(program: &Path, assembly: &str, tools: &str) -> Self {
        let output = |tool: &str, flags: &[&str]| {
            Command::new(format!("{tools}{tool}")).args(flags).arg(program).run().exits(0).stdout
        };
        let used = used_labels(assembly);
        let mut entries = BTreeMap::new();
        let mut uses: HashMap<u64, usize> = HashMap::new();
        let mut tail_calls = HashSet::new();
        let mut symbols = BTreeMap::new();
        let table = output("nm", &["--defined-only", "--special-syms"]);
        assert!(table.contains(" t .L"), "no local label was kept");
        for line in table.lines() {
            if let [address, "t" | "T" | "W", name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] {
                let address = u64::from_str_radix(address, 16).unwrap();
                // On aarch64, `$x` and `$d` tell code from data.
                let is_symbol = !name.starts_with(".L") && !name.starts_with('$');
                if is_symbol || used.contains_key(name) {
                    entries.insert(address, name.to_owned());
                }
                *uses.entry(address).or_default() += used.get(name).unwrap_or(&0);
                // An empty cold part has the address of whatever follows it.
                if is_symbol && (function_of(name) == name || !symbols.contains_key(&address)) {
                    symbols.insert(address, name.to_owned());
                }
                if name.starts_with(TAIL_CALL) {
                    tail_calls.insert(address);
                }
            }
        }
        let mut listing = BTreeMap::new();
        let mut follows_call = false;
        for line in output("objdump", &["-d", "--no-show-raw-insn", "-j", ".text"]).lines() {
            let Some((address, text)) = line.trim_start().split_once(":\t") else { continue };
            let address = u64::from_str_radix(address, 16).unwrap();
            if follows_call {
                entries.entry(address).or_insert_with(|| "a return address".to_owned());
            }
            let line = Line(text.trim_end().to_owned());
            follows_call = line.is_call();
            listing.insert(address, line);
        }
        symbols.retain(|address, _| listing.contains_key(address));
        let mut parts: HashMap<String, Vec<u64>> = HashMap::new();
        for (&address, name) in &symbols {
            parts.entry(function_of(name).to_owned()).or_default().push(address);
        }
        Self { listing, entries, uses, tail_calls, symbols, parts }
    }

    /// Where each function starts.
    pub(crate) fn functions(&self) -> impl Iterator<Item = u64> {
        self.symbols.iter().filter(|(_, name)| function_of(name) == *name).map(|(&start, _)| start)
    }

    /// The name of the function that has the instruction at `address`.
    pub(crate) fn owner(&self, address: u64) -> &str {
        function_of(self.symbols.range(..=address).next_back().unwrap().1)
    }

    /// Each instruction of `function`, and whether it lies in one of the function's fragments.
    pub(crate) fn instructions_of(&self, function: &str) -> impl Iterator<Item = (u64, bool)> {
        self.parts[function].iter().flat_map(move |&start| {
            let end = self.symbols.range(start + 1..).next().map_or(u64::MAX, |(&end, _)| end);
            let is_fragment = self.symbols[&start] != function;
            self.listing.range(start..end).map(move |(&address, _)| (address, is_fragment))
        })
    }
}

/// The function that a symbol belongs to. gcc splits off `.cold`, and clang `.__part.N` and `.eh`.
fn function_of(symbol: &str) -> &str {
    let whole = symbol.strip_suffix(".cold").or(symbol.strip_suffix(".eh")).unwrap_or(symbol);
    whole.split(".__part.").next().unwrap()
}

/// Puts a label on each tail call, which clang's comments name, and those of `gcc -dp`.
pub(crate) fn mark_tail_calls(assembly: &str) -> String {
    let mark = |(number, line): (usize, &str)| {
        let is_tail_call = line.ends_with("TAILCALL") || line.contains("*sibcall");
        if is_tail_call { format!("{TAIL_CALL}{number}:\n{line}\n") } else { format!("{line}\n") }
    };
    assembly.lines().enumerate().map(mark).collect()
}

/// The local labels that an instruction or data refers to, each with a count. The others only describe code.
fn used_labels(assembly: &str) -> HashMap<&str, usize> {
    let mut used = HashMap::new();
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
                for label in labels.filter(|word| word.starts_with(".L")) {
                    *used.entry(label).or_default() += 1;
                }
            }
            field = field.map(|at| at + 1);
        }
    }
    used
}
