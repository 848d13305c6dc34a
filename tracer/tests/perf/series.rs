//! Long series of samples that have one form and only numbers.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use sdt_test_support::Scratch;
use sdt_tracer::{Context, Event, Quality, What};

use crate::writer::{BEGIN, END, notice, record, uniform_pipe, words};

const FIELDS: &str = "\tfield:s16 arg1;\toffset:8;\tsize:2;\tsigned:1;\n\
    \tfield:u16 arg2;\toffset:10;\tsize:2;\tsigned:0;\n\
    \tfield:s64 arg3;\toffset:12;\tsize:8;\tsigned:1;\n";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Hit {
    time: u64,
    event: u64,
    pid: u32,
    tid: u32,
    cpu: u32,
    /// `None` for one that the sample is too short to hold.
    args: [Option<i128>; 3],
}

impl Hit {
    fn sample(&self, padding: usize) -> Vec<u8> {
        let mut raw = vec![0xee; 8];
        for (value, size) in self.args.iter().flatten().zip([2, 2, 8]) {
            raw.extend(&value.to_le_bytes()[..size]);
        }
        let task = u64::from(self.pid) | u64::from(self.tid) << 32;
        let fixed = words(&[self.event, task, self.time, self.cpu.into()]);
        let size = (raw.len() as u32).to_le_bytes();
        record(9, &[&fixed, &size[..], &raw, &vec![0xee; padding]].concat())
    }
}

/// The hits, the time of each loss, and the quality.
fn read(records: &[u8]) -> (Vec<Hit>, Vec<u64>, Quality) {
    let mut hits = Vec::new();
    let mut losses = Vec::new();
    let mut sink = |cx: &Context, event: &Event| {
        match event.what {
            What::Hit(kind) => hits.push(Hit {
                time: event.time.0,
                event: if cx.kinds()[kind.index()].name == "demo:begin" { BEGIN } else { END },
                pid: event.pid,
                tid: event.tid,
                cpu: event.cpu.unwrap(),
                args: [0, 1, 2].map(|at| event.args.get(at).as_int()),
            }),
            _ => losses.push(event.time.0),
        }
        Ok(())
    };
    let scratch = Scratch::default();
    let path = scratch.write("perf.data", uniform_pipe(FIELDS, records));
    let quality = sdt_tracer::read(path, &mut sink).unwrap().quality().clone();
    (hits, losses, quality)
}

pub(crate) fn random_samples_among_odd_ones_come_back_exactly() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    let mut records = Vec::new();
    let mut expected = Vec::new();
    let mut strays = 0;
    let mut damaged = 0;
    let mut cpu = 0;
    for n in 100..20_000 {
        let mut hit = Hit {
            time: n * 100,
            event: random.random_range(BEGIN..=END),
            pid: random.random_range(1..9),
            tid: random.random_range(9..99),
            cpu,
            args: [
                Some(random.random::<i16>().into()),
                Some(random.random::<u16>().into()),
                Some(random.random::<i64>().into()),
            ],
        };
        let mut padding = 0;
        match random.random_range(0..100) {
            0 => cpu = random.random_range(0..4),
            1 => hit.time -= 5050,
            2 => hit.args[2] = None,
            3 => padding = 1000,
            4 => {
                records.extend(Hit { event: 99, ..hit.clone() }.sample(0));
                strays += 1;
            }
            5 => {
                records.extend(record(9, &words(&[BEGIN, 1, hit.time + 1])));
                damaged += 1;
            }
            6 => {
                // The kernel writes -1 for a task that has been reaped.
                let time = hit.time + 1;
                records.extend(Hit { time, pid: u32::MAX, tid: u32::MAX, ..hit.clone() }.sample(0));
                expected.push(Hit { time, pid: 0, tid: 0, ..hit.clone() });
            }
            _ => {}
        }
        records.extend(hit.sample(padding));
        expected.push(hit);
    }
    expected.sort();
    let (hits, _, quality) = read(&records);
    assert_eq!(hits.iter().zip(&expected).find(|(hit, expected)| hit != expected), None);
    assert_eq!(hits.len(), expected.len());
    let gaps = [
        format!("left out {strays} samples of no known event"),
        format!("left out {damaged} damaged records"),
    ];
    assert_eq!(quality.gaps, gaps);
}

pub(crate) fn loss_begins_at_the_last_sample_of_its_own_processor() {
    let series = |cpu: u32, first: u64| -> Vec<u8> {
        let hit = |time| Hit { time, event: BEGIN, pid: 7, tid: 7, cpu, args: [Some(0); 3] };
        (first..first + 100).flat_map(|time| hit(time).sample(0)).collect()
    };
    let lost = notice(2, &[BEGIN, 5], 900, 0);
    let (_, losses, quality) = read(&[series(0, 100), series(1, 300), lost].concat());
    assert_eq!((losses, quality.lost), (vec![199], 5));
}
