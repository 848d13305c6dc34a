//! The pairing engine and the decoders, on events in memory.

#[allow(dead_code)]
#[path = "../tests/perf/writer.rs"]
mod writer;

use std::hint::black_box;
use std::path::{Path, PathBuf};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use sdt_test_support::Scratch;
use sdt_tracer::{Context, Distribution, Event, Key, Nanos, Pairer, Recorder, Sink};

const EVENTS: u64 = 100_000;

fn pairing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pairing");
    group.throughput(Throughput::Elements(EVENTS));
    for open in [1, 10_000] {
        group.bench_function(format!("{open} open"), |bencher| bencher.iter(|| pair(open)));
    }
}

/// Each end closes the start that came `open` starts before it.
fn pair(open: u64) -> Distribution {
    let mut pairer = Pairer::default();
    let mut spans = Distribution::default();
    for now in 0..EVENTS / 2 {
        let key = Key::number(now % open);
        if let Some(start) = pairer.end(&key) {
            spans.add(Nanos(now).since(start.time));
        }
        pairer.start(&key, Nanos(now), (), |_, _, _| {});
    }
    spans
}

fn count_hits(path: &Path) -> u64 {
    let mut hits: u64 = 0;
    let mut sink = |_: &Context, event: &Event| {
        hits += u64::from(black_box(event).kind().is_some());
        Ok(())
    };
    sdt_tracer::read(path, &mut sink).unwrap();
    hits
}

fn json_lines(scratch: &Scratch) -> PathBuf {
    let line =
        |n: u64| format!("{{\"time\":{n},\"event\":\"a:b\",\"tid\":7,\"args\":{{\"id\":{n}}}}}\n");
    scratch.write("events.jsonl", (0..EVENTS).map(line).collect::<String>())
}

fn recording(scratch: &Scratch, source: &Path) -> PathBuf {
    let mut recorder = Recorder::new(Vec::new()).unwrap();
    let cx = sdt_tracer::read(source, &mut |cx: &Context, event: &Event| recorder.event(cx, event));
    scratch.write("events.trace", recorder.finish(&cx.unwrap()).unwrap())
}

fn perf_data() -> Vec<u8> {
    let mut records = Vec::new();
    for time in 0..EVENTS {
        records.extend(writer::hit(writer::BEGIN, time, time % 2, time as u32));
        if time % 1000 == 0 {
            records.extend(writer::round());
        }
    }
    writer::file(&records)
}

fn decoders(criterion: &mut Criterion) {
    let scratch = Scratch::default();
    let json_lines = json_lines(&scratch);
    let recording = recording(&scratch, &json_lines);
    let perf_data = scratch.write("perf.data", perf_data());
    let mut group = criterion.benchmark_group("decode");
    group.throughput(Throughput::Elements(EVENTS));
    for (name, path) in
        [("JSON Lines", json_lines), ("recording", recording), ("perf.data", perf_data)]
    {
        assert_eq!(count_hits(&path), EVENTS);
        group.bench_function(name, |bencher| bencher.iter(|| count_hits(&path)));
    }
}

criterion_group!(benches, pairing, decoders);
criterion_main!(benches);
