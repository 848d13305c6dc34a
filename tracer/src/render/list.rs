//! The markers or functions of files, as `list` shows them.

use std::cell::LazyCell;
use std::io::{self, Write};
use std::rc::Rc;

use serde_json::{Value as Json, json};

use super::json::write_json;
use super::stack::frame_json;
use crate::capture::JumpSites;
use crate::elf::{ElfFile, Marker, Site, SiteFault, demangle};
use crate::event::Quality;
use crate::spec::Spec;
use crate::symbols::{Frame, Symbolizer};
use crate::text::safe;

/// What to list, and in how much detail.
pub(crate) struct Listing {
    /// Only what these name; with none, everything.
    pub(crate) specs: Vec<Spec>,
    pub(crate) funcs: bool,
    pub(crate) verbose: bool,
    pub(crate) srcline: bool,
}

impl Listing {
    pub(crate) fn write_json(
        &self,
        out: &mut dyn Write,
        files: &[Rc<ElfFile>],
        quality: &mut Quality,
    ) -> io::Result<()> {
        let mut symbols = Symbolizer::new(self.srcline);
        let files: Vec<Json> = files.iter().map(|file| self.json(file, &mut symbols)).collect();
        symbols.explain(quality);
        let report = json!({
            "files": files,
            "complete": quality.is_complete(),
            "gaps": quality.gaps,
            "notes": quality.notes,
        });
        write_json(out, &report)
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

    fn functions(&self, file: &ElfFile) -> Vec<(String, crate::units::Address)> {
        let named = file
            .functions()
            .into_iter()
            .map(|function| (demangle(function.name).into_owned(), function.address));
        let mut functions: Vec<_> = named
            .filter(|(name, _)| self.wants(|spec| spec.matches(&format!("fn:{name}"))))
            .collect();
        functions.sort();
        functions.dedup();
        functions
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
            for (name, address) in self.functions(file) {
                let shown = if verbose { format!("  {address}") } else { String::new() };
                writeln!(out, "fn:{}{shown}", safe(&name))?;
                if self.srcline {
                    write_frames(out, &symbols.frames_in(file, address))?;
                }
            }
            return Ok(());
        }
        let jumps = LazyCell::new(|| JumpSites::of(file));
        for marker in self.markers(file) {
            writeln!(out, "%{}:{}", safe(marker.provider), safe(marker.name))?;
            for site in marker.sites.iter().filter(|_| verbose) {
                writeln!(
                    out,
                    "    {}",
                    safe(&describe(site, file.is_native().then(|| why_trap(&jumps, site))))
                )?;
                write_frames(out, &site_frames(file, site, symbols))?;
            }
        }
        Ok(())
    }

    fn json(&self, file: &ElfFile, symbols: &mut Symbolizer) -> Json {
        let jumps = JumpSites::of(file);
        let marker = |marker: &Marker<'_>| {
            let sites: Vec<Json> = marker
                .sites
                .iter()
                .map(|site| {
                    site_json(site, why_trap(&jumps, site), &site_frames(file, site, symbols))
                })
                .collect();
            json!({ "provider": marker.provider, "name": marker.name, "sites": sites })
        };
        let markers: Vec<Json> = self.markers(file).iter().map(marker).collect();
        let mut json = json!({ "path": file.path().to_string_lossy(), "markers": markers });
        if self.funcs {
            json["functions"] = self
                .functions(file)
                .into_iter()
                .map(|(name, address)| {
                    let frames = frames_json(&symbols.frames_in(file, address));
                    json!({ "name": name, "address": address, "frames": frames })
                })
                .collect();
        }
        json
    }
}

/// None for a site outside the code, whose address is whatever the linker left there.
fn site_frames(file: &ElfFile, site: &Site, symbols: &mut Symbolizer) -> Vec<Frame> {
    match site.fault {
        Some(SiteFault::NotInCode) => Vec::new(),
        _ => symbols.frames_in(file, site.address),
    }
}

/// Leaves out a frame that would only repeat the address.
fn known(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    frames.iter().filter(|frame| frame.function.is_some() || frame.source.is_some())
}

fn write_frames(out: &mut dyn Write, frames: &[Frame]) -> std::io::Result<()> {
    known(frames).try_for_each(|frame| writeln!(out, "        in {frame}"))
}

fn frames_json(frames: &[Frame]) -> Json {
    known(frames).map(frame_json).collect()
}

/// Why the jump back end leaves a trap at `site`, if it does.
fn why_trap(jumps: &JumpSites, site: &Site) -> Option<&'static str> {
    jumps.window(site.address).err()
}

/// `why_trap` is `None` for a file that cannot be traced at all.
fn describe(site: &Site, why_trap: Option<Option<&str>>) -> String {
    let args: Vec<String> = (site.args.iter())
        .map(|arg| {
            format!(
                "{} {}{}",
                arg.ty,
                arg.operand,
                if arg.unreadable().is_some() { " unreadable" } else { "" }
            )
        })
        .collect();
    let mut line = format!("{}  ({})", site.address, args.join(", "));
    line.extend(site.semaphore.map(|semaphore| format!("  semaphore {}", semaphore.address)));
    match (site.fault, why_trap) {
        (Some(fault), _) => line += &format!("  FAULT: {fault}"),
        (None, Some(Some(why))) => line += &format!("  trap: {why}"),
        (None, Some(None)) => line += "  jump",
        (None, None) => {}
    }
    line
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
