//! The functions of a file, each decoded when it is first needed.

use std::cell::OnceCell;
use std::ops::Range;

use super::references::Function;
use super::sections::Sections;
use super::unwind_tables::{self, Entry};

pub(super) struct Functions<'a> {
    sections: &'a Sections<'a>,
    pub(super) entries: Vec<Entry>,
    decoded: Vec<OnceCell<Option<Function>>>,
}

impl<'a> Functions<'a> {
    pub(super) fn new(file: &object::File<'_>, sections: &'a Sections<'a>) -> Self {
        let entries = unwind_tables::entries(file).unwrap_or_default();
        let decoded = entries.iter().map(|_| OnceCell::new()).collect();
        Self { sections, entries, decoded }
    }

    /// The position of each that may have code in `range`.
    pub(super) fn overlapping(&self, range: &Range<u64>) -> Range<usize> {
        let starting_before =
            |address: u64| self.entries.partition_point(|it| it.code.start < address);
        starting_before(range.start).saturating_sub(1)..starting_before(range.end)
    }

    pub(super) fn decoded(&self, at: usize) -> Option<&Function> {
        let code = &self.entries[at].code;
        self.decoded[at]
            .get_or_init(|| Function::decode(self.sections.bytes(code), code.start))
            .as_ref()
    }

    /// The one with an instruction at `address`.
    pub(super) fn at(&self, address: u64) -> Option<(usize, &Function)> {
        let at = self.entries.partition_point(|it| it.code.start <= address).checked_sub(1)?;
        if !self.entries[at].code.contains(&address) {
            return None;
        }
        let function = self.decoded(at)?;
        function.has_instruction_at(address).then_some((at, function))
    }
}
