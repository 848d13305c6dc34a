//! The cycle counter.

use std::arch::x86_64::{_mm_lfence, _rdtsc};

/// The kernel's clocksource name for this counter.
pub(crate) const CLOCK_SOURCE: &[u8] = b"tsc";

/// Reads the counter, after all earlier instructions and before any later one.
pub(crate) fn cycles() -> u64 {
    // SAFETY: `lfence` and `rdtsc` touch no memory, and every x86-64 processor has them.
    unsafe {
        _mm_lfence();
        let cycles = _rdtsc();
        _mm_lfence();
        cycles
    }
}

/// Extracts the CPU number from `rdtscp`'s `TSC_AUX`. The higher bits hold the NUMA node.
#[inline]
pub(crate) fn processor(tsc_aux: u32) -> Option<u32> {
    Some(tsc_aux & 0xfff)
}
