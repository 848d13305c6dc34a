//! One executable or shared library, and its markers.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::ObjectSymbol;

use super::dwarf::Structs;
use super::image::Image;
use super::site::{self, Site, SiteFault};
use super::symbols;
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
    /// The contents of `.gnu_debugdata`, and the separate debug file. Each is read on first use.
    pub(super) mini_debug: OnceLock<Result<Vec<u8>>>,
    pub(super) debug_file: OnceLock<Option<(PathBuf, memmap2::Mmap)>>,
}

/// A marker, with all of its sites in one file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Marker<'a> {
    /// The provider, which is the part of `provider:name` before the colon.
    pub provider: &'a str,
    /// The marker's own name, which is the part of `provider:name` after the colon.
    pub name: &'a str,
    /// The marker's sites, sorted by address. There is at least one.
    pub sites: Vec<&'a Site>,
}

impl ElfFile {
    /// Opens an ELF file and reads its SDT notes. No code from the file is run.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || -> Result<Self> {
            let (data, version) = file::map_with_version(path)?;
            let (image, notes) = Image::parse(&data)?;
            let sites = site::resolve(path, &data, &image, &notes);
            Ok(Self {
                path: path.to_owned(),
                data,
                version,
                image,
                sites,
                structs: OnceLock::new(),
                mini_debug: OnceLock::new(),
                debug_file: OnceLock::new(),
            })
        };
        read().during(|| format!("cannot read {}", path.display()))
    }

    /// The path that was passed to [`Self::open`].
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Every site, in the order of the notes. Duplicate notes for one site give a single entry.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// Whether some note points into code, but not at a nop. That suggests the linker dropped a
    /// function and kept its notes, so other stale notes may point at unrelated nops.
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

    /// The GNU build id, or an empty slice if there is none.
    pub fn build_id(&self) -> &[u8] {
        &self.image.build_id
    }

    /// Whether the file is for x86-64 or aarch64, the two architectures whose operands we parse.
    #[doc(hidden)]
    pub fn has_known_operands(&self) -> bool {
        self.image.isa().is_some()
    }

    /// The largest page size that Linux supports on the file's architecture.
    #[doc(hidden)]
    pub fn max_page_size(&self) -> u64 {
        self.image.max_page_size()
    }

    /// Whether the file is for this machine's architecture, and we can trace that architecture.
    pub(crate) fn is_native(&self) -> bool {
        self.image.isa().is_some_and(|isa| Some(isa) == Isa::NATIVE)
    }

    /// Whether an earlier writable segment also maps the file page that holds `semaphore`, given
    /// `page_size`. See [`shadowed`](super::Semaphore::shadowed).
    pub(crate) fn is_shadowed(&self, semaphore: Address, page_size: u64) -> bool {
        self.image.is_shadowed(semaphore, page_size)
    }

    /// Whether this is a separate debug file, which has a program's notes but none of its code.
    pub fn is_debug_file(&self) -> bool {
        self.image.is_debug_file
    }

    /// Whether the file at this path was modified, replaced or removed since it was opened.
    pub fn has_changed(&self) -> bool {
        !Version::at(&self.path).is_some_and(|now| self.version.has_same_content(now))
    }

    pub(crate) fn version(&self) -> Version {
        self.version
    }

    /// The link-time address of the file's first byte.
    pub(crate) fn first_address(&self) -> u64 {
        self.image.first_address()
    }

    /// Whether the file is part of the C runtime, such as libc, the loader or libgcc_s.
    pub(crate) fn is_c_runtime(&self) -> bool {
        let soname = self.image.soname.as_deref().unwrap_or_default().to_string_lossy();
        let prefixes = ["libc.", "ld-", "libgcc_s.", "libdl.", "libpthread."];
        prefixes.iter().any(|prefix| soname.starts_with(prefix))
    }

    pub(crate) fn is_go(&self) -> bool {
        self.image.is_go
    }

    /// Returns one of `names` that the file imports or defines, if there is any.
    pub(crate) fn uses<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        symbols::first_of(&self.data, names)
    }

    /// Whether the file imports or defines the symbol `name`.
    #[doc(hidden)]
    pub fn has_symbol(&self, name: &str) -> bool {
        self.uses(&[name]).is_some()
    }

    /// The size of an address in bytes: 4 or 8.
    pub fn pointer_size(&self) -> u8 {
        if self.image.is_64 { 8 } else { 4 }
    }

    /// The pointer size and the signedness of `char` on the file's architecture.
    #[doc(hidden)]
    pub fn data_model(&self) -> DataModel {
        use object::elf::{EM_AARCH64, EM_ARM, EM_PPC, EM_PPC64, EM_RISCV, EM_S390};
        let unsigned_char = [EM_AARCH64, EM_ARM, EM_PPC, EM_PPC64, EM_RISCV, EM_S390];
        DataModel {
            pointer_size: self.pointer_size(),
            is_char_signed: !unsigned_char.contains(&self.image.machine),
        }
    }

    /// The file offset of `address`, or `None` if no PT_LOAD segment maps it from the file.
    pub fn file_offset(&self, address: Address) -> Option<FileOffset> {
        self.image.segment(address)?.file_offset(address)
    }

    /// The dynamic loader (PT_INTERP). `None` for a static program, and for most libraries.
    pub(crate) fn interpreter(&self) -> Option<&Path> {
        self.image.interpreter.as_deref()
    }

    /// Whether the file has no DT_NEEDED entries, like the loader or a static program.
    pub(crate) fn stands_alone(&self) -> bool {
        self.image.needed.is_empty()
    }

    pub(crate) fn symbol(&self, wanted: &str) -> Option<Address> {
        let mut found = None;
        symbols::each(&self.data, |name, symbol| {
            if name == wanted {
                found = Some(Address(symbol.address()));
            }
        });
        found
    }

    pub(super) fn structs(&self) -> Result<&Structs> {
        let structs = self.structs.get_or_init(|| Structs::read(&self.path, &self.data));
        structs.as_ref().map_err(Clone::clone)
    }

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
