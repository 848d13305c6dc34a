//! The contract that `sdt-check init` is generating, and its conversion to TOML.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use sdt_tracer::{ElfFile, Result, Site, Type};

use super::head::Head;
use super::toml::{comment, list, string};
use crate::files::{Files, Sites};
use crate::lint;
use crate::report::Code;

/// One marker's table under `[markers]` in the contract being generated.
#[derive(Default)]
pub(super) struct Entry {
    pub(super) comments: Vec<String>,
    /// The argument types, or `None` to write no `args` key. An item is `None` if a contract cannot
    /// express that type.
    pub(super) types: Option<Vec<Option<String>>>,
    /// Temporary `args` entries that read each possible pointer as a string, to help guess types.
    pub(super) fields: Vec<String>,
    allow: BTreeSet<Code>,
    /// The `xfail` line, if the build differs from the provider file.
    pub(super) xfail: Option<String>,
    /// Whether a provider file declares the marker. If so, an empty table is not written.
    is_declared: bool,
}

pub(super) struct Draft {
    top: String,
    pub(super) entries: BTreeMap<String, Entry>,
    pub(super) scenario: String,
}

impl Entry {
    fn new(places: &[Sites<'_>], is_declared: bool) -> Self {
        let mut entry = Self { is_declared, ..Self::default() };
        for (file, sites) in places {
            let faults = lint::faults(file, sites).into_iter().chain(lint::no_base(file, sites));
            entry
                .allow
                .extend(faults.map(|it| it.code).filter(|code| Code::ALLOWABLE.contains(code)));
        }
        if is_declared {
            return entry;
        }
        let sites: Vec<&Site> = places.iter().flat_map(|(_, sites)| sites).copied().collect();
        let types = lint::common_types(&sites);
        if types.as_ref().is_none_or(|types| types.contains(&None)) {
            entry.comments.push(format!("Its sites disagree: {}.", lint::signatures(&sites)));
        }
        let written =
            |ty: Option<Type>| Some(ty?.to_string()).filter(|it| it.parse::<Type>().is_ok());
        entry.types = types.map(|types| types.into_iter().map(written).collect());
        entry
    }

    fn write(&self, name: &str, text: &mut String) {
        if self.is_declared
            && self.comments.is_empty()
            && self.allow.is_empty()
            && self.xfail.is_none()
        {
            return;
        }
        let _ = writeln!(text, "\n[markers.{}]", string(name));
        text.extend(self.comments.iter().map(|it| comment(it)));
        if let Some(types) = &self.types {
            let args = (1..).zip(types).map(|(number, ty): (usize, _)| match ty {
                Some(ty) => format!("arg{number}: {ty}"),
                None => format!("arg{number}"),
            });
            let _ = writeln!(text, "args = {}", list(args.chain(self.fields.iter().cloned())));
        }
        text.extend(self.xfail.clone());
        if !self.allow.is_empty() {
            let allow = list(self.allow.iter().map(|code| code.name()));
            let _ = writeln!(text, "allow = {allow}  # `sdt-check lint` says how to fix it");
        }
    }
}

impl Draft {
    /// Starts a draft that lists each marker in the project's own ELF and provider files.
    pub(super) fn new(head: &Head<'_>, files: &Files) -> Result<Self> {
        let mut top = head.top()?;
        let own = files.own();
        let mut declared: BTreeSet<String> = BTreeSet::new();
        if !head.options.providers.is_empty() {
            let contract = head.parse(top.clone(), files)?;
            declared.extend(contract.markers.values().map(|rule| rule.name.clone()));
        }
        let is_own = |file: &ElfFile| own.iter().any(|it| it.path() == file.path());
        let providers: BTreeSet<&str> =
            own.iter().flat_map(|it| it.sites()).map(|it| &*it.provider).collect();
        let mut entries: BTreeMap<String, Entry> = BTreeMap::new();
        let mut is_exhaustive = files.missing.is_empty();
        for (name, places) in files.by_marker() {
            let is_declared = declared.contains(&name);
            if is_declared || places.iter().any(|(file, _)| is_own(file)) {
                let mut entry = Entry::new(&places, is_declared);
                if !is_declared && !declared.is_empty() {
                    entry.comments.push("No provider file declares it.".to_owned());
                }
                entries.insert(name, entry);
            } else {
                is_exhaustive &= !providers.contains(&*places[0].1[0].provider);
            }
        }
        for name in declared {
            entries.entry(name).or_insert_with(|| Entry::new(&[], true));
        }
        if is_exhaustive {
            top += "exhaustive = true\n";
        }
        Ok(Self { top, entries, scenario: String::new() })
    }

    pub(super) fn comment(&mut self, marker: &str, text: String) {
        if let Some(entry) = self.entries.get_mut(marker) {
            entry.comments.push(text);
        }
    }

    pub(super) fn text(&self, head: &Head<'_>) -> String {
        let mut text = String::from("# Check it with `sdt-check run`.");
        if head.options.providers.is_empty() {
            text += " Give the arguments names of your own, and check the pointers'\n\
                     # types: ptr, str, bytes[N], or str[len] where another argument is the length.";
        }
        text += "\n";
        text += &self.top;
        for (name, entry) in &self.entries {
            entry.write(name, &mut text);
        }
        text + &self.scenario
    }
}
