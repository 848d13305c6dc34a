//! Tests `bench`'s scheduling and verdicts on a simulated noisy machine with a known effect.

use fastrand::Rng;

use super::{Rounds, Schedule, judge, shuffled};
use crate::analysis::gate::{Rule, Verdict};
use crate::analysis::metric::{Metric, RowMetrics, RowName};

struct Machine {
    random: Rng,
    /// The logarithm of the machine's current slowdown.
    drift: f64,
}

impl Machine {
    fn exponential(&mut self) -> f64 {
        -(1.0 - self.random.f64()).ln()
    }

    /// The next run's slowdown: a random walk that drifts upward, with a stall in 1 run of 20.
    fn slowness(&mut self) -> f64 {
        self.drift += 0.005 + 0.05 * (self.random.f64() - 0.5);
        let stall = if self.random.u32(..20) == 0 { 1.0 + 4.0 * self.random.f64() } else { 1.0 };
        (self.drift + 0.06 * self.exponential()).exp() * stall
    }

    /// Simulates one report row. Its spans wait in a queue, so each depends on the previous one.
    fn row(&mut self, row: usize, spans: usize, scale: f64) -> RowMetrics {
        let mut times = vec![0.0; spans];
        let mut wait = 0.0;
        for time in &mut times {
            let span: f64 = wait + self.exponential();
            wait = (span - 1.25 * self.exponential()).max(0.0);
            *time = (10.0 + span) * scale;
        }
        let p50 = *times.select_nth_unstable_by(spans / 2, f64::total_cmp).1;
        let name = RowName { start: row.to_string(), ..RowName::default() };
        RowMetrics { name, values: [(Metric::P50, p50)].into(), ..RowMetrics::default() }
    }
}

#[derive(Debug, Default)]
struct Tally {
    /// Trials in which every row's interval contained the true change.
    held: u32,
    tripped: u32,
    /// How many trials needed more rounds after the rules were first checked.
    extended: u32,
}

/// Simulates comparisons in which the second command is `percent` slower. It runs `quick` trials,
/// or 1,000 with `SDT_SOAK=1`. Either way, the counts are scaled to 1,000 trials.
fn trials(quick: u32, rule: &str, rows: usize, spans: usize, percent: f64) -> Tally {
    let rules: [Rule; 1] = [rule.parse().unwrap()];
    let schedule = Schedule::new(None, &rules);
    let mut tally = Tally::default();
    let count = if std::env::var_os("SDT_SOAK").is_some() { 1000 } else { quick };
    for seed in 0..count {
        let mut machine = Machine { random: Rng::with_seed(seed.into()), drift: 0.0 };
        let mut rounds = Rounds::new(2);
        while !schedule.is_over(&rounds) {
            let mut runs = [Vec::new(), Vec::new()];
            for command in shuffled(2, &mut machine.random) {
                let scale = [100.0, 100.0 + percent][command] * machine.slowness();
                runs[command] = (0..rows).map(|row| machine.row(row, spans, scale)).collect();
            }
            rounds.add(runs);
        }
        let estimator = schedule.estimator(&rounds);
        let holds = |row| {
            let [low, high] = estimator.change(row, 1, Metric::P50).unwrap().interval.unwrap();
            (low..=high).contains(&percent)
        };
        tally.held += u32::from(rounds.rows.values().all(holds));
        tally.tripped += u32::from(judge(&rules[0], &estimator).verdict() == Verdict::Tripped);
        tally.extended += u32::from(rounds.count > schedule.least());
    }
    println!("{rule}, {rows} rows, truly {percent:+}%: {tally:?} of {count}");
    let [held, tripped, extended] =
        [tally.held, tally.tripped, tally.extended].map(|n| n * 1000 / count);
    Tally { held, tripped, extended }
}

/// A +0% limit is the worst case for false alarms: noise alone puts half the trials over it.
#[test]
fn an_unchanged_row_seldom_trips_however_often_it_is_looked_at() {
    let tally = trials(250, "p50 > +0%", 1, 30, 0.0);
    assert!(tally.held >= 930 && tally.tripped < 50 && tally.extended > 400, "{tally:?}");
}

#[test]
fn fifty_unchanged_rows_trip_as_seldom_as_one() {
    let tally = trials(30, "p50 > +10%", 50, 5, 0.0);
    assert!(tally.held >= 930 && tally.tripped < 50 && tally.extended > 100, "{tally:?}");
}

#[test]
fn a_fifth_more_time_trips_and_lies_in_its_interval() {
    let tally = trials(250, "p50 > +10%", 1, 30, 20.0);
    assert!(tally.held >= 930 && tally.tripped >= 900, "{tally:?}");
}
