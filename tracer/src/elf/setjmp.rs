//! Finds the functions that use `__builtin_setjmp`, which is inlined and so has no symbol.

use std::cell::OnceCell;
use std::ops::Range;

use super::file::ElfFile;
use crate::units::{Address, FileOffset};

struct Code {
    offsets: Range<u64>,
    address: Address,
    uses_setjmp: OnceCell<bool>,
}

/// A file's functions, sorted by offset. Each is decoded when it is first asked about.
pub(crate) struct SetjmpUsers(Vec<Code>);

impl SetjmpUsers {
    pub(crate) fn new(file: &ElfFile) -> Self {
        let mut functions = Vec::new();
        for function in file.functions() {
            if let Some(FileOffset(start)) = file.file_offset(function.address) {
                let offsets = start..start.saturating_add(function.size);
                functions.push(Code {
                    offsets,
                    address: function.address,
                    uses_setjmp: OnceCell::new(),
                });
            }
        }
        functions.sort_unstable_by_key(|it| (it.offsets.start, it.offsets.end));
        Self(functions)
    }

    /// Whether `offset` lies in a function of `file` that uses `__builtin_setjmp`.
    pub(crate) fn contains(&self, file: &ElfFile, offset: FileOffset) -> bool {
        let before = &self.0[..self.0.partition_point(|it| it.offsets.start <= offset.0)];
        let Some(function) = before.last().filter(|it| it.offsets.contains(&offset.0)) else {
            return false;
        };
        *function.uses_setjmp.get_or_init(|| {
            let Range { start, end } = function.offsets;
            let code = file.data().get(start as usize..end as usize).unwrap_or_default();
            file.image.isa().is_some_and(|isa| isa.has_builtin_setjmp(code, function.address.0))
        })
    }
}
