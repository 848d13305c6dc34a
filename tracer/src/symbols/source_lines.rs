//! Maps addresses in an ELF file to source lines.

use super::Symbolizer;
use crate::elf::ElfFile;
use crate::units::Address;

/// Looks up source lines. Each file's DWARF is read once, on the first lookup in that file.
pub struct SourceLines(Symbolizer);

impl Default for SourceLines {
    fn default() -> Self {
        Self(Symbolizer::new(true))
    }
}

impl SourceLines {
    /// Returns `path:line`, unescaped, for a link-time address. For inlined code this is the line
    /// in the innermost function. Returns `None` if neither the file nor its debug file has a line.
    pub fn of(&mut self, file: &ElfFile, address: Address) -> Option<String> {
        let (path, line) = self.0.frames_in(file, address).into_iter().next()?.source?;
        Some(format!("{path}:{line}"))
    }
}
