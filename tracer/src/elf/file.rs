//! One executable or shared library, and its markers.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::ObjectSymbol;

use super::dwarf::Structs;
use super::image::Image;
use super::site::{self, Site, SiteFault};
use super::symbols::{self, Function};
use crate::arch::Isa;
use crate::error::{During, Result};
use crate::spec::DataModel;
use crate::sys::file::{self, Version};
use crate::units::{Address, FileOffset};

/// An executable or shared library, with its markers.
pub struct ElfFile {
    pub(super) path: PathBuf,
    data: memmap2::Mmap,
    version: Version,
    pub(super) image: Image,
    sites: Vec<Site>,
    structs: OnceLock<Result<Structs>>,
}

/// All sites of one name in one file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Marker<'a> {
    /// The part before the colon.
    pub provider: &'a str,
    /// The part after the colon.
    pub name: &'a str,
    /// At least one site, by address.
    pub sites: Vec<&'a Site>,
}

impl ElfFile {
    /// Reads the file's notes. Nothing in it is run.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || -> Result<Self> {
            let (data, version) = file::map_with_version(path)?;
            let (image, notes) = Image::parse(&data)?;
            let sites = site::resolve(path, &data, &image, &notes);
            let structs = OnceLock::new();
            Ok(Self { path: path.to_owned(), data, version, image, sites, structs })
        };
        read().during(|| format!("cannot read {}", path.display()))
    }

    /// The path it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Every site, in the order of the notes. One that is noted twice is here once.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// Whether some note points into code, and not at a nop. If it is left from a function that the
    /// linker dropped, another such note may have met a real nop, and would look like any other.
    pub(crate) fn has_stray_notes(&self) -> bool {
        let is_stray = |fault| matches!(fault, SiteFault::NotNop | SiteFault::InsideInstruction);
        self.sites.iter().any(|site| site.fault.is_some_and(is_stray))
    }

    /// The markers, sorted by provider and name.
    pub fn markers(&self) -> Vec<Marker<'_>> {
        let mut by_name: BTreeMap<(&str, &str), Vec<&Site>> = BTreeMap::new();
        for site in &self.sites {
            by_name.entry((&site.provider, &site.name)).or_default().push(site);
        }
        let markers = by_name.into_iter().map(|((provider, name), mut sites)| {
            sites.sort_by_key(|site| site.address);
            Marker { provider, name, sites }
        });
        markers.collect()
    }

    /// The address of the `.stapsdt.base` section, if there is one.
    pub fn base(&self) -> Option<Address> {
        self.image.base
    }

    /// The GNU build id, or nothing.
    pub fn build_id(&self) -> &[u8] {
        &self.image.build_id
    }

    /// Whether it is x86-64 or aarch64 code, whose operands we can parse on any machine.
    #[doc(hidden)]
    pub fn has_known_operands(&self) -> bool {
        self.image.isa().is_some()
    }

    /// The largest page that a kernel for its processor can have.
    #[doc(hidden)]
    pub fn max_page_size(&self) -> u64 {
        self.image.max_page_size()
    }

    /// Whether it is code that this machine can trace.
    pub(crate) fn is_native(&self) -> bool {
        self.image.isa().is_some_and(|isa| Some(isa) == Isa::NATIVE)
    }

    /// As [`super::Semaphore::shadowed`], for pages of this size.
    pub(crate) fn is_shadowed(&self, semaphore: Address, page_size: u64) -> bool {
        self.image.is_shadowed(semaphore, page_size)
    }

    /// Whether it is a separate debug file, which has a program's notes but none of its code.
    pub fn is_debug_file(&self) -> bool {
        self.image.is_debug_file
    }

    /// Whether its path now leads to another file, or to other content, than when it was opened.
    pub fn has_changed(&self) -> bool {
        !Version::at(&self.path).is_some_and(|now| self.version.has_same_content(now))
    }

    /// The file as it was when it was opened.
    pub(crate) fn version(&self) -> Version {
        self.version
    }

    /// The address, as linked, of the file's first byte.
    pub(crate) fn first_address(&self) -> u64 {
        self.image.first_address()
    }

    /// Whether it is a part of the C runtime, which defines far more than any program calls.
    pub(crate) fn is_c_runtime(&self) -> bool {
        let soname = self.image.soname.as_deref().unwrap_or_default().to_string_lossy();
        let prefixes = ["libc.", "ld-", "libgcc_s.", "libdl.", "libpthread."];
        prefixes.iter().any(|prefix| soname.starts_with(prefix))
    }

    /// Whether Go's linker made it.
    pub(crate) fn is_go(&self) -> bool {
        self.image.is_go
    }

    /// The first of `names` that the file imports or defines.
    pub(crate) fn uses<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        symbols::first_of(&self.data, names)
    }

    /// Whether it imports or defines a symbol of this name.
    #[doc(hidden)]
    pub fn has_symbol(&self, name: &str) -> bool {
        self.uses(&[name]).is_some()
    }

    /// The size of an address in bytes: 4 or 8.
    pub fn pointer_size(&self) -> u8 {
        if self.image.is_64 { 8 } else { 4 }
    }

    /// What `usize` and `char` are for its processor.
    #[doc(hidden)]
    pub fn data_model(&self) -> DataModel {
        use object::elf::{EM_AARCH64, EM_ARM, EM_PPC, EM_PPC64, EM_RISCV, EM_S390};
        let unsigned_char = [EM_AARCH64, EM_ARM, EM_PPC, EM_PPC64, EM_RISCV, EM_S390];
        DataModel {
            pointer_size: self.pointer_size(),
            is_char_signed: !unsigned_char.contains(&self.image.machine),
        }
    }

    /// Where `address` lies in the file, through its own load segment.
    pub fn file_offset(&self, address: Address) -> Option<FileOffset> {
        self.image.segment(address)?.file_offset(address)
    }

    /// The program that loads this one; `None` for a static program, and for most libraries.
    pub(crate) fn interpreter(&self) -> Option<&Path> {
        self.image.interpreter.as_deref()
    }

    /// Whether it needs no library, as is true of a loader and of a static program.
    pub(crate) fn stands_alone(&self) -> bool {
        self.image.needed.is_empty()
    }

    /// The defined functions, sorted by name, each name and address once.
    pub(crate) fn functions(&self) -> Vec<Function<'_>> {
        symbols::functions(&self.data)
    }

    /// The address of a defined symbol.
    pub(crate) fn symbol(&self, wanted: &str) -> Option<Address> {
        let mut found = None;
        symbols::each(&self.data, |name, symbol| {
            if name == wanted {
                found = Some(Address(symbol.address()));
            }
        });
        found
    }

    /// Its structs. The first call reads its DWARF.
    pub(super) fn structs(&self) -> Result<&Structs> {
        let structs = self.structs.get_or_init(|| Structs::read(&self.path, &self.data));
        structs.as_ref().map_err(Clone::clone)
    }

    /// The whole file.
    pub(crate) fn data(&self) -> &[u8] {
        &self.data
    }
}

impl fmt::Debug for ElfFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ElfFile")
            .field("path", &self.path)
            .field("sites", &self.sites.len())
            .finish()
    }
}
