//! What the ELF headers say about how a file is loaded.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, FileKind, elf};

use super::note::Note;
use crate::arch::{Isa, MIN_PAGE_SIZE};
use crate::error::{Error, Result};
use crate::units::{Address, FileOffset};

const NT_STAPSDT: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    address: Address,
    offset: FileOffset,
    file_size: u64,
    memory_size: u64,
    pub(super) writable: bool,
    executable: bool,
}

impl Segment {
    pub(super) fn file_offset(&self, address: Address) -> Option<FileOffset> {
        let within =
            address.0.checked_sub(self.address.0).filter(|&within| within < self.file_size)?;
        self.offset.0.checked_add(within).map(FileOffset)
    }
}

#[derive(Debug, Default)]
pub(super) struct Image {
    pub(super) machine: elf::Machine,
    pub(super) is_64: bool,
    pub(super) big_endian: bool,
    pub(super) segments: Vec<Segment>,
    /// The address ranges of the executable sections. We do not use segments, because some linkers
    /// put data in the code segment.
    code: Vec<Range<u64>>,
    /// Whether `.text` has no contents (SHT_NOBITS), as in a separate debug file.
    pub(super) is_debug_file: bool,
    pub(super) is_go: bool,
    pub(super) base: Option<Address>,
    pub(super) build_id: Vec<u8>,
    /// How far below the thread pointer an executable's TLS block starts on x86-64.
    pub(super) tls_size: Option<u64>,
    pub(super) interpreter: Option<PathBuf>,
    pub(super) needed: Vec<OsString>,
    pub(super) soname: Option<OsString>,
    pub(super) rpath: Option<OsString>,
    pub(super) runpath: Option<OsString>,
}

fn damaged(error: object::Error) -> Error {
    Error::new(format!("the ELF file is damaged: {error}")).with_remedy("build or copy it again")
}

impl Image {
    pub(super) fn parse(data: &[u8]) -> Result<(Self, Vec<Note<'_>>)> {
        match FileKind::parse(data) {
            Ok(FileKind::Elf64) => Self::parse_as::<elf::FileHeader64<Endianness>>(data),
            Ok(FileKind::Elf32) => Self::parse_as::<elf::FileHeader32<Endianness>>(data),
            _ if data.starts_with(b"#!") => Err(Error::new("it is a script, not an ELF file")
                .with_remedy("name the executable or library that the script runs")),
            _ if data.starts_with(b"!<arch>\n") || data.starts_with(b"!<thin>\n") => {
                Err(Error::new("it is a static library, whose markers have no addresses yet")
                    .with_remedy("name the executable or library that it is linked into"))
            }
            _ => Err(Error::new("it is not an ELF file")
                .with_remedy("name a Linux executable or shared library")),
        }
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(data: &[u8]) -> Result<(Self, Vec<Note<'_>>)> {
        let header = H::parse(data).map_err(damaged)?;
        let endian = header.endian().map_err(damaged)?;
        if header.e_type(endian) == elf::ET_REL {
            return Err(Error::new("it is an object file, whose markers have no addresses yet")
                .with_remedy("name the executable or library that it is linked into"));
        }
        let mut image = Self {
            machine: header.e_machine(endian),
            is_64: header.is_type_64(),
            big_endian: header.is_big_endian(),
            ..Self::default()
        };
        image.read_segments(header, endian, data).map_err(damaged)?;
        let notes = image.read_sections(header, endian, data).map_err(damaged)?;
        let notes = notes.into_iter().enumerate().map(|(index, note)| {
            Note::parse(note, endian, image.is_64)
                .map_err(|error| error.during(format!("marker note {} is damaged", index + 1)))
        });
        let notes = notes.collect::<Result<_>>()?;
        Ok((image, notes))
    }

    fn read_segments<H: FileHeader>(
        &mut self,
        header: &H,
        endian: H::Endian,
        data: &[u8],
    ) -> object::Result<()> {
        for segment in header.program_headers(endian, data)? {
            let address: u64 = segment.p_vaddr(endian).into();
            let memory_size: u64 = segment.p_memsz(endian).into();
            match segment.p_type(endian) {
                elf::PT_LOAD => self.segments.push(Segment {
                    address: Address(address),
                    offset: FileOffset(segment.p_offset(endian).into()),
                    file_size: segment.p_filesz(endian).into(),
                    memory_size,
                    writable: segment.p_flags(endian).contains(elf::PF_W),
                    executable: segment.p_flags(endian).contains(elf::PF_X),
                }),
                elf::PT_TLS => {
                    let mask = segment.p_align(endian).into().saturating_sub(1);
                    let padding = address.wrapping_add(memory_size).wrapping_neg() & mask;
                    self.tls_size = memory_size.checked_add(padding);
                }
                // Ignore errors, because a separate debug file has PT_INTERP without its contents.
                elf::PT_INTERP => {
                    let path = segment.interpreter(endian, data).ok().flatten();
                    self.interpreter = path.map(|path| OsStr::from_bytes(path).into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads the sections into `self`, and returns the descriptor of each SDT note.
    fn read_sections<'a, H: FileHeader>(
        &mut self,
        header: &H,
        endian: H::Endian,
        data: &'a [u8],
    ) -> object::Result<Vec<&'a [u8]>> {
        let sections = header.sections(endian, data)?;
        let mut marker_notes = Vec::new();
        for section in sections.iter() {
            let address: u64 = section.sh_addr(endian).into();
            if sections.section_name(endian, section) == Ok(b".stapsdt.base") {
                self.base = Some(Address(address));
            } else if section.sh_flags(endian).contains(elf::SHF_EXECINSTR) {
                self.is_debug_file |= section.sh_type(endian) == elf::SHT_NOBITS
                    && sections.section_name(endian, section) == Ok(b".text");
                self.code.push(address..address.saturating_add(section.sh_size(endian).into()));
            }
            self.is_go |= sections.section_name(endian, section) == Ok(b".go.buildinfo");
            let is_marker_section = sections.section_name(endian, section) == Ok(b".note.stapsdt");
            let Some(notes) = section.notes(endian, data).transpose() else { continue };
            let read = || -> object::Result<()> {
                for note in notes? {
                    let note = note?;
                    match (note.name(), note.n_type(endian)) {
                        (b"stapsdt", kind) if kind.0 == NT_STAPSDT => {
                            marker_notes.push(note.desc())
                        }
                        (b"GNU", elf::NT_GNU_BUILD_ID) => self.build_id = note.desc().to_vec(),
                        _ => {}
                    }
                }
                Ok(())
            };
            // Ignore errors outside `.note.stapsdt`, since other tools write malformed notes.
            read().or_else(|error| if is_marker_section { Err(error) } else { Ok(()) })?;
        }
        if let Some((entries, link)) = sections.dynamic(endian, data)? {
            let strings = sections.strings(endian, data, link)?;
            for entry in entries {
                let text =
                    || entry.string(endian, strings).map(|text| OsStr::from_bytes(text).to_owned());
                match entry.d_tag(endian) {
                    elf::DT_NEEDED => self.needed.push(text()?),
                    elf::DT_SONAME => self.soname = Some(text()?),
                    elf::DT_RPATH => self.rpath = Some(text()?),
                    elf::DT_RUNPATH => self.runpath = Some(text()?),
                    _ => {}
                }
            }
        }
        Ok(marker_notes)
    }

    pub(super) fn isa(&self) -> Option<Isa> {
        if self.is_64 && !self.big_endian { Isa::of_machine(self.machine) } else { None }
    }

    pub(super) fn max_page_size(&self) -> u64 {
        self.isa().map_or(MIN_PAGE_SIZE, Isa::max_page_size)
    }

    /// Whether the file is a library that cannot also be run. libc can be run, as it has PT_INTERP.
    pub(super) fn is_library(&self) -> bool {
        self.interpreter.is_none() && !(self.needed.is_empty() && self.soname.is_none())
    }

    pub(super) fn first_address(&self) -> u64 {
        self.segments.first().map_or(0, |first| first.address.0.wrapping_sub(first.offset.0))
    }

    pub(super) fn segment(&self, address: Address) -> Option<&Segment> {
        let holds = |segment: &&Segment| {
            address.0.checked_sub(segment.address.0).is_some_and(|at| at < segment.memory_size)
        };
        self.segments.iter().find(holds)
    }

    /// Whether the file page that holds `address` is also mapped by an earlier writable segment.
    pub(super) fn is_shadowed(&self, address: Address, page: u64) -> bool {
        let Some(own) = self.segment(address) else { return false };
        let Some(offset) = own.file_offset(address) else { return false };
        let earlier = |other: &&Segment| other.writable && other.address < own.address;
        self.segments.iter().filter(earlier).any(|other| {
            let end = other.offset.0.saturating_add(other.file_size).div_ceil(page);
            other.file_size > 0 && (other.offset.0 / page..end).contains(&(offset.0 / page))
        })
    }

    pub(super) fn code_section_start(&self, address: Address) -> Option<Address> {
        self.code.iter().find(|section| section.contains(&address.0)).map(|it| Address(it.start))
    }

    /// The file's bytes from `address` onwards, or `None` if the address is not in code.
    pub(super) fn code_at<'a>(&self, data: &'a [u8], address: Address) -> Option<&'a [u8]> {
        let segment = self.segment(address).filter(|segment| segment.executable)?;
        self.code_section_start(address)?;
        data.get(usize::try_from(segment.file_offset(address)?.0).ok()?..)
    }
}
