//! Pairing and percentiles, held to brute force.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sdt_tracer::{Distribution, Key, Nanos, Pairer, Unpaired};
use serde_json::{Value as Json, json};

use crate::common::{column, hit, on_events};

fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let rng_seed = RngSeed::Fixed(6);
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[derive(Clone, Copy, Debug)]
enum Op {
    Start(u64),
    End(u64),
    /// A loss that lasts this long.
    Lose(u64),
}

/// Operations with their times, which may be equal.
fn ops(keys: u64, most: usize) -> impl Strategy<Value = Vec<(u64, Op)>> {
    let op = prop_oneof![
        30 => (0..keys).prop_map(Op::Start),
        26 => (0..keys).prop_map(Op::End),
        1 => (0..12_u64).prop_map(Op::Lose),
    ];
    prop::collection::vec((0..5_u64, op), 0..most).prop_map(|mut ops| {
        for at in 1..ops.len() {
            ops[at].0 += ops[at - 1].0;
        }
        ops
    })
}

/// The indices of each start and its end. An end pairs with the latest start of its key that is
/// still unpaired, if no loss lies between them.
fn brute_force(ops: &[(u64, Op)]) -> Vec<(usize, usize)> {
    let is_blind = |at: usize| {
        ops[..at].iter().any(|&(time, op)| matches!(op, Op::Lose(n) if ops[at].0 < time + n))
    };
    let start_of = |end: usize| {
        let Op::End(key) = ops[end].1 else { return None };
        let mut depth = 0;
        for at in (0..end).rev() {
            match ops[at].1 {
                Op::Lose(_) => return None,
                Op::End(other) if other == key => depth += 1,
                Op::Start(other) if other == key && is_blind(at) => {}
                Op::Start(other) if other == key && depth == 0 => return Some((at, end)),
                Op::Start(other) if other == key => depth -= 1,
                _ => {}
            }
        }
        None
    };
    (0..ops.len()).filter_map(start_of).collect()
}

/// The pairs that `pairer` makes, after checking that it accounts for every start once.
fn pairs(mut pairer: Pairer<usize>, ops: &[(u64, Op)]) -> Vec<(usize, usize)> {
    let mut pairs = Vec::new();
    let mut unpaired = Vec::new();
    for (at, &(time, op)) in ops.iter().enumerate() {
        let give_up =
            |_: &Key, start: sdt_tracer::Start<usize>, why| unpaired.push((start.data, why));
        match op {
            Op::Start(key) => pairer.start(&Key::number(key), Nanos(time), at, give_up),
            Op::End(key) => pairs.extend(pairer.end(&Key::number(key)).map(|it| (it.data, at))),
            Op::Lose(length) => pairer.lose(Nanos(time + length), give_up),
        }
    }
    pairer.finish(|_, start, why| unpaired.push((start.data, why)));
    let mut accounted: Vec<usize> = pairs.iter().map(|pair| pair.0).collect();
    accounted.extend(unpaired.iter().map(|start| start.0));
    accounted.sort_unstable();
    let starts: Vec<usize> =
        (0..ops.len()).filter(|&at| matches!(ops[at].1, Op::Start(_))).collect();
    assert_eq!(accounted, starts);
    let counts = pairer.counts();
    let ends = ops.iter().filter(|(_, op)| matches!(op, Op::End(_))).count();
    let dropped = unpaired.iter().filter(|start| start.1 == Unpaired::OverLimit).count();
    assert_eq!(
        [
            counts.starts,
            counts.paired,
            counts.unpaired_starts,
            counts.unpaired_ends,
            counts.over_limit
        ],
        [starts.len(), pairs.len(), unpaired.len(), ends - pairs.len(), dropped].map(|n| n as u64)
    );
    pairs
}

pub(crate) fn pairing_matches_brute_force_under_any_loss() {
    check(200, ops(4, 120), |ops| assert_eq!(pairs(Pairer::default(), &ops), brute_force(&ops)));
}

pub(crate) fn pairing_matches_brute_force_with_hundreds_of_keys_open() {
    let without_loss = ops(900, 2500).prop_map(|mut ops| {
        ops.retain(|(_, op)| !matches!(op, Op::Lose(_)));
        ops
    });
    check(4, without_loss, |ops| assert_eq!(pairs(Pairer::default(), &ops), brute_force(&ops)));
}

pub(crate) fn the_limit_drops_pairs_but_never_makes_a_wrong_one() {
    check(200, (ops(3, 120), 1..12_usize), |(ops, limit)| {
        let right = brute_force(&ops);
        assert!(pairs(Pairer::with_limit(limit), &ops).iter().all(|pair| right.contains(pair)));
    });
}

/// The least sample that `per_mille` thousandths of all do not exceed.
fn nearest_rank(samples: &[u64], per_mille: usize) -> Option<u64> {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    (1..=sorted.len()).find(|rank| rank * 1000 >= per_mille * sorted.len()).map(|n| sorted[n - 1])
}

const PER_MILLE: [usize; 6] = [0, 500, 950, 990, 999, 1000];

fn assert_summary(distribution: &mut Distribution, samples: &[u64]) {
    let total: u64 = samples.iter().sum();
    let got = distribution.summary().map(|s| {
        let ranks = [s.min, s.p50, s.p95, s.p99, s.p999, s.max].map(|time| Some(time.0));
        (s.calls, s.total.0, s.avg.0, ranks, s.exact)
    });
    let calls = samples.len() as u64;
    let ranks = PER_MILLE.map(|n| nearest_rank(samples, n));
    assert_eq!(got, total.checked_div(calls).map(|avg| (calls, total, avg, ranks, true)));
}

pub(crate) fn percentiles_match_brute_force_at_any_moment() {
    let around_32_bits = (1_u64 << 32) - 2..(1 << 32) + 2;
    let sample = prop_oneof![0..4_u64, 0..40_000_u64, around_32_bits, 0..1_u64 << 44];
    for (cases, lengths) in [(150, 0..120), (2, 30_000..50_000)] {
        check(cases, prop::collection::vec(sample.clone(), lengths), |samples| {
            let mut distribution = Distribution::default();
            let half = samples.len() / 2;
            for (from, to) in [(0, half), (half, samples.len())] {
                for &sample in samples[from..to].iter() {
                    distribution.add(Nanos(sample));
                }
                assert_summary(&mut distribution, &samples[..to]);
            }
        });
    }
}

pub(crate) fn past_four_million_samples_percentiles_are_close_and_say_so() {
    let mut distribution = Distribution::default();
    for n in 1..=4_000_000 {
        distribution.add(Nanos(n * 7));
    }
    let exact = distribution.summary().unwrap();
    assert_eq!((exact.p999.0, exact.exact), (3_996_000 * 7, true));
    for n in 4_000_001..=4_100_000 {
        distribution.add(Nanos(n * 7));
    }
    let rough = distribution.summary().unwrap();
    assert_eq!((rough.calls, rough.max.0, rough.exact), (4_100_000, 4_100_000 * 7, false));
    for (got, per_mille) in [(rough.p50, 500), (rough.p95, 950), (rough.p99, 990)] {
        let right = 4_100 * per_mille * 7;
        assert!(got.0.abs_diff(right) <= right / 1000, "{got:?} for {right}");
    }
}

pub(crate) fn the_commands_match_brute_force_under_any_loss() {
    check(20, ops(3, 150), |mut ops| {
        ops.splice(..0, [(0, Op::End(0)), (0, Op::Start(0))]);
        let event = |(at, &(time, op)): (usize, &(u64, Op))| match op {
            Op::Start(id) => hit(time, "a", at as u32 % 5, json!({ "id": id })),
            Op::End(id) => hit(time, "b", at as u32 % 7, json!({ "id": id })),
            Op::Lose(length) => json!({ "time": time, "lost": 1, "until": time + length }),
        };
        let events: Vec<Json> = ops.iter().enumerate().map(event).collect();
        let count = |name: &str| events.iter().filter(|event| event["event"] == name).count();
        let status = i32::from(count("t:a") + count("t:b") < events.len());
        let spans: Vec<u64> = brute_force(&ops).iter().map(|&(a, b)| ops[b].0 - ops[a].0).collect();
        let run = |command: &str| {
            let args = format!("{command} -e t:a -e t:b -k id --format json");
            let report = on_events(&args, &events).exits(status).json();
            assert_eq!(report["unpaired_starts"], count("t:a") - spans.len());
            assert_eq!(report["unpaired_ends"], count("t:b") - spans.len());
            report
        };
        let rows = &run("delay")["rows"];
        assert_eq!(column(rows, "total_ns"), json!([spans.iter().sum::<u64>()]));
        for (key, per_mille) in ["min", "p50", "p95", "p99", "p999", "max"].iter().zip(PER_MILLE) {
            assert_eq!(rows[0][format!("{key}_ns")], json!(nearest_rank(&spans, per_mille)));
        }
        let listed = run("pair")["unpaired"].as_array().unwrap().len();
        assert_eq!(listed, count("t:a") + count("t:b") - 2 * spans.len());
    });
}
