use std::cell::Cell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::{Duration, Instant};

use evloop::{EventLoop, Interest};

use crate::{HOUR, assert_idle, hung_up_pipe, log, new_loop, poll, sleeps, wait};

on_both_backends! {
    fn a_300_microsecond_timer_is_never_early_and_sleeps_once(backend) {
        const DELAY: Duration = Duration::from_micros(300);
        let mut ev = new_loop(backend);
        let (note, seen) = log();
        let slept = sleeps();
        for _ in 0..200 {
        let start = Instant::now();
        let note = note.clone();
            ev.add_timer(DELAY, move |_| note(start.elapsed()));
            assert_eq!(wait(&mut ev), 1);
        }
        let quickest = *seen.borrow().iter().min().unwrap();
        assert!(quickest >= DELAY, "early: {quickest:?}");
        // Load can delay any one timer, but only rounding to milliseconds delays them all.
        assert!(quickest < Duration::from_millis(1), "rounded up: {quickest:?}");
        assert!((1..400).contains(&(sleeps() - slept)), "{} sleeps", sleeps() - slept);
    }

    fn a_timer_that_re_arms_itself_starves_nothing(backend) {
        fn re_arm(ev: &mut EventLoop, deadline: Option<Instant>) {
            match deadline {
                Some(past) => ev.add_timer_at(past, move |ev| re_arm(ev, deadline)),
                None => ev.add_timer(Duration::ZERO, |ev| re_arm(ev, None)),
            };
        }
        for deadline in [None, Some(Instant::now() - HOUR)] {
            let mut ev = new_loop(backend);
            re_arm(&mut ev, deadline);
            ev.add_io(hung_up_pipe(), Interest::READ, |_, _, _| {}).unwrap();
            assert_eq!([wait(&mut ev), wait(&mut ev)], [2, 2]);
            ev.add_timer(Duration::from_millis(1), EventLoop::stop);
            ev.run().unwrap();
            assert_eq!(ev.len(), 2);
        }
    }

    fn a_stalled_period_counts_missed_ticks_and_does_not_drift(backend) {
        const PERIOD: Duration = Duration::from_millis(2);
        let mut ev = new_loop(backend);
        let (note, seen) = log();
        let earliest_start = Instant::now();
        ev.add_periodic(PERIOD, move |_, tick| note((tick.missed, Instant::now()))).unwrap();
        let latest_start = Instant::now();
        let periods = |from: Instant, to: Instant| ((to - from).as_nanos() / PERIOD.as_nanos()) as u64;
        let mut ticks = 0;
        for call in 0..40 {
            // Stalls of half a period are what a timer that restarts from "now" would lose.
            std::thread::sleep(if call == 5 { PERIOD * 10 } else { PERIOD * 3 / 2 });
            let before = Instant::now();
            assert_eq!(wait(&mut ev), 1);
            let (missed, after) = seen.borrow()[call];
            ticks += 1 + missed;
            assert!((periods(latest_start, before)..=periods(earliest_start, after)).contains(&ticks));
        }
        assert!(seen.borrow()[5].0 >= 9);
    }

    fn many_timers_fire_by_deadline_then_by_age(backend) {
        let mut ev = new_loop(backend);
        let (note, seen) = log();
        let base = Instant::now() - HOUR;
        let mut expected = Vec::new();
        for number in 0..3000_u64 {
        let offset = number * 7919 % 503;
        let note = note.clone();
            let handle = ev.add_timer_at(base + Duration::from_nanos(offset), move |_| note((offset, number)));
            expected.push(((offset, number), handle));
            if number % 3 == 2 {
                let (_, victim) = expected.swap_remove(number as usize * 31 % expected.len());
                assert!(ev.remove(victim));
            }
        }
        assert_eq!(poll(&mut ev), 2000);
        let mut expected: Vec<_> = expected.into_iter().map(|(timer, _)| timer).collect();
        expected.sort();
        assert_eq!(*seen.borrow(), expected);
    }

    fn a_cancelled_timer_neither_fires_nor_ends_a_later_wait(backend) {
        let mut ev = new_loop(backend);
        let fired = Rc::new(Cell::new(false));
        let shared = Rc::clone(&fired);
        let handle = ev.add_timer(Duration::from_millis(20), move |_| shared.set(true));
        // Sets the alarm for that timer, unless the machine is so slow that it is due already.
        let early = ev.run_once(Some(Duration::from_millis(1))).unwrap();
        assert_eq!(ev.remove(handle), early == 0);
        let start = Instant::now();
        assert_idle(&mut ev);
        assert!(start.elapsed() >= Duration::from_millis(30));
        assert_eq!((fired.get(), Rc::strong_count(&fired)), (early == 1, 1));
    }

    fn the_longest_delay_does_not_overflow(backend) {
        let mut ev = new_loop(backend);
        ev.add_timer(Duration::MAX, |_| {});
        ev.add_periodic(Duration::MAX, |_, _| {}).unwrap();
        ev.add_timer(HOUR * 24 * 365 * 100, |_| {});
        assert_idle(&mut ev);
        ev.add_io(hung_up_pipe(), Interest::READ, |_, _, _| {}).unwrap();
        assert_eq!(ev.run_once(Some(Duration::MAX)).unwrap(), 1);
    }
}

#[test]
fn a_zero_period_is_refused() {
    let error = EventLoop::new().unwrap().add_periodic(Duration::ZERO, |_, _| {}).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}
