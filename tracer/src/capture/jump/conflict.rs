//! Detects programs that use the register through which trampolines find their thread's ring.

use object::{Object, ObjectSection, SectionKind};

use crate::arch::jump::ring_register_conflict;
use crate::capture::plan::Plan;
use crate::elf::ElfFile;

/// Finds a file in `plan` whose code conflicts with jumps. Returns its path and the reason.
pub(in crate::capture) fn find(plan: &Plan) -> Option<String> {
    let mut files = plan.files.iter().filter(|file| file.is_native() && !file.is_c_runtime());
    files.find_map(|file| Some(format!("{} {}", file.path().display(), in_file(file)?)))
}

fn in_file(file: &ElfFile) -> Option<&'static str> {
    let parsed = object::File::parse(file.data()).ok()?;
    let mut code = parsed.sections().filter(|section| section.kind() == SectionKind::Text);
    code.find_map(|section| ring_register_conflict(section.data().ok()?, file.stands_alone()))
}
