//! Maps addresses in an ELF file to source lines.

use super::Symbolizer;
use crate::elf::ElfFile;
use crate::units::Address;

/// Looks up source lines. It reads each file's DWARF once, and only when it is first asked.
pub struct SourceLines(Symbolizer);

impl Default for SourceLines {
    fn default() -> Self {
        Self(Symbolizer::new(true))
    }
}

impl SourceLines {
    /// Returns `path:line`, unescaped, for a link-time address. In inlined code it is the innermost
    /// line. Returns `None` if neither the file nor its debug file has a line for the address.
    pub fn of(&mut self, file: &ElfFile, address: Address) -> Option<String> {
        let (path, line) = self.0.frames_in(file, address).into_iter().next()?.source?;
        Some(format!("{path}:{line}"))
    }
}
