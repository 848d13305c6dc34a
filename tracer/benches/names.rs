//! Ten times the event names, in each kind of input, through each subcommand that reads markers.

use std::path::{Path, PathBuf};
use std::process::Command;

use sdt_test_support::bench::{self, Row, Unit, medians, seconds};
use sdt_test_support::{Run, Scratch};

const SUBCOMMANDS: [&str; 10] = [
    "count",
    "count --by @tid --format json",
    "script",
    "script --format chrome",
    "record -o -",
    "delay -e app:*_start -e app:*_done",
    "delay --breakdown -e app:m0_start -e app:m0_done",
    "delay --by @tid -e app:*_start as start -e app:*_done as done",
    "pair -e app:*_start -e app:*_done",
    "calls -e app:*_start -e app:*_done",
];

fn sdt_trace(words: &str, input: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sdt-trace"));
    // An event may hold spaces.
    let mut parts = words.split(" -e ");
    command.args(parts.next().unwrap().split(' '));
    for event in parts {
        command.args(["-e", event]);
    }
    command.arg("-i").arg(input);
    command
}

/// The marker of hit `n`, counted from 0. Each start is followed by its end.
fn marker(n: u64) -> String {
    format!("m{}_{}", n / 2, if n.is_multiple_of(2) { "start" } else { "done" })
}

/// Each pair has its own thread, and each event is marked as one whose hits stopped their thread.
fn json_lines(scratch: &Scratch, names: u64) -> PathBuf {
    let line = |n: u64| {
        format!(
            "{{\"time\":{},\"tid\":{},\"event\":\"app:{}\",\"trapped\":true}}\n",
            n + 1,
            n / 2 + 1,
            marker(n)
        )
    };
    scratch.write(&format!("{names}.jsonl"), (0..names).map(line).collect::<String>())
}

fn recording(scratch: &Scratch, names: u64) -> PathBuf {
    let path = scratch.path(&format!("{names}.trace"));
    sdt_trace("record", &json_lines(scratch, names)).arg("-o").arg(&path).run().exits(0);
    path
}

/// perf's pipe format, written by hand: the kernel would take minutes to release so many events.
fn perf_data(scratch: &Scratch, names: u64) -> PathBuf {
    const TID_TIME_RAW_IDENTIFIER: u64 = 1 << 1 | 1 << 2 | 1 << 10 | 1 << 16;
    let words =
        |words: &[u64]| -> Vec<u8> { words.iter().flat_map(|it| it.to_le_bytes()).collect() };
    let record = |kind: u64, body: &[u64]| {
        [words(&[kind | (8 * body.len() as u64 + 8) << 48]), words(body)].concat()
    };
    let sized = |bytes: &[u8]| [&words(&[bytes.len() as u64]), bytes].concat();

    let mut formats = b"\x17\x08\x44tracing0.6\0\0\x08\0\x10\0\0".to_vec();
    formats.extend([&b"header_page\0"[..], &sized(b""), b"header_event\0", &sized(b"")].concat());
    formats.extend(b"\0\0\0\0\x01\0\0\0sdt_app\0");
    formats.extend((names as u32).to_le_bytes());
    let mut attrs = Vec::new();
    let mut samples = Vec::new();
    for id in 1..=names {
        formats.extend(sized(format!("name: {}\nID: {id}\nformat:\n", marker(id - 1)).as_bytes()));
        attrs.extend(record(64, &[2 | 64 << 32, id, 1, TID_TIME_RAW_IDENTIFIER, 0, 0, 0, 0, id]));
        samples.extend(record(9, &[id, 7 | 7 << 32, id, 4]));
    }
    formats.resize(formats.len().next_multiple_of(8) + 24, 0);
    let announce = record(66, &[formats.len() as u64]);
    let parts = [b"PERFILE2".to_vec(), words(&[16]), attrs, announce, formats, samples];
    scratch.write(&format!("{names}.data"), parts.concat())
}

/// Prints one row, for the subcommand whose time grows the most.
fn scaling(input: &str, thousands: u64, write: fn(&Scratch, u64) -> PathBuf) {
    let scratch = Scratch::default();
    let [large, small] = [1000 * thousands, 100 * thousands].map(|names| write(&scratch, names));
    let times = SUBCOMMANDS.map(|words| {
        let time = |input: &Path| seconds(sdt_trace(words, input));
        (words, medians(5, [&mut || time(&large), &mut || time(&small)]))
    });
    let ratio = |[large, small]: [f64; 2]| large / small;
    let (words, [large, small]) =
        times.into_iter().max_by(|one, other| ratio(one.1).total_cmp(&ratio(other.1))).unwrap();
    let work = format!("{thousands},000 event names in {input}, at worst: `{words}`");
    Row::new(work, Unit::Seconds, large).against("a tenth", small).at_most(12.0).print();
}

fn main() {
    // These are the most that JSON Lines and perf.data may hold.
    bench::run("scaling-jsonl", &[], || scaling("JSON Lines", 50, json_lines));
    bench::run("scaling-recording", &[], || scaling("a recording", 50, recording));
    bench::run("scaling-perf-data", &[], || scaling("perf.data", 8, perf_data));
}
