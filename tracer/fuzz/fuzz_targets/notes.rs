//! Whole ELF files: headers, notes and symbols.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| drop(sdt_fuzz::list(file)));
