//! Machine code that the perf back end probes, to test whether the kernel's uprobes work.

/// A function that pushes its argument, runs a nop (the probe site), and returns the argument.
#[rustfmt::skip]
pub(crate) const CODE: [u8; 16] = [
    0xe0, 0x0f, 0x1f, 0xf8,     // str x0, [sp, -16]!
    0x1f, 0x20, 0x03, 0xd5,     // nop
    0xe0, 0x07, 0x41, 0xf8,     // ldr x0, [sp], 16
    0xc0, 0x03, 0x5f, 0xd6,     // ret
];

/// The register that holds the site's argument, written as a uprobe fetch argument.
pub(crate) const ARGUMENT: &str = "%x0";

/// The offsets in [`CODE`] of the function and of the nop that gets the probe.
pub(crate) const FUNCTIONS: [[usize; 2]; 1] = [[0, 4]];
