//! Names of kernel functions, from `/proc/kallsyms`.

use std::fs;

use object::LittleEndian;
use object::elf::{FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

use super::table::{Symbol, SymbolTable};
use crate::elf::debug_file::is_same_build;
use crate::event::{Context, MappedFile};
use crate::units::{Address, FileOffset};

/// The pid, -1, under which perf records the kernel's mappings.
pub(super) const PID: u32 = u32::MAX;

const IMAGE: &str = "[kernel.kallsyms]";

/// Whether `address` is a kernel address, that is, in the upper half of the address space.
pub(crate) fn holds(address: Address) -> bool {
    address.0 >> 63 == 1
}

pub(super) fn is_image(file: &MappedFile) -> bool {
    file.path.to_str().is_some_and(|name| name.starts_with(IMAGE))
}

pub(super) struct Kernel(SymbolTable);

impl Kernel {
    /// Loads the running kernel's symbols. Fails if `/proc/kallsyms` hides their addresses, or if
    /// the recorded `image` is another build or was loaded at another address.
    pub(super) fn load(cx: &Context, image: &MappedFile) -> Result<Self, &'static str> {
        let list = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let mut starts: Vec<(u64, &str)> = list.lines().filter_map(text_symbol).collect();
        if starts.is_empty() {
            return Err("/proc/kallsyms shows no addresses to this user");
        }
        // perf names the mapping `[kernel.kallsyms]SYMBOL`, and starts it at that symbol's address.
        let anchor = image.path.to_str().and_then(|name| name.strip_prefix(IMAGE));
        let is_in_place = starts.iter().any(|&(address, name)| {
            Some(name) == anchor
                && cx
                    .code_below(PID, Address(address))
                    .is_some_and(|(start, distance)| distance == 0 && start.offset.0 == address)
        });
        let is_other_build = !image.build_id.is_empty()
            && running_build_id().is_some_and(|id| !is_same_build(&image.build_id, &id));
        if !is_in_place || is_other_build {
            return Err("they were recorded on another kernel, or before a restart");
        }
        starts.sort_unstable();
        let groups: Vec<&[(u64, &str)]> = starts.chunk_by(|a, b| a.0 == b.0).collect();
        let symbols = groups.windows(2).flat_map(|pair| {
            pair[0].iter().map(|&(start, name)| Symbol {
                range: start..pair[1][0].0,
                name: name.into(),
                is_local: false,
            })
        });
        Ok(Self(SymbolTable::new(symbols.collect())))
    }

    /// The function at `offset`. For the kernel, perf's file offsets are virtual addresses.
    pub(super) fn function(&self, offset: FileOffset) -> Option<String> {
        self.0.find(Address(offset.0)).map(|(name, _)| name.to_owned())
    }
}

fn text_symbol(line: &str) -> Option<(u64, &str)> {
    let mut columns = line.split_ascii_whitespace();
    let address = u64::from_str_radix(columns.next()?, 16).ok().filter(|&address| address != 0)?;
    matches!(columns.next()?, "t" | "T" | "w" | "W").then_some((address, columns.next()?))
}

fn running_build_id() -> Option<Vec<u8>> {
    let data = fs::read("/sys/kernel/notes").ok()?;
    let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, &data).ok()?;
    let mut notes = notes.map_while(Result::ok);
    let note =
        notes.find(|note| note.name() == b"GNU" && note.n_type(LittleEndian) == NT_GNU_BUILD_ID)?;
    Some(note.desc().to_vec())
}
