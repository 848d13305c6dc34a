//! Writes perf.data by hand, for the cases that this machine's perf will not produce on demand.

const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const CPU: u64 = 1 << 7;
const RAW: u64 = 1 << 10;
const IDENTIFIER: u64 = 1 << 16;
const COMMON: u64 = TID | TIME | CPU | RAW | IDENTIFIER;
/// `demo:end` has an address and a call chain too.
const IP_AND_CALLCHAIN: u64 = 1 | 1 << 5;
/// Longer than any that exists today.
const ATTR_SIZE: u64 = 200;

/// The ids of the two events, and of their formats.
pub(crate) const BEGIN: u64 = 1;
pub(crate) const END: u64 = 2;

pub(crate) fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub(crate) fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    [&words(&[u64::from(kind) | (body.len() as u64 + 8) << 48]), body].concat()
}

const THREAD: u64 = 7 | 7 << 32;

/// A hit whose second argument is `value`. perf has dropped its first.
pub(crate) fn hit(event: u64, time: u64, cpu: u64, value: u32) -> Vec<u8> {
    let fixed = match event {
        BEGIN => words(&[event, THREAD, time, cpu]),
        _ => words(&[event, 0x1000, THREAD, time, cpu, 2, -512_i64 as u64, 0x1000]),
    };
    record(9, &[&fixed, &20_u32.to_le_bytes()[..], &[0; 16], &value.to_le_bytes()].concat())
}

/// A record from the kernel that is not a sample.
pub(crate) fn notice(kind: u32, body: &[u64], time: u64, cpu: u64) -> Vec<u8> {
    record(kind, &words(&[body, &[THREAD, time, cpu, BEGIN]].concat()))
}

pub(crate) fn round() -> Vec<u8> {
    record(68, &[])
}

fn attr(event: u64) -> Vec<u8> {
    attr_with(event, COMMON | if event == END { IP_AND_CALLCHAIN } else { 0 })
}

fn attr_with(event: u64, layout: u64) -> Vec<u8> {
    let mut bytes = words(&[2 | ATTR_SIZE << 32, event, 1, layout, 0, 1 << 18]);
    bytes.resize(ATTR_SIZE as usize, 0xee);
    bytes
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&words(&[bytes.len() as u64]), bytes].concat()
}

fn formats() -> Vec<u8> {
    formats_with(
        "\tfield:unsigned long __probe_ip;\toffset:8;\tsize:8;\tsigned:0;\n\
        \tfield:u32 arg2;\toffset:16;\tsize:4;\tsigned:0;\n",
    )
}

fn formats_with(fields: &str) -> Vec<u8> {
    let mut bytes = b"\x17\x08\x44tracing0.6\0\0\x08\0\x10\0\0".to_vec();
    bytes.extend([&b"header_page\0"[..], &sized(b""), b"header_event\0", &sized(b"")].concat());
    bytes.extend(b"\0\0\0\0\x01\0\0\0sdt_demo\0\x02\0\0\0");
    for (name, id) in [("begin", BEGIN), ("end", END)] {
        bytes.extend(sized(format!("name: {name}\nID: {id}\nformat:\n{fields}").as_bytes()));
    }
    bytes.resize(bytes.len().next_multiple_of(8) + 24, 0);
    bytes
}

pub(crate) fn pipe(records: &[u8]) -> Vec<u8> {
    pipe_with(attr, &formats(), records)
}

/// Both events have `fields`, and samples of the same form: id, thread, time, CPU and raw bytes.
pub(crate) fn uniform_pipe(fields: &str, records: &[u8]) -> Vec<u8> {
    pipe_with(|event| attr_with(event, COMMON), &formats_with(fields), records)
}

fn pipe_with(attr: fn(u64) -> Vec<u8>, formats: &[u8], records: &[u8]) -> Vec<u8> {
    let attrs = [BEGIN, END].map(|event| record(64, &[attr(event), words(&[event])].concat()));
    let unknown_feature = record(80, &words(&[200, 1, 2, 3]));
    let announce = record(66, &words(&[formats.len() as u64]));
    let start = [b"PERFILE2".to_vec(), words(&[16]), attrs.concat(), unknown_feature];
    [&start.concat(), &announce, formats, records].concat()
}

/// Where the size of the records lies in a file's header.
pub(crate) const DATA_SIZE: usize = 48;
/// Where the records start in a file.
pub(crate) const DATA: usize = 120 + 2 * (ATTR_SIZE as usize + 16);

/// It has a feature from the future, after the formats.
pub(crate) fn file(records: &[u8]) -> Vec<u8> {
    let entry = ATTR_SIZE + 16;
    let size = records.len() as u64;
    let header = words(&[104, entry, 120, 2 * entry, DATA as u64, size, 0, 0, 1 << 1, 0, 0, 1]);
    let attrs = [BEGIN, END].map(|event| [attr(event), words(&[96 + 8 * event, 8])].concat());
    let first = DATA as u64 + size + 32;
    let length = formats().len() as u64;
    let features = [words(&[first, length, first + length, 8]), formats(), vec![0xee; 8]].concat();
    [b"PERFILE2", &header[..], &words(&[BEGIN, END]), &attrs.concat(), records, &features].concat()
}

/// `data`, a file or a pipe, with a dummy event in place of `demo:end`.
pub(crate) fn with_dummy(mut data: Vec<u8>) -> Vec<u8> {
    let at = data.windows(16).position(|bytes| *bytes == attr(END)[..16]).unwrap();
    data[at..at + 16].copy_from_slice(&words(&[1 | ATTR_SIZE << 32, 9]));
    data
}

/// The header of a zstd frame with a window of 128 KiB.
pub(crate) const FRAME: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 0x38];

/// `records` in a zstd frame that is left open, cut anywhere into records of type 81 or 83.
pub(crate) fn compressed(kind: u32, records: &[u8]) -> Vec<u8> {
    let stored = |block: &[u8]| [&words(&[(block.len() as u64) << 3])[..3], block].concat();
    let frame: Vec<u8> = FRAME.into_iter().chain(records.chunks(100).flat_map(stored)).collect();
    let wrap = |piece: &[u8]| match kind {
        81 => record(kind, piece),
        _ => record(kind, &[sized(piece), vec![0; 3]].concat()),
    };
    frame.chunks(37).flat_map(wrap).collect()
}
