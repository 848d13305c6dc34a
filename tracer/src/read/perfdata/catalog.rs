//! The metadata of a perf.data file: its events, their formats, and build ids.

use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::attr::Attr;
use super::bytes::{Bytes, text, until_nul};
use super::format::Format;
use super::limits::damaged;
use super::record::{self, Record};
use super::task;
use crate::arch::Isa;
use crate::error::{Error, Result};
use crate::syscall::abi;

const MAX_EVENTS: usize = 8192;
const MAX_IDS: usize = 1 << 21;
const MAX_BUILD_IDS: usize = 1 << 16;

pub(super) const TRACING_DATA: u64 = 1;
pub(super) const BUILD_IDS: u64 = 2;
pub(super) const MACHINE: u64 = 6;
pub(super) const EVENT_NAMES: u64 = 12;

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    pub(crate) attrs: Vec<Attr>,
    /// Maps sample ids to indexes in `attrs`. An event has one id for each CPU and thread.
    ids: HashMap<u64, u16>,
    /// Maps each tracepoint id to the tracepoint's group name and format.
    pub(super) formats: HashMap<u64, (String, Format)>,
    build_ids: HashMap<PathBuf, Vec<u8>>,
    /// The `AUDIT_ARCH_*` value of the recording machine: 0 if unknown, `None` for x86-64.
    pub(super) foreign_arch: Option<u32>,
}

impl Catalog {
    pub(super) fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Result<()> {
        if self.attrs.len() >= MAX_EVENTS || self.ids.len() + ids.len() / 8 > MAX_IDS {
            return Err(Error::new(format!(
                "it passes the limit of {MAX_EVENTS} kinds of event, or of {MAX_IDS} event ids"
            ))
            .with_remedy("record fewer events or threads"));
        }
        let index = self.attrs.len() as u16;
        self.attrs.push(Attr::parse(attr).ok_or_else(|| damaged("an event's settings"))?);
        self.ids.extend(ids.as_chunks().0.iter().map(|&id| (u64::from_le_bytes(id), index)));
        Ok(())
    }

    /// The index in `attrs` for a record with this id. Records that perf synthesizes have id 0.
    pub(super) fn index(&self, id: Option<u64>) -> Option<u16> {
        match id {
            Some(id @ 1..) if self.attrs.len() > 1 => self.ids.get(&id).copied(),
            _ => Some(0),
        }
    }

    /// Handles a record that carries header data in pipe mode, such as PERF_RECORD_HEADER_ATTR.
    pub(super) fn add_record(&mut self, record: Record<'_>) -> Result<()> {
        const NAME_UPDATE: u64 = 2;
        let mut body = Bytes(record.body);
        match record.kind {
            record::ATTR => {
                let size = super::number_at(record.body, 4, 4).unwrap_or(0);
                let attr = body.take(size).unwrap_or_default();
                self.add_event(attr, body.0)?;
            }
            record::TRACING_DATA => self.add_feature(TRACING_DATA, record.body)?,
            record::FEATURE => {
                let Some(feature) = body.u64() else { return Ok(()) };
                self.add_feature(feature, body.0)?;
            }
            record::BUILD_ID => drop(self.add_build_id(record)),
            record::EVENT_UPDATE if body.u64() == Some(NAME_UPDATE) => {
                let id = body.u64();
                self.name(id, body.0);
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads a feature section. Damaged names and build ids are ignored, since they are optional.
    pub(super) fn add_feature(&mut self, feature: u64, mut bytes: &[u8]) -> Result<()> {
        match feature {
            TRACING_DATA => {
                self.add_formats(Bytes(bytes)).ok_or_else(|| damaged("its tracepoint formats"))?;
            }
            EVENT_NAMES => drop(self.add_names(Bytes(bytes))),
            MACHINE => {
                self.foreign_arch = match until_nul(bytes.get(4..).unwrap_or_default()) {
                    b"x86_64" | b"" => None,
                    [b'i', _, b'8', b'6'] => Some(abi::I386),
                    b"aarch64" => Some(abi::AARCH64),
                    _ => Some(0),
                };
            }
            BUILD_IDS => {
                while let Ok(Some((record, size))) = Record::parse(bytes) {
                    self.add_build_id(record);
                    bytes = &bytes[size..];
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn isa(&self) -> Option<Isa> {
        self.foreign_arch
            .map_or(Some(Isa::X86_64), |it| (it == abi::AARCH64).then_some(Isa::Aarch64))
    }

    pub(super) fn build_id(&self, path: &Path) -> Option<&Vec<u8>> {
        // perf names the kernel's mapping with a symbol appended: `[kernel.kallsyms]_text`.
        const KERNEL: &str = "[kernel.kallsyms]";
        let is_kernel = path.to_str().is_some_and(|name| name.starts_with(KERNEL));
        self.build_ids.get(if is_kernel { Path::new(KERNEL) } else { path })
    }

    fn name(&mut self, id: Option<u64>, name: &[u8]) {
        if let Some(attr) = self.index(id).and_then(|at| self.attrs.get_mut(usize::from(at))) {
            attr.name = Some(text(&name[..name.len().min(256)]));
        }
    }

    fn add_names(&mut self, mut bytes: Bytes<'_>) -> Option<()> {
        let count = bytes.u32()?;
        let attr_size = bytes.u32()?;
        for _ in 0..count {
            bytes.take(attr_size.into())?;
            let ids = bytes.u32()?;
            let length = bytes.u32()?;
            let name = bytes.take(length.into())?;
            if let Some(id) = Bytes(bytes.take(u64::from(ids) * 8)?).u64() {
                self.name(Some(id), name);
            }
        }
        Some(())
    }

    fn add_build_id(&mut self, record: Record<'_>) -> Option<()> {
        const HAS_SIZE: u16 = 1 << 15;
        let mut body = Bytes(record.body);
        let _pid = body.u32()?;
        let id = body.take(24)?;
        let size = if record.misc & HAS_SIZE == 0 { 20 } else { id[20].min(20) };
        if self.build_ids.len() < MAX_BUILD_IDS {
            self.build_ids.insert(task::path(body.0), id[..size.into()].to_vec());
        }
        Some(())
    }

    fn add_formats(&mut self, mut bytes: Bytes<'_>) -> Option<()> {
        bytes.take(10).filter(|&magic| magic == b"\x17\x08\x44tracing")?;
        let _version = bytes.c_string()?;
        let _byte_order_and_sizes = bytes.take(6)?;
        for _page_and_event_header in 0..2 {
            bytes.c_string()?;
            bytes.sized()?;
        }
        self.add_group("ftrace", &mut bytes)?;
        for _ in 0..bytes.u32()? {
            let group = bytes.c_string().filter(|group| group.len() < 256)?;
            self.add_group(&text(group), &mut bytes)?;
        }
        Some(())
    }

    fn add_group(&mut self, group: &str, bytes: &mut Bytes<'_>) -> Option<()> {
        for _ in 0..bytes.u32()? {
            // Skip a format that cannot be parsed. It is reported later, if an event needs it.
            let format = Format::parse(&text(bytes.sized()?)).filter(|it| it.name.len() < 256);
            if let Some(format) = format
                && self.formats.len() < MAX_EVENTS
            {
                self.formats.insert(format.id, (group.to_owned(), format));
            }
        }
        Some(())
    }
}
