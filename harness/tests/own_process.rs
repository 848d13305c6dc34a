//! A test that traces its own process, under the standard test runner, beside tests that do not.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use evloop::{EventLoop, Handle, Interest};
use sdt_harness::{Launch, Status, Traced};
use sdt_test_support::{Page, rounds};

const TIMEOUT: Duration = Duration::from_secs(60);

fn lookup(key: u32) {
    sdt_marker::marker!(cache, miss, key);
}

#[test]
fn a_lookup_misses() -> sdt_harness::Result<()> {
    let traced = Traced::builder().event("cache:miss(key)").attach_self()?;
    lookup(7);
    let hits = traced.drain()?;
    assert_eq!(hits.len(), 1);
    assert_eq!(hits[0].arg("key")?.as_int(), Some(7));
    Ok(())
}

#[test]
fn the_manual_shows_that_test() {
    let shown = &Page::open("docs/live.md").blocks("rust")[0];
    assert!(include_str!("own_process.rs").contains(shown));
}

#[test]
fn only_the_caller_and_the_threads_that_it_starts_give_hits_or_pause() {
    thread::scope(|scope| {
        let (fired, has_fired) = mpsc::sync_channel(0);
        scope.spawn(move || {
            while fired.send(()).is_ok() {
                thread::spawn(|| lookup(2)).join().unwrap();
            }
        });
        let builder = Traced::builder().event("cache:miss(key)").pause_at("cache:miss if key == 2");
        let traced = builder.attach_self().unwrap();
        lookup(1);
        let child = thread::spawn(|| thread::spawn(|| lookup(2)).join().unwrap());
        let paused = traced.wait_for("cache:miss if key == 2", TIMEOUT).unwrap();
        for _ in 0..20 {
            has_fired.recv().unwrap();
        }
        assert!(paused.is_paused() && !child.is_finished());
        paused.resume().unwrap();
        child.join().unwrap();
        let hits: Vec<String> = traced.drain().unwrap().iter().map(ToString::to_string).collect();
        assert_eq!(hits, ["cache:miss key=1"]);
    });
}

#[test]
fn commands_can_be_run_and_traced_meanwhile() {
    let own = Traced::builder().event("cache:miss").attach_self().unwrap();
    assert!(Command::new("true").status().unwrap().success());
    let builder = Traced::builder().event("fn:_exit(code: i32)");
    let shell = builder.launch(Launch::new("sh").args(["-c", "exit 3"])).unwrap();
    assert_eq!(shell.wait(TIMEOUT).unwrap(), Some(Status::Exited(3)));
    assert_eq!(shell.drain().unwrap()[0].to_string(), "fn:_exit code=3");
    lookup(1);
    assert_eq!(own.drain().unwrap().len(), 1);
}

#[test]
fn a_second_attach_by_the_same_thread_is_refused() {
    let builder = Traced::builder().event("cache:miss");
    let _first = builder.attach_self().unwrap();
    assert!(builder.attach_self().unwrap_err().cause().contains("tracing this process already"));
}

/// Two descriptors are ready in one wait. The first callback closes both, and adds an idle
/// descriptor in their place. Returns all that the callbacks read.
fn run_loop_that_closes(sources: [UnixStream; 2]) -> Vec<u8> {
    let mut ev = EventLoop::new().unwrap();
    let entries = Rc::new(RefCell::new(Vec::<Handle>::new()));
    let (sender, received) = mpsc::channel();
    for source in sources {
        let (all, sender) = (entries.clone(), sender.clone());
        let callback = move |ev: &mut EventLoop, mut source: &UnixStream, _| {
            let mut data = Vec::new();
            source.read_to_end(&mut data).unwrap();
            sender.send(data).unwrap();
            for handle in all.take() {
                ev.remove(handle);
            }
            let (idle, peer) = UnixStream::pair().unwrap();
            let never = move |_: &mut EventLoop, _: &UnixStream, _| panic!("{peer:?} sent nothing");
            ev.add_io(idle, Interest::READ, never).unwrap();
        };
        let handle = ev.add_io(source, Interest::READ, callback).unwrap();
        entries.borrow_mut().push(handle);
    }
    ev.run_once(Some(TIMEOUT)).unwrap();
    received.try_iter().flatten().collect()
}

#[test]
fn a_descriptor_that_is_closed_between_the_wait_and_its_callback_gets_none() {
    let traced = Traced::builder()
        .event("libev:trigger_read_write")
        .pause_at("libev:epoll_wait_enter, libev:epoll_wait_return(nfds)")
        .attach_self()
        .unwrap();
    for _ in 0..rounds(5, 100) {
        let [(first, first_peer), (second, second_peer)] =
            [(); 2].map(|()| UnixStream::pair().unwrap());
        let running = thread::spawn(|| run_loop_that_closes([first, second]));
        let before = traced.wait_for("libev:epoll_wait_enter", TIMEOUT).unwrap();
        let peers = [first_peer, second_peer];
        for mut peer in &peers {
            peer.write_all(b"x").unwrap();
        }
        before.resume().unwrap();
        let after = traced.wait_for("libev:epoll_wait_return", TIMEOUT).unwrap();
        assert_eq!(after.arg("nfds").unwrap().as_int(), Some(2));
        for peer in peers {
            peer.shutdown(std::net::Shutdown::Both).unwrap();
        }
        after.resume().unwrap();
        assert_eq!(running.join().unwrap(), b"x");
        assert_eq!(traced.drain().unwrap().len(), 1);
    }
}
