//! A DTrace provider file.

#![no_main]

use sdt_harness::internal::declared_probes;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let probes = declared_probes(bytes).inspect_err(sdt_fuzz::check_error);
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains('\r')
    {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(declared_probes(windows.as_bytes()).ok(), probes.ok());
    }
});
