//! Finds every way into the code that jumps would cover. It needs no symbols, and errs on the side
//! of finding too many.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use object::{Object, ObjectKind, ObjectSection};
use smallvec::SmallVec;

use super::functions::Functions;
use super::references::{self, Function, Reference, SHORT_BRANCH_REACH};
use super::sections::Sections;
use super::unwind_tables::{self, Entry};
use super::window::Window;

const BRANCH: &str = "a branch leads into the 5 bytes that a jump would take";
const POINTER: &str = "the file may hold a pointer into the 5 bytes that a jump would take";
const TABLE: &str = "a jump table may lead into the 5 bytes that a jump would take";
const LANDING_PAD: &str = "an exception may land in the 5 bytes that a jump would take";
const FUNCTION: &str = "a function starts in the 5 bytes that a jump would take";
const SITE: &str = "another marker lies in the 5 bytes that a jump would take";
const UNKNOWN: &str = "its function has no unwind table, or cannot be decoded";

/// For each of `windows`: why it must not be covered, if so.
pub(super) fn find(
    file: &object::File<'_>,
    sections: &Sections<'_>,
    functions: &Functions<'_>,
    windows: &[Window],
    sites: &[u64],
) -> Vec<Option<&'static str>> {
    let mut search = Search::new(sections, windows);
    for (at, window) in windows.iter().enumerate() {
        let from = sites.partition_point(|&site| site < window.start);
        if sites[from..]
            .iter()
            .take_while(|&&site| site < window.end)
            .any(|&site| site != window.site)
        {
            search.refuse(at, SITE);
        }
    }
    for function in &functions.entries {
        search.certain(function.code.start, FUNCTION);
    }
    let mut areas = functions.entries.iter().filter_map(|function| function.lsda);
    let knows_landing_pads =
        areas.all(|lsda| unwind_tables::has_own_landing_pads(sections.bytes_from(lsda)));
    for (at, window) in windows.iter().enumerate() {
        search.nearby(window, functions);
        match functions.at(window.site) {
            Some((own, function)) if knows_landing_pads => {
                search.follow(&functions.entries[own], function)
            }
            _ if window.is_one_nop() => {}
            _ => search.refuse(at, if knows_landing_pads { UNKNOWN } else { LANDING_PAD }),
        }
    }
    let got = [".got.plt", ".got"].map(|name| file.section_by_name(name).map(|it| it.address()));
    let tables = search.far_references(got);
    search.jump_tables(&tables);
    search.pointers(file.kind() == ObjectKind::Executable);
    search.refused
}

/// A byte to which nothing may lead.
#[derive(Clone, Copy)]
struct Covered {
    window: usize,
    starts_instruction: bool,
}

struct Search<'a> {
    sections: &'a Sections<'a>,
    covered: HashMap<u64, SmallVec<[Covered; 1]>>,
    /// The lowest and the highest of `covered`, which spare most lookups.
    lowest: u64,
    highest: u64,
    /// The functions whose branches have been followed.
    branched: HashSet<usize>,
    /// The starts of those whose labels and landing pads have been.
    followed: HashSet<u64>,
    refused: Vec<Option<&'static str>>,
}

/// The signed number that `bytes` hold.
fn signed(bytes: &[u8]) -> i64 {
    let mut word = [0; 8];
    word[8 - bytes.len()..].copy_from_slice(bytes);
    i64::from_le_bytes(word) >> (64 - 8 * bytes.len())
}

impl<'a> Search<'a> {
    fn new(sections: &'a Sections<'a>, windows: &[Window]) -> Self {
        let mut covered: HashMap<u64, SmallVec<[Covered; 1]>> = HashMap::default();
        for (at, window) in windows.iter().enumerate() {
            for address in window.closed() {
                let starts_instruction = window.boundaries.contains(&address);
                covered
                    .entry(address)
                    .or_default()
                    .push(Covered { window: at, starts_instruction });
            }
        }
        Self {
            sections,
            lowest: covered.keys().copied().min().unwrap_or(0),
            highest: covered.keys().copied().max().unwrap_or(0),
            covered,
            branched: HashSet::default(),
            followed: HashSet::default(),
            refused: vec![None; windows.len()],
        }
    }

    fn refuse(&mut self, window: usize, why: &'static str) {
        self.refused[window].get_or_insert(why);
    }

    #[inline]
    fn enter(&mut self, address: u64, is_certain: bool, why: &'static str) {
        if address < self.lowest || address > self.highest {
            return;
        }
        for covered in self.covered.get(&address).into_iter().flatten() {
            if is_certain || covered.starts_instruction {
                self.refused[covered.window].get_or_insert(why);
            }
        }
    }

    /// Something refers to `address`. It counts inside an instruction too, as after a `lock` prefix.
    fn certain(&mut self, address: u64, why: &'static str) {
        self.enter(address, true, why);
    }

    /// Some bytes look as if they referred to `address`. Most such bytes are something else.
    fn possible(&mut self, address: u64, why: &'static str) {
        self.enter(address, false, why);
    }

    /// Follows the short branches around a window.
    fn nearby(&mut self, window: &Window, functions: &Functions<'_>) {
        let reach =
            window.start.saturating_sub(SHORT_BRANCH_REACH)..window.end + SHORT_BRANCH_REACH;
        let mut undecoded_from = reach.start;
        for at in functions.overlapping(&reach) {
            let code = &functions.entries[at].code;
            // A site in the middle of an instruction shows that the decoding has lost step.
            let is_in_step =
                |it: &&Function| !code.contains(&window.site) || it.has_instruction_at(window.site);
            let Some(function) = functions.decoded(at).filter(is_in_step) else { continue };
            if self.branched.insert(at) {
                for &target in &function.branch_targets {
                    self.certain(target, BRANCH);
                }
            }
            self.short_branches(undecoded_from, code.start);
            undecoded_from = undecoded_from.max(code.end);
        }
        self.short_branches(undecoded_from, reach.end);
    }

    fn short_branches(&mut self, start: u64, end: u64) {
        for section in self.sections.all.iter().filter(|section| section.is_code) {
            let start = start.max(section.address);
            let code = self.sections.bytes(&(start..end.min(section.range().end)));
            for target in references::short_branches(code, start) {
                self.possible(target, BRANCH);
            }
        }
    }

    /// Follows a function's landing pads, and its tables of distances between labels, such as
    /// `&&a - &&b` makes.
    fn follow(&mut self, entry: &Entry, function: &Function) {
        if !self.followed.insert(entry.code.start) {
            return;
        }
        if let Some(lsda) = entry.lsda {
            let pads = unwind_tables::landing_pads(self.sections.bytes_from(lsda));
            // If they cannot be read, any instruction may be one.
            let pads = pads
                .map(|pads| pads.iter().map(|pad| entry.code.start.wrapping_add(*pad)).collect());
            for pad in pads.unwrap_or_else(|| function.instructions.clone()) {
                self.certain(pad, LANDING_PAD);
            }
        }
        let addresses: &[u64] = if function.has_indirect_jump { &function.addresses } else { &[] };
        let (labels, tables): (Vec<u64>, Vec<u64>) =
            addresses.iter().partition(|&&it| function.has_instruction_at(it));
        for table in tables.into_iter().map(|table| self.sections.bytes_from(table)) {
            for &label in &labels {
                for width in [1, 2, 4, 8] {
                    self.label_distances(table, width, label, function);
                }
            }
        }
    }

    fn label_distances(&mut self, table: &[u8], width: usize, label: u64, function: &Function) {
        let targets =
            table.chunks_exact(width).map(|entry| label.wrapping_add_signed(signed(entry)));
        // The bound is for a run of zeros.
        let targets = targets.take(function.instructions.len().max(1024));
        let targets: Vec<u64> = targets.take_while(|&it| function.has_instruction_at(it)).collect();
        // Any data can start with one such entry, and no table has only one.
        if targets.len() > 1 {
            for target in targets {
                self.possible(target, TABLE);
            }
        }
    }

    /// Follows every long branch in the file. Returns the addresses that its code loads.
    fn far_references(&mut self, got: [Option<u64>; 2]) -> BTreeSet<u64> {
        let mut addresses: Vec<u64> = Vec::new();
        for section in self.sections.all.iter().filter(|section| section.is_code) {
            references::scan(section.bytes, section.address, |reference| match reference {
                Reference::Branch(target) => self.certain(target, BRANCH),
                Reference::Address(address) => addresses.push(address),
                Reference::FromGot(offset) => {
                    for address in
                        got.into_iter().flatten().map(|got| got.wrapping_add_signed(offset))
                    {
                        self.possible(address, POINTER);
                        self.jump_table(address, self.sections.bytes_from(address), 8);
                    }
                }
            });
        }
        for &address in &addresses {
            self.certain(address, POINTER);
        }
        addresses.into_iter().collect()
    }

    /// Takes each of `addresses` for a table that ends, at the latest, where the next one starts.
    fn jump_tables(&mut self, addresses: &BTreeSet<u64>) {
        let ends = addresses.iter().copied().skip(1).chain([u64::MAX]);
        for (&start, end) in addresses.iter().zip(ends) {
            for width in [4, 8] {
                self.jump_table(start, self.sections.bytes(&(start..end)), width);
            }
        }
    }

    /// Each entry of `table` is a distance from its start.
    fn jump_table(&mut self, start: u64, table: &[u8], width: usize) {
        for entry in table.chunks_exact(width) {
            let target = start.wrapping_add_signed(signed(entry));
            if !self.sections.code.contains(&target) {
                break;
            }
            self.possible(target, TABLE);
        }
    }

    /// Follows whatever could be an address. That includes relocations, and the places of those
    /// that change code.
    fn pointers(&mut self, has_fixed_addresses: bool) {
        for section in &self.sections.all {
            if has_fixed_addresses {
                for &value in section.bytes.array_windows() {
                    self.possible(u32::from_le_bytes(value).into(), POINTER);
                }
            }
            if section.is_code {
                continue;
            }
            for &word in section.bytes.as_chunks().0 {
                self.enter(u64::from_le_bytes(word), section.is_metadata, POINTER);
            }
            if section.is_metadata {
                continue;
            }
            for (&distance, address) in
                section.bytes.as_chunks().0.iter().zip(section.range().step_by(4))
            {
                self.possible(
                    address.wrapping_add_signed(i32::from_le_bytes(distance).into()),
                    TABLE,
                );
            }
        }
    }
}
