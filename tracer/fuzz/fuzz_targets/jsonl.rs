//! JSON Lines, and whatever else has no magic number.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| sdt_fuzz::read(file));
