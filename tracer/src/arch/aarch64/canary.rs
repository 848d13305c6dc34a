//! The machine code on which the perf back end tries the kernel's uprobes.

/// A function that keeps its argument on the stack across its site, and returns it.
#[rustfmt::skip]
pub(crate) const CODE: [u8; 16] = [
    0xe0, 0x0f, 0x1f, 0xf8,     // str x0, [sp, -16]!
    0x1f, 0x20, 0x03, 0xd5,     // nop
    0xe0, 0x07, 0x41, 0xf8,     // ldr x0, [sp], 16
    0xc0, 0x03, 0x5f, 0xd6,     // ret
];

/// The register that holds the argument at the site, in a uprobe's fetch arguments.
pub(crate) const ARGUMENT: &str = "%x0";

/// The offsets in [`CODE`] of the function and of its site. There is no long nop to try.
pub(crate) const FUNCTIONS: [[usize; 2]; 1] = [[0, 4]];
