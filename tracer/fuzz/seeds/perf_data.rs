//! Writes small perf.data files into the directory that it is given. `ci/fuzz` runs it.

#[allow(dead_code)]
#[path = "../../tests/perf/writer.rs"]
mod writer;

use writer::{BEGIN, END, compressed, file, hit, notice, pipe, round};

fn main() -> std::io::Result<()> {
    let corpus = std::env::args().nth(1).expect("name the directory");
    let name = u64::from_le_bytes(*b"server\0\0");
    // Loss, a name, an exit, throttling, a fork, a mapping and the total of losses.
    let notices: [(u32, &[u64]); 7] = [
        (2, &[BEGIN, 5]),
        (3, &[7, name]),
        (4, &[7, 7, 0]),
        (5, &[40, 1, 1]),
        (7, &[8, 8, 0]),
        (10, &[7, 0x1000, 0x1000, 0, 0, 1, 0, 5, name]),
        (13, &[7]),
    ];
    let notices = notices.map(|(kind, body)| notice(kind, body, 20 + u64::from(kind), 0)).concat();
    let records = [hit(BEGIN, 10, 0, 1), round(), notices, hit(END, 50, 1, 1), round()].concat();
    let forms = [
        file(&records),
        pipe(&records),
        file(&compressed(81, &records)),
        pipe(&compressed(83, &records)),
    ];
    (0..).zip(forms).try_for_each(|(n, bytes)| std::fs::write(format!("{corpus}/seed-{n}"), bytes))
}
