//! Resolves event specs against ELF files, to list the probes that a back end must arm.

use std::collections::BTreeMap;
use std::rc::Rc;

mod aliases;
mod convention;
mod fetch;
mod folded;
mod functions;
mod matched;
mod passing;
mod positions;
mod structors;

pub(super) use fetch::Fetch;

use self::fetch::{Arguments, positional_types};
use super::extras::StackScope;
use super::not_found;
use super::search::Files;
use crate::arch::Isa;
use crate::elf::{ElfFile, Semaphore, Site};
use crate::error::{Error, Result};
use crate::event::{Kind, Origin, ProbeType, Quality, SYS_ENTER, SYS_EXIT, Topic};
use crate::spec::{Class, Spec, SpecIndex};
use crate::syscall::Futex;
use crate::units::{Address, FileOffset};

/// The probes and tracepoints that a capture will arm, with its settings.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(super) probes: Vec<Probe>,
    /// Every file that was searched, whether it has probes or not.
    pub(super) files: Vec<Rc<ElfFile>>,
    /// The marker and function specs, kept to match against files that are loaded later.
    pub(super) specs: Vec<Spec>,
    /// Specs that match nothing yet, each with the error to report if it never matches.
    pub(super) unresolved: Vec<(Spec, Error)>,
    /// The `tp:` specs, which name kernel tracepoints. Only the kernel knows what they match.
    pub(super) tracepoints: Vec<Spec>,
    pub(super) stack: bool,
    pub(super) buffer: Option<u64>,
    pub(super) extras: super::extras::Extras,
}

/// One probe at one place in a file. Probes may share an address, as a function and its alias do.
#[derive(Clone, Debug)]
pub(super) struct Probe {
    pub(super) kind: Kind,
    /// `Marker`, `Entry` or `Return`. Even for `Return`, `address` is the function's entry. In Go,
    /// the entry is the instruction after the stack check.
    pub(super) class: Class,
    pub(super) file: Rc<ElfFile>,
    pub(super) address: Address,
    pub(super) offset: FileOffset,
    /// Whether the site is a 1-byte nop followed by a 10-byte nop.
    pub(super) long_nop: bool,
    /// For `Return`, whether the function can reach itself again through direct tail calls.
    pub(super) is_in_cycle: bool,
    /// The marker's semaphore. It is in writable memory, but may have no file offset.
    pub(super) semaphore: Option<Semaphore>,
    pub(super) fetches: Vec<Fetch>,
}

impl Probe {
    /// The file's bytes, starting at the probed instruction.
    pub(super) fn code(&self) -> &[u8] {
        self.file.data().get(self.offset.0 as usize..).unwrap_or_default()
    }
}

impl Plan {
    /// Whether `tracepoints` asks for system calls, which every back end can trace.
    pub(super) fn wants_syscalls(&self) -> bool {
        self.tracepoints.iter().any(|spec| spec.matches(SYS_ENTER) || spec.matches(SYS_EXIT))
    }

    /// The first `tp:` spec that asks for more than the entry and exit of system calls.
    pub(super) fn kernel_event(&self) -> Option<&Spec> {
        // Require the literal `raw_syscalls:`, since a broader glob matches other tracepoints too.
        self.tracepoints.iter().find(|spec| {
            let is_syscall = spec.matches(SYS_ENTER) || spec.matches(SYS_EXIT);
            !(is_syscall && spec.pattern.starts_with("tp:raw_syscalls:"))
        })
    }

    pub(super) fn new(specs: &[Spec], files: &Files, quality: &mut Quality) -> Result<Self> {
        let (tracepoints, specs) =
            specs.iter().cloned().partition(|spec| spec.class == Class::Tracepoint);
        let mut plan = Self { tracepoints, specs, files: files.files.clone(), ..Self::default() };
        for file in &files.files {
            plan.probes.extend(plan.probes_in(file, quality)?);
        }
        let index = SpecIndex::new(&plan.specs);
        let mut is_found = vec![false; plan.specs.len()];
        for Probe { kind, .. } in &plan.probes {
            for at in index.candidates(&kind.name) {
                is_found[at] |= plan.specs[at].selects(kind);
            }
        }
        for (spec, is_found) in plan.specs.iter().zip(is_found) {
            if !is_found && !spec.optional {
                plan.unresolved.push((spec.clone(), not_found::explain(spec, files)?));
            }
        }
        Ok(plan)
    }

    /// Whether the plan probes markers or functions, and so depends on the files the target maps.
    pub(super) fn wants_code(&self) -> bool {
        !self.specs.is_empty()
    }

    pub(super) fn armed_files(&self) -> impl Iterator<Item = &Rc<ElfFile>> {
        self.probes.chunk_by(|one, other| Rc::ptr_eq(&one.file, &other.file)).map(|of| &of[0].file)
    }

    pub(super) fn wants_stack(&self, kind: &Kind) -> bool {
        match &self.extras.stack_scope {
            _ if !self.stack => false,
            StackScope::All => true,
            StackScope::Only(specs) => specs.iter().any(|spec| spec.selects(kind)),
            StackScope::FutexCalls => kind.name == SYS_ENTER,
        }
    }

    pub(super) fn wants_syscall_stack(&self, kind: &Kind, number: i64) -> bool {
        let is_for_futexes = matches!(self.extras.stack_scope, StackScope::FutexCalls);
        self.wants_stack(kind) && (!is_for_futexes || Futex::NUMBERS.contains(&number))
    }

    pub(super) fn wants_returns(&self) -> bool {
        self.specs.iter().any(|spec| spec.class == Class::Return)
    }

    pub(super) fn probes_in(
        &self,
        file: &Rc<ElfFile>,
        quality: &mut Quality,
    ) -> Result<Vec<Probe>> {
        let mut found = Self::default();
        found.add_markers(&self.specs, file, quality)?;
        found.add_functions(&self.specs, file, quality)?;
        let path = file.path().display();
        if !found.probes.is_empty() && !file.is_native() {
            let cause = match Isa::NATIVE {
                Some(isa) => format!("{path} is not {} code, so it cannot be traced", isa.name()),
                None => format!("{path} cannot be traced: that needs an x86-64 or aarch64 machine"),
            };
            return Err(Error::unavailable(cause).with_remedy("it can still be listed and linted"));
        }
        if file.is_go() && found.probes.iter().any(|probe| probe.class == Class::Return) {
            quality.gap(format!("{path} is Go, where a call has no return if its stack is moved"));
        }
        Ok(found.probes)
    }

    fn add_markers(
        &mut self,
        specs: &[Spec],
        file: &Rc<ElfFile>,
        quality: &mut Quality,
    ) -> Result<()> {
        if file.sites().is_empty() {
            return Ok(());
        }
        let index = SpecIndex::new(specs);
        let mut by_address: BTreeMap<Address, Vec<&Site>> = BTreeMap::new();
        for site in file.sites().iter() {
            by_address.entry(site.address).or_default().push(site);
        }
        let has_stray_notes = file.has_stray_notes();
        for site in file.sites() {
            let name = site.marker();
            let candidates = index.candidates(&name).into_iter().map(|at| &specs[at]);
            let named: Vec<&Spec> = candidates.filter(|spec| spec.matches_marker(&name)).collect();
            if named.is_empty() {
                continue;
            }
            let path = file.path().display();
            let place = format!("{name} at {} in {path}", site.address);
            let (None, Some(offset)) = (site.why_unusable(), site.file_offset) else {
                let why = site.why_unusable().unwrap_or_default();
                let text = format!("the site of {place} was not armed: {why}");
                // A site outside the code can never be reached, so nothing is missed there.
                if site.fault == Some(crate::elf::SiteFault::NotInCode) {
                    quality.note(Topic::DeadSite.says(text).listed_as(place));
                } else {
                    quality
                        .gap(Topic::UnarmedSite.says(text).listed_as(format!("{place} ({why})")));
                }
                continue;
            };
            if has_stray_notes {
                quality.note(format!(
                    "some notes in {path} point at code that is no nop, so others may be left from dropped code too, and count false hits; `sdt-check lint` names them"
                ));
            }
            if site.noted_base.0 == 0 {
                let text = format!(
                    "notes in {path} give no base address, so their sites are taken as written"
                );
                quality.note(Topic::NoBaseAddress.says(text).listed_as(&path));
            }
            if let Some(other) = by_address[&site.address].iter().find(|s| s.marker() != name) {
                let other = other.marker();
                let text = format!(
                    "the site of {place} is also a site of {other}, so its hits may be that marker's; linking with --icf=all does this"
                );
                quality.note(Topic::SharedSite.says(text).listed_as(format!("{place} ({other})")));
            }
            let places = site.args.iter().map(|arg| (arg.place.clone(), arg.ty)).collect();
            let arguments = Arguments::new(&name, &named, places, file, site.address)?;
            let mut probe = probe(name, Class::Marker, file, site.address, offset, arguments);
            probe.long_nop = site.long_nop;
            if site.long_nop {
                probe.kind.site = Some(ProbeType::LongMarker);
            }
            probe.semaphore = site.semaphore;
            self.probes.push(probe);
        }
        Ok(())
    }

    fn add_functions(
        &mut self,
        specs: &[Spec],
        file: &Rc<ElfFile>,
        quality: &mut Quality,
    ) -> Result<()> {
        let matches = functions::find(specs, file, quality);
        let with_values = matches.iter().filter(|it| it.reads_values()).map(|it| it.function);
        let signatures = file.signatures(&with_values.collect::<Vec<_>>());
        let mut misplaced = Vec::new();
        for function in matches {
            let Some(offset) = file.file_offset(function.address) else { continue };
            let mut types = positional_types(&function.specs, file.data_model());
            let class = function.specs[0].class;
            if class == Class::Return {
                types.resize(1, None);
            }
            let mut places = convention::places(class, &types, function.unreadable.as_deref());
            if function.reads_values()
                && let Some(signature) = signatures.get(&function.function.address)
            {
                misplaced.extend(if class == Class::Return {
                    positions::check_result(&mut places[0], &function, signature)
                } else {
                    positions::check(&mut places, &function, signature)
                });
            }
            let matched::Match { name, address, specs, is_in_cycle, .. } = function;
            let arguments = Arguments::new(&name, &specs, places, file, address)?;
            let probe = probe(name, class, file, address, offset, arguments);
            self.probes.push(Probe { is_in_cycle, ..probe });
        }
        // Add a note, since most reports do not show why a value is unreadable. Give only the first
        // reason, as a glob may match many functions.
        if let Some(reason) = misplaced.first() {
            quality.note(format!("some values are unreadable: {reason}"));
        }
        Ok(())
    }
}

fn probe_type(class: Class, file: &ElfFile, offset: FileOffset) -> ProbeType {
    let code = file.data().get(offset.0 as usize..).unwrap_or_default();
    let is_emulated = crate::arch::code::is_emulated_by_uprobe(code);
    match class {
        Class::Entry if is_emulated => ProbeType::EmulatedEntry,
        Class::Entry => ProbeType::Entry,
        Class::Return if is_emulated => ProbeType::EmulatedReturn,
        Class::Return => ProbeType::Return,
        Class::Marker => ProbeType::Marker,
        Class::Tracepoint => ProbeType::Tracepoint,
    }
}

fn probe(
    name: String,
    class: Class,
    file: &Rc<ElfFile>,
    address: Address,
    offset: FileOffset,
    Arguments { fields, fetches }: Arguments,
) -> Probe {
    let is_marker =
        class == Class::Marker && matches!(name.split_once(':'), Some(("fn" | "ret", _)));
    let kind = Kind {
        name,
        fields,
        is_marker,
        site: Some(probe_type(class, file, offset)),
        always_copied: 0,
        origin: Some(Origin { path: file.path().to_owned(), address }),
    };
    Probe {
        kind,
        class,
        file: Rc::clone(file),
        address,
        offset,
        long_nop: false,
        is_in_cycle: false,
        semaphore: None,
        fetches,
    }
}
