//! Recordings.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let header: &[u8] = b"SDTTRACE\x01\0\0\0";
    let blocks = file.strip_prefix(header).unwrap_or(file);
    sdt_fuzz::read(&[header, blocks].concat());
    // Mutation breaks checksums, so also take the input as the records of one sound block.
    let records = blocks.get(8..).unwrap_or_default();
    let [length, checksum] = [records.len() as u32, crc32fast::hash(records)].map(u32::to_le_bytes);
    sdt_fuzz::read(&[header, &length, &checksum, records].concat());
});
