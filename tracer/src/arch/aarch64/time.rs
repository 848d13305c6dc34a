//! The generic timer's counter, which stands in for a cycle counter.

/// The kernel's clocksource name for this counter.
pub(crate) const CLOCK_SOURCE: &[u8] = b"arch_sys_counter";

/// Reads the counter, after all earlier instructions and before any later one.
pub(crate) fn cycles() -> u64 {
    let cycles: u64;
    // SAFETY: this touches no memory, and Linux lets user space read `cntvct_el0`.
    unsafe {
        std::arch::asm!("isb", "mrs {}, cntvct_el0", "isb", out(reg) cycles, options(nostack));
    }
    cycles
}

/// Always `None`, because aarch64 has no instruction for a trampoline to read the CPU number.
#[inline]
pub(crate) fn processor(_recorded: u32) -> Option<u32> {
    None
}
