//! Prints the markers or functions in ELF files, for `sdt-trace list`.

use std::cell::LazyCell;
use std::io::{self, Write};
use std::rc::Rc;

use foldhash::HashMap;
use serde_json::{Value as Json, json};

use super::stack::frame_json;
use crate::elf::{Argument, ElfFile, Marker, Site, SiteFault, Variant, demangle};
use crate::event::Quality;
use crate::spec::Spec;
use crate::symbols::{Frame, Symbolizer};
use crate::text::safe;
use crate::units::Address;

pub(crate) struct Listing {
    /// List only what these specs match. If there are none, list everything.
    pub(crate) specs: Vec<Spec>,
    pub(crate) funcs: bool,
    pub(crate) verbose: bool,
    pub(crate) srcline: bool,
    /// Finds each site where the jump back end must use a trap, and why. This search is slow.
    pub(crate) traps: fn(&ElfFile) -> HashMap<Address, &'static str>,
    /// For each function address given, finds why its `fn:` and `ret:` need a trap, if they do.
    pub(crate) function_traps: fn(&ElfFile, &[Address]) -> Vec<FunctionTraps>,
}

type FunctionTraps = [Option<&'static str>; 2];

impl Listing {
    pub(crate) fn json(&self, files: &[Rc<ElfFile>], quality: &mut Quality) -> Json {
        let mut symbols = Symbolizer::new(self.srcline);
        let files: Json = files.iter().map(|file| self.file_json(file, &mut symbols)).collect();
        symbols.explain(quality);
        json!({
            "files": files,
            "complete": quality.is_complete(),
            "gaps": quality.gaps,
            "notes": quality.notes,
        })
    }

    pub(crate) fn write_text(
        &self,
        out: &mut dyn Write,
        files: &[Rc<ElfFile>],
        quality: &mut Quality,
    ) -> io::Result<()> {
        let mut symbols = Symbolizer::new(self.srcline);
        for file in files {
            self.write_file(out, file, &mut symbols)?;
        }
        symbols.explain(quality);
        Ok(())
    }

    fn wants(&self, matches: impl Fn(&Spec) -> bool) -> bool {
        self.specs.is_empty() || self.specs.iter().any(matches)
    }

    pub(crate) fn markers<'a>(&self, file: &'a ElfFile) -> Vec<Marker<'a>> {
        let mut markers = file.markers();
        markers.retain(|marker| self.wants(|spec| spec.matches_marker(&marker.sites[0].marker())));
        markers
    }

    fn functions(&self, file: &ElfFile) -> Vec<(String, Address)> {
        let mut functions = Vec::new();
        for function in file.functions() {
            let source_name = demangle(function.base);
            // Keep such a name mangled, since demangling would drop a suffix such as `.cold`.
            let is_outlined = function.variant == Variant::Outlined;
            let name = if is_outlined { function.name.into() } else { demangle(function.name) };
            let fits = |name: &str| self.wants(|spec| spec.matches(&format!("fn:{name}")));
            if fits(&name) || (!is_outlined && fits(&source_name)) {
                functions.push((name.into_owned(), function.address));
            }
        }
        functions.sort();
        functions.dedup();
        functions
    }

    fn functions_with_traps(&self, file: &ElfFile) -> Vec<((String, Address), FunctionTraps)> {
        let functions = self.functions(file);
        let addresses: Vec<Address> = functions.iter().map(|&(_, address)| address).collect();
        functions.into_iter().zip((self.function_traps)(file, &addresses)).collect()
    }

    fn write_functions(
        &self,
        out: &mut dyn Write,
        file: &ElfFile,
        symbols: &mut Symbolizer,
    ) -> io::Result<()> {
        if !self.verbose && !self.srcline {
            let mut functions = self.functions(file).into_iter();
            return functions.try_for_each(|(name, _)| writeln!(out, "fn:{}", safe(&name)));
        }
        for ((name, address), [at_entry, at_return]) in self.functions_with_traps(file) {
            writeln!(out, "fn:{}  {address}{}", safe(&name), jump_or_trap(file, at_entry))?;
            if self.srcline {
                write_frames(out, &symbols.frames_in(file, address))?;
            }
            writeln!(out, "ret:{}  {address}{}", safe(&name), jump_or_trap(file, at_return))?;
        }
        Ok(())
    }

    fn write_file(
        &self,
        out: &mut dyn Write,
        file: &ElfFile,
        symbols: &mut Symbolizer,
    ) -> io::Result<()> {
        writeln!(out, "{}:", safe(&file.path().to_string_lossy()))?;
        let verbose = self.verbose || self.srcline;
        if self.funcs {
            return self.write_functions(out, file, symbols);
        }
        let traps = LazyCell::new(|| (self.traps)(file));
        for marker in self.markers(file) {
            writeln!(out, "%{}:{}", safe(marker.provider), safe(marker.name))?;
            if !verbose {
                continue;
            }
            for site in marker.sites {
                let how = match site.fault {
                    Some(fault) => format!("  FAULT: {fault}"),
                    None => jump_or_trap(file, traps.get(&site.address).copied()),
                };
                writeln!(out, "    {}{how}", safe(&describe(site)))?;
                write_frames(out, &site_frames(file, site, symbols))?;
            }
        }
        Ok(())
    }

    fn file_json(&self, file: &ElfFile, symbols: &mut Symbolizer) -> Json {
        let traps = (self.traps)(file);
        let mut markers = Vec::new();
        for Marker { provider, name, sites } in self.markers(file) {
            let site = |site: &Site| {
                site_json(
                    site,
                    traps.get(&site.address).copied(),
                    &site_frames(file, site, symbols),
                )
            };
            let sites: Json = sites.into_iter().map(site).collect();
            markers.push(json!({ "provider": provider, "name": name, "sites": sites }));
        }
        let mut json = json!({ "path": file.path().to_string_lossy(), "markers": markers });
        if self.funcs {
            let function = |((name, address), [at_entry, at_return]): (_, FunctionTraps)| {
                let frames = frames_json(&symbols.frames_in(file, address));
                json!({
                    "name": name,
                    "address": address,
                    "jump": at_entry.is_none(),
                    "why_trap": at_entry,
                    "return_jump": at_return.is_none(),
                    "why_return_trap": at_return,
                    "frames": frames,
                })
            };
            json["functions"] = self.functions_with_traps(file).into_iter().map(function).collect();
        }
        json
    }
}

/// The jump-or-trap note that ends a site's line. It is empty for a file built for another
/// processor, which we do not analyse.
fn jump_or_trap(file: &ElfFile, why_trap: Option<&str>) -> String {
    match why_trap {
        _ if !file.is_native() => String::new(),
        Some(why) => format!("  trap: {why}"),
        None => "  jump".into(),
    }
}

/// The source frames of a site. A site outside the code has none, as its address is meaningless.
fn site_frames(file: &ElfFile, site: &Site, symbols: &mut Symbolizer) -> Vec<Frame> {
    match site.fault {
        Some(SiteFault::NotInCode) => Vec::new(),
        _ => symbols.frames_in(file, site.address),
    }
}

/// The frames that have a function or a source line. The others would only repeat the address.
fn known(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    frames.iter().filter(|frame| frame.function.is_some() || frame.source.is_some())
}

fn write_frames(out: &mut dyn Write, frames: &[Frame]) -> std::io::Result<()> {
    known(frames).try_for_each(|frame| writeln!(out, "        in {frame}"))
}

fn frames_json(frames: &[Frame]) -> Json {
    known(frames).map(frame_json).collect()
}

fn describe(site: &Site) -> String {
    let arg = |arg: &Argument| {
        let remark = if arg.unreadable().is_some() { " unreadable" } else { "" };
        format!("{} {}{remark}", arg.ty, arg.operand)
    };
    let args: Vec<String> = site.args.iter().map(arg).collect();
    let semaphore = site.semaphore.map(|it| format!("  semaphore {}", it.address));
    format!("{}  ({}){}", site.address, args.join(", "), semaphore.unwrap_or_default())
}

fn site_json(site: &Site, why_trap: Option<&str>, frames: &[Frame]) -> Json {
    let args: Vec<Json> = (site.args.iter())
        .map(|arg| json!({ "type": arg.ty.to_string(), "operand": arg.operand, "unreadable": arg.unreadable() }))
        .collect();
    json!({
        "address": site.address,
        "file_offset": site.file_offset,
        "semaphore": site.semaphore.map(|semaphore| semaphore.address),
        "nop": site.fault.is_none(),
        "fault": site.fault.map(|fault| fault.to_string()),
        "jump": why_trap.is_none(),
        "why_trap": why_trap,
        "args": args,
        "frames": frames_json(frames),
    })
}
