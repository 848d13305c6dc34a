//! The program on which the cost of a hit is measured. `build.rs` compiles it, and the command
//! carries it. It is written in assembly and has no C library, so that it is armed and run within
//! milliseconds, and no compiler can change the instructions that are probed.

#![no_std]
#![no_main]

#[cfg(target_arch = "x86_64")]
core::arch::global_asm!(
    include_str!("marker.s"),
    include_str!("x86_64.s"),
    options(att_syntax, raw)
);

#[cfg(target_arch = "aarch64")]
core::arch::global_asm!(include_str!("marker.s"), include_str!("aarch64.s"), options(raw));

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
