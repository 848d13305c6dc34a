//! The timer benchmarks. Each iteration operates on one timer while `count` timers are pending.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::{Workload, libev};

/// `add-cancel` cancels the timer it has just added; `cancel-add` replaces a random one, as a server
/// does when a client's idle time-out starts again.
pub(crate) const WORKS: [&str; 5] = ["add", "cancel", "fire", "add-cancel", "cancel-add"];

/// How many operations are timed together, between two reads of the clock.
const BATCH: usize = 100;

/// One event loop's timers, identified by number. Each callback increments a shared counter.
pub(crate) trait Timers: 'static {
    /// The loop's own form of a deadline, made before the timing starts.
    type Deadline: Copy;
    /// Converts a time to the loop's form. A negative `seconds_from_now` is in the past.
    fn deadline(&self, seconds_from_now: f64) -> Self::Deadline;
    fn add(&mut self, number: usize, deadline: Self::Deadline);
    fn cancel(&mut self, number: usize);
    fn fire_due(&mut self);
}

pub(crate) type Fired = &'static Cell<usize>;

pub(crate) fn workload(work: &str, name: &str, count: usize) -> Option<Workload> {
    let fired = &*Box::leak(Box::default());
    let room = count + BATCH;
    match name {
        "evloop" => {
            let ev = evloop::EventLoop::new().unwrap();
            measure(work, count, fired, Evloop { ev, handles: vec![None; room], fired })
        }
        "calloop" => {
            let ev = calloop::EventLoop::try_new().unwrap();
            measure(work, count, fired, Calloop { ev, tokens: vec![None; room], fired })
        }
        "libev" => measure(work, count, fired, libev::Timers::new(room, fired)?),
        _ => None,
    }
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn measure<T: Timers>(work: &str, count: usize, fired: Fired, mut timers: T) -> Option<Workload> {
    let work = WORKS.into_iter().find(|&known| known == work && count >= BATCH)?;
    let mut random = fastrand::Rng::with_seed(1);
    // Make so many random deadlines that the branch predictor cannot learn their sequence.
    let future: Vec<_> =
        (0..count + 65_537).map(|_| timers.deadline(3600.0 * (1.0 + random.f64()))).collect();
    let past: Vec<_> = (0..BATCH).map(|_| timers.deadline(-1.0 - random.f64())).collect();
    for (number, &deadline) in future[..count].iter().enumerate() {
        timers.add(number, deadline);
    }
    let mut standing: Vec<_> = (0..count).collect();
    random.shuffle(&mut standing);

    let mut batch_number = count / BATCH;
    let mut batch = move || {
        batch_number += 1;
        let deadlines = &future[batch_number * BATCH % (future.len() - BATCH)..][..BATCH];
        let victims = &standing[batch_number % (count / BATCH) * BATCH..][..BATCH];
        let extra = || (count..).zip(deadlines.iter().copied());
        let replaced = || victims.iter().copied().zip(deadlines.iter().copied());
        let time;
        match work {
            "add" => {
                time = timed(|| {
                    for (number, deadline) in extra() {
                        timers.add(number, deadline);
                    }
                });
                for (number, _) in extra() {
                    timers.cancel(number);
                }
            }
            "cancel" => {
                time = timed(|| {
                    for (number, _) in replaced() {
                        timers.cancel(number);
                    }
                });
                for (number, deadline) in replaced() {
                    timers.add(number, deadline);
                }
            }
            "fire" => {
                for (number, &deadline) in (count..).zip(&past) {
                    timers.add(number, deadline);
                }
                time = timed(|| timers.fire_due());
                assert_eq!(fired.take(), BATCH);
            }
            "add-cancel" => {
                time = timed(|| {
                    for &deadline in deadlines {
                        timers.add(count, deadline);
                        timers.cancel(count);
                    }
                });
            }
            _ => {
                time = timed(|| {
                    for (number, deadline) in replaced() {
                        timers.cancel(number);
                        timers.add(number, deadline);
                    }
                });
            }
        }
        time
    };
    Some(Box::new(move |iterations| {
        let batches = iterations.div_ceil(BATCH as u64);
        let total: Duration = (0..batches).map(|_| batch()).sum();
        total.mul_f64(iterations as f64 / (batches.max(1) * BATCH as u64) as f64)
    }))
}

fn instant(seconds_from_now: f64) -> Instant {
    let offset = Duration::from_secs_f64(seconds_from_now.abs());
    if seconds_from_now < 0.0 { Instant::now() - offset } else { Instant::now() + offset }
}

struct Evloop {
    ev: evloop::EventLoop,
    handles: Vec<Option<evloop::Handle>>,
    fired: Fired,
}

impl Timers for Evloop {
    type Deadline = Instant;

    fn deadline(&self, seconds_from_now: f64) -> Instant {
        instant(seconds_from_now)
    }

    fn add(&mut self, number: usize, deadline: Instant) {
        let fired = self.fired;
        self.handles[number] =
            Some(self.ev.add_timer_at(deadline, move |_| fired.update(|n| n + 1)));
    }

    fn cancel(&mut self, number: usize) {
        assert!(self.ev.remove(self.handles[number].unwrap()));
    }

    fn fire_due(&mut self) {
        self.ev.run_once(Some(Duration::ZERO)).unwrap();
    }
}

struct Calloop {
    ev: calloop::EventLoop<'static, ()>,
    tokens: Vec<Option<calloop::RegistrationToken>>,
    fired: Fired,
}

impl Timers for Calloop {
    type Deadline = Instant;

    fn deadline(&self, seconds_from_now: f64) -> Instant {
        instant(seconds_from_now)
    }

    fn add(&mut self, number: usize, deadline: Instant) {
        let fired = self.fired;
        let token = self.ev.handle().insert_source(
            calloop::timer::Timer::from_deadline(deadline),
            move |_, _, _| {
                fired.update(|n| n + 1);
                calloop::timer::TimeoutAction::Drop
            },
        );
        self.tokens[number] = Some(token.unwrap());
    }

    fn cancel(&mut self, number: usize) {
        self.ev.handle().remove(self.tokens[number].unwrap());
    }

    fn fire_due(&mut self) {
        self.ev.dispatch(Duration::ZERO, &mut ()).unwrap();
    }
}
