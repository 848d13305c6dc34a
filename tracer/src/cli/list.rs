//! `sdt-trace list`.

use std::path::PathBuf;
use std::rc::Rc;

use foldhash::HashMap;

use super::exit::Outcome;
use super::output::{self, OutputFlag, TextOrJson as Format};
use super::values::{self, Alternatives};
use crate::capture::{Files, JumpSites, Launch, function_traps};
use crate::elf::ElfFile;
use crate::error::Result;
use crate::event::Quality;
use crate::files::FileUses;
use crate::render::json::write_json;
use crate::render::list::Listing;
use crate::units::Address;

/// List the markers in files, or in a running process
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace list -v ./server
  sdt-trace list --srcline -e 'libev:ev_add*' ./server
  sdt-trace list --libs ./server
  sdt-trace list --funcs -e 'fn:*alloc' /lib/x86_64-linux-gnu/libc.so.6")]
pub(super) struct Args {
    /// Executables or libraries; a bare name is also looked up on PATH
    #[arg(value_name = "FILE", required_unless_present = "pid")]
    files: Vec<PathBuf>,
    /// List the files that this process and its descendants have mapped
    #[arg(short, long)]
    pid: Option<u32>,
    /// Show each site, with its argument types, semaphore and function, and whether it can jump
    #[arg(short, long)]
    verbose: bool,
    /// As -v, with source lines and inlined functions
    #[arg(long)]
    srcline: bool,
    /// List the libraries that each file needs too
    #[arg(long)]
    libs: bool,
    /// List functions instead of markers
    #[arg(long)]
    funcs: bool,
    /// List only what these events name
    #[arg(short, long = "event", value_name = "EVENT", value_parser = values::events)]
    events: Vec<Alternatives>,
    /// The form of the list
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    output: OutputFlag,
}

fn traps(file: &ElfFile) -> HashMap<Address, &'static str> {
    let jumps = JumpSites::of(file);
    file.sites()
        .iter()
        .filter_map(|it| Some((it.address, jumps.window(it.address).err()?)))
        .collect()
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let mut quality = Quality::default();
    let listing = Listing {
        specs: values::all_specs(&args.events),
        funcs: args.funcs,
        verbose: args.verbose,
        srcline: args.srcline,
        traps,
        function_traps,
    };
    let files = args.files(&listing, &mut quality)?;
    let mut uses = FileUses::default();
    for file in &files {
        uses.reads(file.path(), "being listed")?;
    }
    let mut out = args.output.open(&mut uses)?;
    match args.format {
        Format::Json => write_json(&mut out, &listing.json(&files, &mut quality))?,
        Format::Text => listing.write_text(&mut out, &files, &mut quality)?,
    }
    if !args.funcs && files.iter().all(|file| listing.markers(file).is_empty()) {
        quality.note("no markers were found");
    }
    output::finish(out, args.format == Format::Text, &quality)
}

impl Args {
    /// The files named by the user, then any that `--libs` or `-p` finds with something to list.
    fn files(&self, listing: &Listing, quality: &mut Quality) -> Result<Vec<Rc<ElfFile>>> {
        let mut files: Vec<Rc<ElfFile>> = Vec::new();
        let mut found = Files::default();
        for path in &self.files {
            let on_path = if path.exists() { None } else { Launch::new(path).program().ok() };
            let file = ElfFile::open(on_path.as_ref().unwrap_or(path))?;
            if self.libs {
                for library in file.libraries(std::env::var_os("LD_LIBRARY_PATH").as_deref()) {
                    found.insert(library);
                }
            }
            files.push(Rc::new(file));
        }
        if let Some(pid) = self.pid {
            found.add_process(pid)?;
        }
        for error in found.missing.iter() {
            quality.gap(error.cause());
        }
        files.extend(
            found.files.into_iter().filter(|file| self.funcs || !listing.markers(file).is_empty()),
        );
        Ok(files)
    }
}
