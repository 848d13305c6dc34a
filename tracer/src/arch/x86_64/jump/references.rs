//! Finds every code address that a file may refer to. The scan tries each byte offset, so it cannot
//! lose track of instruction boundaries, at the cost of false positives.

use std::ops::Range;

use foldhash::HashMap;
use object::elf;

use super::sections::{Section, Sections};
use crate::arch::unwind_tables::Entry;

/// The maximum distance in bytes between a short (rel8) branch and its target.
pub(super) const SHORT_BRANCH_REACH: u64 = 130;

/// A set of code addresses, stored as a bitmap with one bit per byte of code.
pub(super) struct Addresses {
    range: Range<u64>,
    bits: Vec<u64>,
}

impl Addresses {
    fn new(range: &Range<u64>) -> Self {
        Self {
            range: range.clone(),
            bits: vec![0; (range.end - range.start).div_ceil(64) as usize],
        }
    }

    #[inline]
    fn insert(&mut self, address: u64) {
        if self.range.start <= address && address < self.range.end {
            let at = (address - self.range.start) as usize;
            self.bits[at / 64] |= 1 << (at % 64);
        }
    }

    #[inline]
    pub(super) fn contains(&self, address: u64) -> bool {
        let at = address.wrapping_sub(self.range.start) as usize;
        at / 64 < self.bits.len() && self.bits[at / 64] >> (at % 64) & 1 == 1
    }
}

/// The kinds of instruction that the scan looks for. Each has a 32-bit offset after its opcode.
#[derive(Clone, Copy)]
enum Form {
    Call,
    Jump,
    Lea,
    Movabs,
}

impl Form {
    /// Recognizes the instruction from the two bytes before its displacement.
    const fn of([before, last]: [u8; 2]) -> Option<Self> {
        match (before, last) {
            (_, 0xe8) => Some(Self::Call),
            // jmp, jcc and xbegin.
            (_, 0xe9) | (0x0f, 0x80..=0x8f) | (0xc7, 0xf8) => Some(Self::Jump),
            // lea DISTANCE(%rip).
            (0x8d, _) if last & 0xc7 == 5 => Some(Self::Lea),
            // movabs. In a file under 2 GiB, any address fits in the low 32 bits of the constant.
            (0x48 | 0x49, 0xb8..=0xbf) => Some(Self::Movabs),
            _ => None,
        }
    }
}

/// Precomputed results of [`Form::of`], whose branches would often be mispredicted in the scan.
static FORMS: [Option<Form>; 1 << 16] = {
    let mut forms = [None; 1 << 16];
    let mut pair: usize = 0;
    while pair < forms.len() {
        forms[pair] = Form::of((pair as u16).to_le_bytes());
        pair += 1;
    }
    forms
};

pub(super) struct References {
    /// The targets of calls and jumps with a 32-bit displacement.
    pub(super) branches: Addresses,
    /// The addresses that a `lea`, a relocation, a dynamic symbol or a word of data points to.
    pub(super) pointers: Addresses,
    /// Addresses that appear in the code if its bytes are read as constants. Most are coincidences.
    pub(super) constants: Addresses,
    /// Addresses that data may refer to, through unaligned pointers or self-relative offsets.
    pub(super) in_data: Addresses,
    /// The `start_ip` of everything that looks like a `struct rseq_cs`. In `pointers` alone, a
    /// critical section that starts at a function's entry would look like a function pointer.
    pub(super) rseq_starts: Addresses,
    /// The code addresses that the loader patches (text relocations).
    pub(super) relocated: Addresses,
    /// Maps a function's start to the last place in the file that looks like a call to it.
    pub(super) callers: HashMap<u64, u64>,
    /// For each GOT slot filled by an IFUNC in this file, the address of the resolver.
    pub(super) resolvers: HashMap<u64, u64>,
    /// The target and the source of each rel32 jump that leaves its function, sorted.
    jumps: Vec<(u64, u64)>,
}

impl References {
    pub(super) fn new(sections: &Sections<'_>, functions: &[Entry]) -> Self {
        let none = || Addresses::new(&sections.code);
        let mut found = Self {
            branches: none(),
            pointers: none(),
            constants: none(),
            in_data: none(),
            rseq_starts: none(),
            relocated: none(),
            callers: HashMap::default(),
            resolvers: HashMap::default(),
            jumps: Vec::new(),
        };
        let mut starts = none();
        for function in functions {
            starts.insert(function.code.start);
        }
        for section in &sections.all {
            match section.kind {
                _ if section.is_code => found.scan_code(section, sections, functions, &starts),
                elf::SHT_RELA => found.read_relocations(section, sections),
                elf::SHT_DYNSYM => {
                    records(section.bytes).for_each(|[_, value, _]| found.pointers.insert(value));
                }
                _ if section.is_program_data => found.scan_data(section, sections),
                _ => {}
            }
        }
        found.jumps.sort_unstable();
        found
    }

    /// The rel32 jumps from other functions into `code`, as pairs of target and source.
    pub(super) fn jumps_into(&self, code: &Range<u64>) -> &[(u64, u64)] {
        let below = |address: u64| self.jumps.partition_point(|&(target, _)| target < address);
        &self.jumps[below(code.start)..below(code.end.max(code.start))]
    }

    fn scan_code(
        &mut self,
        section: &Section<'_>,
        sections: &Sections<'_>,
        functions: &[Entry],
        starts: &Addresses,
    ) {
        // The functions that end after the scan's current position.
        let mut ahead =
            &functions[functions.partition_point(|it| it.code.end <= section.address)..];
        // Prepend two zero bytes. Otherwise the scan would miss an opcode at the section's start.
        let first: Vec<u8> =
            [0, 0].into_iter().chain(section.bytes.iter().copied().take(6)).collect();
        let windows = first.array_windows::<7>().chain(section.bytes.array_windows());
        windows.enumerate().for_each(|(at, bytes)| {
            let pair = u16::from_le_bytes([bytes[1], bytes[2]]);
            let Some(form) = FORMS[usize::from(pair)] else { return };
            let &[prefix, _, _, ref distance @ ..] = bytes;
            let distance = i64::from(i32::from_le_bytes(*distance));
            // The address of the byte before the displacement, which for a call is its opcode.
            let place = section.address.wrapping_add(at as u64);
            let target = place.wrapping_add(5).wrapping_add_signed(distance);
            match form {
                Form::Call => {
                    self.branches.insert(target);
                    if starts.contains(target) {
                        self.callers.insert(target, place);
                    }
                }
                Form::Jump if sections.code.contains(&target) => {
                    self.branches.insert(target);
                    while ahead.first().is_some_and(|it| it.code.end <= place) {
                        ahead = &ahead[1..];
                    }
                    let own = ahead.first().filter(|it| it.code.contains(&place));
                    if own.is_some_and(|it| !it.code.contains(&target)) {
                        self.jumps.push((target, place));
                    }
                }
                // A `lea` that loads its own address is finding the GOT, so is not a pointer.
                Form::Lea if distance == -7 => self.constants.insert(target),
                // Only a `lea` into a 64-bit register (REX.W) can make a pointer.
                Form::Lea if prefix & 0xf8 == 0x48 => self.pointers.insert(target),
                // In the large code model, a `movabs` constant is an offset from the GOT.
                Form::Movabs => {
                    for got in &sections.got {
                        self.constants.insert(got.start.wrapping_add_signed(distance));
                    }
                }
                Form::Jump | Form::Lea => {}
            }
        });
        if sections.has_fixed_addresses {
            for &value in section.bytes.array_windows() {
                self.constants.insert(u32::from_le_bytes(value).into());
            }
        }
    }

    fn read_relocations(&mut self, section: &Section<'_>, sections: &Sections<'_>) {
        let symbols = sections.all.iter().find(|it| it.kind == elf::SHT_DYNSYM);
        let symbols = symbols.map_or(&[][..], |it| it.bytes);
        for [place, info, addend] in records(section.bytes) {
            let symbol = symbols.get((info >> 32) as usize * RECORD..).unwrap_or_default();
            let value = records(symbol).next().map_or(0, |[_, value, _]| value);
            self.add_pointer(place, value.wrapping_add(addend), sections);
            self.relocated.insert(place);
            if info == u64::from(elf::R_X86_64_IRELATIVE.0)
                && sections.got.iter().any(|got| got.contains(&place))
            {
                self.resolvers.insert(place, addend);
            }
        }
    }

    fn scan_data(&mut self, section: &Section<'_>, sections: &Sections<'_>) {
        // Read data words as pointers only if the file is not PIE, or has REL or RELR relocations.
        // In any other file, the RELA relocations already list every pointer.
        if sections.has_fixed_addresses || (sections.has_packed_relocations && section.is_writable)
        {
            let skipped = section.address.wrapping_neg() % 8;
            let words = section.bytes.get(skipped as usize..).unwrap_or_default().as_chunks().0;
            for (&word, place) in
                words.iter().zip(section.range().skip(skipped as usize).step_by(8))
            {
                self.add_pointer(place, u64::from_le_bytes(word), sections);
            }
        }
        if sections.has_fixed_addresses {
            for &value in section.bytes.array_windows() {
                self.in_data.insert(u32::from_le_bytes(value).into());
            }
        }
        for (&distance, place) in section.bytes.as_chunks().0.iter().zip(section.range().step_by(4))
        {
            self.in_data.insert(place.wrapping_add_signed(i32::from_le_bytes(distance).into()));
        }
    }

    fn add_pointer(&mut self, place: u64, target: u64, sections: &Sections<'_>) {
        const ALL_FLAGS: u64 = 7 << 32;
        self.pointers.insert(target);
        if place % 32 == 8
            && sections.code.contains(&target)
            && let Some([version_and_flags, _, length]) =
                records(sections.bytes_from(place - 8)).next()
            && version_and_flags & !ALL_FLAGS == 0
            && (1..4096).contains(&length)
        {
            self.rseq_starts.insert(target);
        }
    }
}

/// The size in bytes of an `Elf64_Sym`, and also of an `Elf64_Rela`.
const RECORD: usize = 24;

fn records(bytes: &[u8]) -> impl Iterator<Item = [u64; RECORD / 8]> {
    bytes.as_chunks::<8>().0.as_chunks().0.iter().map(|words| words.map(u64::from_le_bytes))
}

/// The target of every byte pair in `code` that looks like a short branch.
pub(super) fn short_branches(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let pairs = code.array_windows().zip(address + 2..);
    pairs
        .filter(|&(&[opcode, _], _)| matches!(opcode, 0x70..=0x7f | 0xe0..=0xe3 | 0xeb))
        .map(|(&[_, distance], next)| next.wrapping_add_signed(distance.cast_signed().into()))
}
