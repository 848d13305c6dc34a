//! The aarch64 parts of a marker's assembly.

#[doc(hidden)]
#[macro_export]
macro_rules! __asm {
    ([$($option:ident),*] $($rest:tt)*) => {
        ::core::arch::asm!($($rest)* options($($option),*))
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __target {
    (nops) => { "nop" };
    (no_relocation) => { "R_AARCH64_NONE" };
    (register) => { "{:x}" };
    (trap) => { ".balign 4\nbrk 1" };
    (max_page_size) => { "65536" };
    (load $semaphore:expr) => {
        ::core::concat!("adrp {0:x}, ", $semaphore, "\nldrh {0:w}, [{0:x}, :lo12:", $semaphore, "]")
    };
}
