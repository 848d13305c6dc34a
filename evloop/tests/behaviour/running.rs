use std::io::{ErrorKind, Write, pipe};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use evloop::{Backend, EventLoop, Interest};

use crate::{HOUR, assert_idle, hung_up_pipe, log, new_loop, poll, wait};

on_both_backends! {
    fn an_empty_loop_returns_at_once(backend) {
        let mut ev = new_loop(backend);
        ev.run().unwrap();
        assert_eq!((ev.run_once(None).unwrap(), ev.is_empty(), ev.backend()), (0, true, backend));
    }

    fn stop_finishes_the_round_and_the_loop_can_run_again(backend) {
        let mut ev = new_loop(backend);
        ev.add_timer(HOUR, |_| {});
        for _ in 0..2 {
            ev.add_timer(Duration::ZERO, EventLoop::stop);
            ev.add_timer(Duration::ZERO, |_| {});
            ev.run().unwrap();
            assert_eq!(ev.len(), 1);
        }
    }

    fn no_wake_from_another_thread_is_lost(backend) {
        let mut ev = new_loop(backend);
        let (sender, receiver) = mpsc::channel();
        let (note, seen) = log();
        let waker = ev.add_waker(move |ev, handle| {
            for number in receiver.try_iter() {
                note(number);
                if number == 999 {
                    ev.remove(handle);
                }
            }
        }).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| for number in 0..1000 {
                sender.send(number).unwrap();
                waker.wake();
            });
            while !ev.is_empty() {
                assert_eq!(wait(&mut ev), 1);
            }
        });
        assert_eq!(*seen.borrow(), Vec::from_iter(0..1000));
        waker.wake();
        assert!(!ev.remove(waker.handle()));
        assert_idle(&mut ev);
    }

    fn running_from_a_callback_is_an_error(backend) {
        let mut ev = new_loop(backend);
        ev.add_timer(Duration::ZERO, |ev| assert!(ev.run().unwrap_err().to_string().contains("already running")));
        assert_eq!(wait(&mut ev), 1);
    }

    fn a_panic_removes_its_entry_and_loses_no_other_event(backend) {
        let mut ev = new_loop(backend);
        let reader = hung_up_pipe();
        let _duplicate = reader.try_clone().unwrap();
        ev.add_io(reader, Interest::READ, |_, _, _| panic!("descriptor")).unwrap();
        ev.add_timer(Duration::ZERO, |_| panic!("one-shot"));
        ev.add_periodic(Duration::from_nanos(1), |_, _| panic!("periodic")).unwrap();
        ev.add_timer(Duration::from_nanos(2), |_| {});
        for expected in ["descriptor", "one-shot", "periodic"] {
            let panic = catch_unwind(AssertUnwindSafe(|| ev.run())).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&expected));
        }
        assert_eq!((wait(&mut ev), ev.len()), (1, 0));
        assert_idle(&mut ev);
    }

    fn a_handle_names_nothing_in_another_loop_or_once_removed(backend) {
        let mut one = new_loop(backend);
        let mut other = new_loop(backend);
        let add = |ev: &mut EventLoop| ev.add_io(hung_up_pipe(), Interest::READ, |_, _, _| {}).unwrap();
        let old = add(&mut one);
        let foreign = add(&mut other);
        assert!(!one.remove(foreign) && one.remove(old));
        assert_ne!(add(&mut one).id(), old.id());
        assert!(!one.remove(old));
        let timer = one.add_timer(HOUR, |_| {});
        for handle in [old, foreign, timer] {
            assert_eq!(one.set_interest(handle, Interest::NONE).unwrap_err().kind(), ErrorKind::NotFound);
        }
    }

    fn a_nested_loop_wakes_the_outer_one_for_every_kind_of_work(backend) {
        let mut outer = new_loop(backend);
        let mut inner = new_loop(Backend::Epoll);
        let fd = inner.epoll_fd().unwrap().try_clone_to_owned().unwrap();
        outer.add_io(fd, Interest::READ, |_, _, _| {}).unwrap();
        let mut expect_work = |inner: &mut EventLoop| {
            assert_eq!((wait(&mut outer), poll(inner)), (1, 1));
            assert_eq!(poll(&mut outer), 0);
        };
        inner.add_timer(HOUR, |_| {});
        for delay in [Duration::ZERO, Duration::from_millis(2)] {
            inner.add_timer(delay, |_| {});
            expect_work(&mut inner);
        }
        let (reader, mut writer) = pipe().unwrap();
        writer.write_all(b"x").unwrap();
        inner.add_io(reader, Interest::READ, |ev, _, event| assert!(ev.remove(event.handle))).unwrap();
        expect_work(&mut inner);
        let file = tempfile::tempfile().unwrap();
        inner.add_io(file, Interest::READ, |ev, _, event| assert!(ev.remove(event.handle))).unwrap();
        expect_work(&mut inner);
    }
}
