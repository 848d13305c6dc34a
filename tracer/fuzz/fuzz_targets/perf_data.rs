//! perf.data, as a file or a pipe.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if file.starts_with(b"PERFILE2") {
        sdt_fuzz::read(file);
    }
});
