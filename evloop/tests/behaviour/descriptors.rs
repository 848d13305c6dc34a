use std::cell::RefCell;
use std::fs::File;
use std::io::{ErrorKind, Read, Write, pipe};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use evloop::{Backend, Handle, Interest};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::{assert_idle, hung_up_pipe, log, new_loop, poll, wait};

/// Writes until a write would block.
fn fill(sink: impl AsFd) {
    fcntl(&sink, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    while nix::unistd::write(&sink, &[0; 4096]).is_ok() {}
}

on_both_backends! {
    fn a_reused_descriptor_number_gets_no_stale_event(backend) {
        let mut ev = new_loop(backend);
        let entries = Rc::new(RefCell::new(Vec::<(Handle, Rc<OwnedFd>)>::new()));
        let (quiet, _quiet_writer) = pipe().unwrap();
        let quiet = Rc::new(quiet);
        for _ in 0..2 {
            let ready = Rc::new(hung_up_pipe());
        let shared = Rc::clone(&entries);
        let quiet = Rc::clone(&quiet);
            let handle = ev.add_io(Rc::clone(&ready), Interest::READ, move |ev, _, event| {
                let (other, fd) = shared.take().into_iter().find(|entry| entry.0 != event.handle).unwrap();
                assert!(ev.remove(other));
                // Closes the descriptor and reuses its number, in a step that no thread can split.
                let mut fd = Rc::into_inner(fd).expect("the loop has let go of it");
                nix::unistd::dup2(&*quiet, &mut fd).unwrap();
                ev.add_io(fd, Interest::READ, |_, _, _| panic!("a stale event")).unwrap();
                assert!(ev.remove(event.handle));
            });
            entries.borrow_mut().push((handle.unwrap(), ready));
        }
        assert_eq!(wait(&mut ev), 1);
        assert_eq!((poll(&mut ev), ev.len()), (0, 1));
    }

    fn closing_a_descriptor_that_has_a_duplicate_does_not_spin(backend) {
        let mut ev = new_loop(backend);
        let (reader, mut writer) = pipe().unwrap();
        let _duplicate = reader.try_clone().unwrap();
        writer.write_all(b"x").unwrap();
        ev.add_io(reader, Interest::READ, |ev, _, event| assert!(ev.remove(event.handle))).unwrap();
        assert_eq!(wait(&mut ev), 1);
        assert_idle(&mut ev);
    }

    fn data_that_comes_with_a_hang_up_is_all_delivered(backend) {
        let mut ev = new_loop(backend);
        let (reader, mut writer) = pipe().unwrap();
        writer.write_all(b"abc").unwrap();
        drop(writer);
        let (note, seen) = log();
        ev.add_io(reader, Interest::READ, move |ev, mut reader, event| {
            assert!(event.ready.is_hang_up() && event.ready.is_readable());
            let mut byte = [0];
            match reader.read(&mut byte).unwrap() {
                0 => assert!(ev.remove(event.handle)),
                _ => note(byte[0]),
            }
        }).unwrap();
        ev.run().unwrap();
        assert_eq!(*seen.borrow(), b"abc");
    }

    fn an_error_reaches_a_write_only_watch(backend) {
        let mut ev = new_loop(backend);
        let (reader, writer) = pipe().unwrap();
        fill(&writer);
        ev.add_io(writer, Interest::WRITE, |_, mut writer, event| {
            assert!(event.ready.is_error() && event.ready.is_writable() && !event.ready.is_readable());
            assert_eq!(writer.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
        }).unwrap();
        assert_eq!(poll(&mut ev), 0);
        drop(reader);
        assert_eq!(wait(&mut ev), 1);
    }

    fn a_hang_up_ends_a_wait_without_read_interest(backend) {
        for interest in [Interest::WRITE, Interest::NONE] {
            let mut ev = new_loop(backend);
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            fill(&ours);
            theirs.write_all(b"unread").unwrap();
            ev.add_io(ours, interest, |_, _, event| assert!(event.ready.is_hang_up())).unwrap();
            assert_idle(&mut ev);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    std::thread::sleep(Duration::from_millis(10));
                    theirs.shutdown(Shutdown::Both).unwrap();
                });
                assert_eq!(ev.run_once(None).unwrap(), 1);
            });
        }
    }

    fn files_and_the_null_device_are_always_ready(backend) {
        for file in [tempfile::tempfile().unwrap(), File::open("/dev/null").unwrap()] {
            let mut ev = new_loop(backend);
            let (note, seen) = log();
            let handle = ev.add_io(file, Interest::READ | Interest::WRITE, move |_, _, event| {
                note((event.ready.is_readable(), event.ready.is_writable()));
            }).unwrap();
            wait(&mut ev);
            ev.set_interest(handle, Interest::READ).unwrap();
            wait(&mut ev);
            assert_eq!(*seen.borrow(), [(true, true), (true, false)]);
            ev.set_interest(handle, Interest::NONE).unwrap();
            assert_idle(&mut ev);
        }
    }

    fn watching_a_descriptor_twice_is_refused_and_harms_nothing(backend) {
        for fd in [hung_up_pipe(), tempfile::tempfile().unwrap().into()] {
        let mut ev = new_loop(backend);
        let fd = Rc::new(fd);
            ev.add_io(Rc::clone(&fd), Interest::READ, |_, _, _| {}).unwrap();
            let error = ev.add_io(Rc::clone(&fd), Interest::READ, |_, _, _| panic!("refused")).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::AlreadyExists);
            assert!(error.to_string().contains(&format!("descriptor {}", fd.as_raw_fd())), "{error}");
            assert_eq!((ev.len(), wait(&mut ev)), (1, 1));
        }
    }
}

#[test]
fn an_edge_is_reported_once() {
    let mut ev = new_loop(Backend::Epoll);
    let (reader, mut writer) = pipe().unwrap();
    ev.add_io(reader, Interest::READ | Interest::EDGE, |_, _, _| {}).unwrap();
    for _ in 0..2 {
        writer.write_all(b"x").unwrap();
        assert_eq!((poll(&mut ev), poll(&mut ev)), (1, 0));
    }
}

#[test]
fn raw_flags_reach_epoll_and_come_back() {
    let mut ev = new_loop(Backend::Epoll);
    let (ours, theirs) = UnixStream::pair().unwrap();
    theirs.shutdown(Shutdown::Write).unwrap();
    let interest = Interest::from_epoll_flags((libc::EPOLLRDHUP | libc::EPOLLONESHOT) as u32);
    let handle = ev.add_io(ours, interest, |_, _, event| {
        assert_eq!(event.ready.epoll_flags(), libc::EPOLLRDHUP as u32)
    });
    assert_eq!((poll(&mut ev), poll(&mut ev)), (1, 0));
    ev.set_interest(handle.unwrap(), interest).unwrap();
    assert_eq!(poll(&mut ev), 1);
}

#[test]
fn select_refuses_epoll_flags_and_keeps_the_old_interest() {
    let mut ev = new_loop(Backend::Select);
    let edge = Interest::READ | Interest::EDGE;
    let handle = ev.add_io(hung_up_pipe(), Interest::READ, |_, _, _| {}).unwrap();
    let adding = ev.add_io(hung_up_pipe(), edge, |_, _, _| {}).unwrap_err();
    for error in [adding, ev.set_interest(handle, edge).unwrap_err(), ev.epoll_fd().unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("use the epoll back end"), "{error}");
    }
    assert_eq!((ev.len(), poll(&mut ev)), (1, 1));
}
