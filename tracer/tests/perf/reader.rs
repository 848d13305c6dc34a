//! The perf.data reader, on files written by hand.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use sdt_test_support::{Run, Scratch};
use sdt_tracer::{Context, Event, Quality, Result, What};
use serde_json::json;

use crate::common::{events_of, named, sdt_trace};
use crate::writer::{self, BEGIN, END, compressed, file, hit, notice, pipe, record, round, words};

/// Hits as their time and value; a loss as its time and its count, negated.
type Seen = Vec<(u64, i128)>;

fn read(scratch: &Scratch, bytes: &[u8]) -> Result<(Seen, Quality)> {
    let mut seen = Seen::new();
    let mut sink = |_: &Context, event: &Event| {
        match event.what {
            What::Hit(_) => seen.push((event.time.0, event.args.get(1).as_int().unwrap_or(0))),
            What::Lost { count, .. } => seen.push((event.time.0, -i128::from(count))),
            _ => {}
        }
        Ok(())
    };
    let cx = sdt_tracer::read(scratch.write("perf.data", bytes), &mut sink)?;
    Ok((seen, cx.quality().clone()))
}

/// Three pairs, with a record from the future among them.
fn three_pairs() -> Vec<u8> {
    let pair =
        |n: u32| [BEGIN, END].map(|event| hit(event, u64::from(n) * 10 + event, 0, n)).concat();
    [pair(1), record(999, &[1; 24]), round(), pair(2), notice(60, &[1], 25, 0), pair(3)].concat()
}

const THREE_PAIRS: [(u64, i128); 6] = [(11, 1), (12, 1), (21, 2), (22, 2), (31, 3), (32, 3)];

fn every_form(records: &[u8]) -> [Vec<u8>; 4] {
    [file(records), pipe(records), file(&compressed(81, records)), pipe(&compressed(83, records))]
}

pub(crate) fn every_form_gives_the_same_events_past_unknown_parts() {
    let scratch = Scratch::default();
    for bytes in every_form(&three_pairs()) {
        let (seen, quality) = read(&scratch, &bytes).unwrap();
        assert_eq!((&seen[..], quality.remarks()), (&THREE_PAIRS[..], vec![]));
    }
    let first = &events_of(&scratch.path("perf.data"), 0)[0];
    assert_eq!((&first["event"], &first["args"]["arg2"]), (&json!("demo:begin"), &json!(1)));
    assert!(first["args"]["arg1"]["unreadable"].is_string(), "{first}");
}

pub(crate) fn throttling_makes_the_result_incomplete() {
    let scratch = Scratch::default();
    let path =
        scratch.write("data", file(&[three_pairs(), notice(5, &[40, 1, 1], 40, 0)].concat()));
    sdt_trace("script -i").arg(path).run().exits(1).says("throttled");
}

pub(crate) fn loss_is_counted_once_and_placed_at_the_start_of_its_gap() {
    let told = [hit(BEGIN, 10, 0, 1), notice(2, &[BEGIN, 5], 50, 0), hit(END, 50, 0, 3)].concat();
    let records = [told, hit(BEGIN, 30, 1, 2), round()].concat();
    let scratch = Scratch::default();
    let with_total = |total: u64| {
        read(&scratch, &file(&[&records[..], &notice(13, &[total], 0, 0)].concat())).unwrap()
    };
    let (seen, quality) = with_total(5);
    assert_eq!((seen, quality.lost), (vec![(10, 1), (10, -5), (30, 2), (50, 3)], 5));
    let (seen, quality) = with_total(7);
    assert_eq!((seen, quality.lost), (vec![(10, 1), (10, -5), (30, 2), (30, -2), (50, 3)], 7));
}

pub(crate) fn loss_on_the_dummy_event_is_left_out_of_the_count_in_every_form() {
    let total = |event: u64, lost: u64| record(13, &words(&[lost, 0, 0, 0, event]));
    let told = [hit(BEGIN, 10, 0, 1), notice(2, &[BEGIN, 5], 50, 0), hit(BEGIN, 50, 0, 2)].concat();
    for bytes in every_form(&[told, total(BEGIN, 3), total(END, 2)].concat()) {
        let (_, quality) = read(&Scratch::default(), &writer::with_dummy(bytes)).unwrap();
        assert_eq!(quality.lost, 3);
        assert_eq!(quality.gaps, ["lost 2 records of forks, exits, names or mappings"]);
    }
}

pub(crate) fn what_perf_wrote_twice_counts_once() {
    let first = hit(BEGIN, 10, 0, 1);
    let other_cpu = hit(BEGIN, 50, 1, 3);
    let twice = [notice(2, &[BEGIN, 5], 50, 0), hit(END, 50, 0, 3), hit(END, 60, 0, 4)].concat();
    let records = [first, twice.clone(), other_cpu, round(), twice, hit(END, 70, 0, 4)].concat();
    for bytes in every_form(&records) {
        let (seen, quality) = read(&Scratch::default(), &bytes).unwrap();
        assert_eq!(seen, [(10, 1), (10, -5), (50, 3), (50, 3), (60, 4), (70, 4)]);
        assert_eq!(quality.notes, ["left out 2 records that perf wrote twice"]);
    }
}

pub(crate) fn a_file_cut_anywhere_gives_its_whole_records_and_is_never_complete() {
    let scratch = Scratch::default();
    let records = three_pairs();
    let whole = file(&records);
    let ends: Vec<usize> =
        (0..=records.len()).filter(|&end| ends_in_hit(&records[..end])).collect();
    for cut in 8..whole.len() {
        let Ok((seen, quality)) = read(&scratch, &whole[..cut]) else {
            assert!(cut < writer::DATA, "cut at {cut}");
            continue;
        };
        let hits = ends.iter().filter(|&end| writer::DATA + end <= cut).count();
        assert!(seen.iter().map(|it| it.0).eq(THREE_PAIRS[..hits].iter().map(|it| it.0)), "{cut}");
        assert!(!quality.is_complete(), "cut at {cut}");
    }
    let piped = pipe(&records);
    let (seen, quality) = read(&scratch, &piped[..piped.len() - 1]).unwrap();
    assert_eq!((&seen[..], quality.is_complete()), (&THREE_PAIRS[..5], false));
}

fn ends_in_hit(bytes: &[u8]) -> bool {
    let is_last = |&(time, n): &(u64, i128)| bytes.ends_with(&hit(time % 10, time, 0, n as u32));
    THREE_PAIRS.iter().any(is_last)
}

pub(crate) fn the_file_of_a_killed_perf_gives_its_records_and_says_why_they_have_no_names() {
    let scratch = Scratch::default();
    let records = three_pairs();
    let mut bytes = file(&records)[..writer::DATA + records.len()].to_vec();
    bytes[writer::DATA_SIZE..][..8].fill(0);
    let ran = sdt_trace("script --format jsonl -i").arg(scratch.write("data", bytes)).run();
    let events = ran.exits(1).says("killed").says("formats are missing").json_lines();
    assert_eq!(
        ["perf:tracepoint_1", "perf:tracepoint_2"].map(|it| named(&events, it).len()),
        [3, 3]
    );
}

pub(crate) fn a_thread_that_moves_comes_in_stable_time_order_with_or_without_rounds() {
    const SECOND: u64 = 1_000_000_000;
    let scratch = Scratch::default();
    for marker in [round(), Vec::new()] {
        // Each end is read a round before its start, and two hits share each start's time.
        let turn = |n: u32| {
            let time = u64::from(n) * SECOND;
            let late = [0, 1].map(|more| hit(BEGIN, time, 0, 3 * n + more)).concat();
            [hit(END, time + 5, 1, 3 * n + 2), marker.clone(), late, marker.clone()].concat()
        };
        let (seen, quality) =
            read(&scratch, &pipe(&(1..100).flat_map(turn).collect::<Vec<_>>())).unwrap();
        assert!(seen.iter().map(|it| it.1).eq(3..300) && quality.is_complete(), "{seen:?}");
    }
}

pub(crate) fn an_event_that_breaks_the_promise_of_rounds_is_reported() {
    let later = |n: u64| [hit(BEGIN, n << 32, 0, 0), round()].concat();
    let records: Vec<u8> = (1..20).flat_map(later).chain(hit(END, 1, 1, 0)).collect();
    let (seen, quality) = read(&Scratch::default(), &file(&records)).unwrap();
    assert_eq!(seen.len(), 20);
    assert!(quality.gaps[0].contains("out of time order"), "{quality:?}");
}

pub(crate) fn sizes_past_the_limits_are_refused_by_name() {
    let scratch = Scratch::default();
    let refusal = |bytes: &[u8]| read(&scratch, bytes).unwrap_err().to_string();
    // Each block is 128 KiB of one byte, which reads as records of an unknown type.
    let bomb = [&writer::FRAME[..], &[0x02, 0x00, 0x10, 0x7f].repeat(1000)].concat();
    assert!(refusal(&pipe(&record(81, &bomb))).contains("limit of 64 MiB"));
    assert!(refusal(&pipe(&record(66, &words(&[1 << 31])))).contains("limit of 32 MiB"));
    assert!(refusal(&pipe(&words(&[9]))).contains("a record's size"));
    assert!(refusal(b"2ELIFREP\0\0\0\0\0\0\0\x68").contains("big-endian"));
}

pub(crate) fn damage_anywhere_gives_an_error_or_no_more_hits_than_there_is_room_for() {
    let scratch = Scratch::default();
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    for whole in every_form(&three_pairs()) {
        for _ in 0..400 {
            let mut bytes = whole.clone();
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(8..bytes.len());
                let value = random.random();
                let value = [0, 0xff, value][random.random_range(0..3)];
                for it in bytes.iter_mut().skip(at).take(random.random_range(1..9)) {
                    *it = value;
                }
            }
            match read(&scratch, &bytes) {
                Ok((seen, _)) => assert!(seen.len() <= bytes.len() / 8),
                Err(error) => assert!(error.cause().contains("perf.data"), "{error}"),
            }
        }
    }
}

pub(crate) fn the_cookie_of_a_deferred_stack_is_no_frame() {
    use crate::writer::{END, file, hit, words};

    let replace = |bytes: &mut Vec<u8>, old: &[u64], new: &[u64]| {
        let old = words(old);
        let at = bytes.windows(old.len()).rposition(|found| found == old).unwrap();
        bytes.splice(at..at + old.len(), words(new));
    };
    let mut data = file(&hit(END, 5, 0, 1));
    replace(&mut data, &[-512_i64 as u64, 0x1000], &[-640_i64 as u64, 0xc00c1e]);
    replace(&mut data, &[0, 1 << 18], &[0, 1 << 18 | 1 << 38]);
    let scratch = sdt_test_support::Scratch::default();
    let mut stacks = Vec::new();
    let mut sink = |_: &sdt_tracer::Context, event: &sdt_tracer::Event| {
        stacks.push(event.stack.len());
        Ok(())
    };
    let cx = sdt_tracer::read(scratch.write("perf.data", data), &mut sink).unwrap();
    assert_eq!(stacks, [0]);
    assert!(cx.quality().gaps.iter().any(|gap| gap.contains("they were deferred")));
}
