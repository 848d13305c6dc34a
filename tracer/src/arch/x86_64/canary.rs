//! Machine code that the perf back end probes, to test whether the kernel's uprobes work.

/// Two functions. Each saves its argument in the red zone, runs a probed nop, and returns it.
#[rustfmt::skip]
pub(crate) const CODE: [u8; 33] = [
    0x48, 0x89, 0x7c, 0x24, 0xf8,                   // mov %rdi, -8(%rsp)
    0x90,                                           // nop
    0x48, 0x8b, 0x44, 0x24, 0xf8,                   // mov -8(%rsp), %rax
    0xc3,                                           // ret
    0x48, 0x89, 0x7c, 0x24, 0xf8,                   // mov %rdi, -8(%rsp)
    0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0,    // the 10-byte nop
    0x48, 0x8b, 0x44, 0x24, 0xf8,                   // mov -8(%rsp), %rax
    0xc3,                                           // ret
];

/// The register that holds each site's argument, written as a uprobe fetch argument.
pub(crate) const ARGUMENT: &str = "%di";

/// The offsets in [`CODE`] of each function and its probe site. The first site is a 1-byte nop.
pub(crate) const FUNCTIONS: [[usize; 2]; 2] = [[0, 5], [12, 17]];
