//! Where in the source an address of a file comes from.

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
    /// `path:line` for an address as linked, unescaped; in inlined code, the innermost line. `None`
    /// if neither the file nor its debug file says.
    pub fn of(&mut self, file: &ElfFile, address: Address) -> Option<String> {
        let (path, line) = self.0.frames_in(file, address).into_iter().next()?.source?;
        Some(format!("{path}:{line}"))
    }
}
