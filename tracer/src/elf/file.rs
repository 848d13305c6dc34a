//! One executable or shared library, and its markers.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::image::Image;
use super::site::{self, Site};
use super::symbols::{self, Function};
use crate::error::{During, Result};
use crate::sys::file;
use crate::units::{Address, FileOffset};

/// An executable or shared library, with its markers.
pub struct ElfFile {
    pub(super) path: PathBuf,
    data: memmap2::Mmap,
    pub(super) image: Image,
    sites: Vec<Site>,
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
            let data = file::map(path)?;
            let (image, sites) = parse(&data)?;
            Ok(Self { path: path.to_owned(), data, image, sites })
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

    /// The markers, sorted by provider and name.
    pub fn markers(&self) -> Vec<Marker<'_>> {
        let mut by_name: BTreeMap<(&str, &str), Vec<&Site>> = BTreeMap::new();
        for site in &self.sites {
            by_name.entry((&site.provider, &site.name)).or_default().push(site);
        }
        by_name
            .into_iter()
            .map(|((provider, name), mut sites)| {
                sites.sort_by_key(|site| site.address);
                Marker { provider, name, sites }
            })
            .collect()
    }

    /// The address of the `.stapsdt.base` section, if there is one.
    pub fn base(&self) -> Option<Address> {
        self.image.base
    }

    /// The GNU build id, or nothing.
    pub fn build_id(&self) -> &[u8] {
        &self.image.build_id
    }

    /// Whether it is x86-64, the only code that can be traced. Other files can still be listed.
    pub fn is_x86_64(&self) -> bool {
        self.image.is_x86_64()
    }

    /// The size of an address in bytes: 4 or 8.
    pub fn pointer_size(&self) -> u8 {
        if self.image.is_64 { 8 } else { 4 }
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

    /// The whole file.
    pub(crate) fn data(&self) -> &[u8] {
        &self.data
    }
}

fn parse(data: &[u8]) -> Result<(Image, Vec<Site>)> {
    let (image, notes) = Image::parse(data)?;
    let sites = site::resolve(data, &image, &notes);
    Ok((image, sites))
}

impl fmt::Debug for ElfFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ElfFile")
            .field("path", &self.path)
            .field("sites", &self.sites.len())
            .finish()
    }
}
