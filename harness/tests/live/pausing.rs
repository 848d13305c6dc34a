//! A thread that stands at a marker, while the others run.

use std::time::Duration;

use sdt_harness::{Backend, ErrorKind, Launch, Traced};
use sdt_test_support::{Scratch, rounds};

use crate::TIMEOUT;
use crate::kv::{self, Client, Server};

/// What the counter ends as, each time that a second `add` comes inside the window of the first.
fn overlapping_adds(flags: &[&str]) -> Vec<i128> {
    let program = Scratch::default();
    let kv = kv::build(&program);
    let run = |_| {
        let data = Scratch::default();
        let builder = Traced::builder().event("kv:ready, kv:wait as next, kv:commit as next");
        let traced = kv::launch(builder.pause_at("kv:read"), &kv, data.dir(), flags);
        let [mut first, mut second] = [(); 2].map(|()| Client::connect(data.dir()));
        first.send("add a");
        let paused = traced.wait_for("kv:read", TIMEOUT).unwrap();
        traced.pause_at(&[]).unwrap();
        second.send("add a");
        // The second either commits, or waits for the first.
        assert_ne!(traced.wait_for("next", TIMEOUT).unwrap().tid(), paused.tid());
        paused.resume().unwrap();
        assert_eq!(first.reply() + second.reply(), 3);
        first.ask("get a")
    };
    (0..rounds(5, 100)).map(run).collect()
}

pub(crate) fn a_pause_in_the_window_always_loses_an_update() {
    assert_eq!(overlapping_adds(&[]), vec![1; rounds(5, 100)]);
}

pub(crate) fn the_fixed_form_never_does() {
    assert_eq!(overlapping_adds(&["--locked"]), vec![2; rounds(5, 100)]);
}

pub(crate) fn closing_resumes_an_attached_server() {
    let scratch = Scratch::default();
    let server = Server::start(&scratch);
    let traced = Traced::builder().pause_at("kv:commit").attach(server.0.id()).unwrap();
    let mut clients = [(); 3].map(|()| Client::connect(scratch.dir()));
    for client in &mut clients {
        client.send("add a");
        assert!(traced.wait_for("kv:commit", TIMEOUT).unwrap().is_paused());
    }
    traced.close().unwrap();
    assert_eq!(clients.each_mut().map(Client::reply), [1, 2, 3]);
    assert_eq!(clients[0].ask("add a"), 4);
}

pub(crate) fn a_forgotten_pause_ends_and_is_a_gap() {
    let scratch = Scratch::default();
    let builder = Traced::builder().event("kv:ready").pause_at("kv:commit");
    let builder = builder.max_pause(Duration::from_millis(50));
    let traced = kv::launch(builder, &kv::build(&scratch), scratch.dir(), &[]);
    assert_eq!(Client::connect(scratch.dir()).ask("add a"), 1);
    let error = traced.close().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incomplete);
    assert!(error.cause().contains("stood at kv:commit for 50ms"), "{error}");
}

pub(crate) fn only_ptrace_can_pause() {
    for backend in [Backend::Jump, Backend::Perf] {
        let builder = Traced::builder().backend(backend).pause_at("kv:commit");
        let error = builder.launch(Launch::new("true")).unwrap_err();
        assert_eq!(error.cause(), format!("the {backend} back end cannot pause a thread"));
    }
}

pub(crate) fn an_alias_pauses_only_its_own_hits() {
    let scratch = Scratch::default();
    let events =
        "kv:ready, kv:commit(seq) if seq == 2 as second, kv:commit(seq) if seq == 3 as third";
    let builder = Traced::builder().event(events).pause_at("second");
    let traced = kv::launch(builder, &kv::build(&scratch), scratch.dir(), &[]);
    let mut client = Client::connect(scratch.dir());
    client.ask("add a");
    for alias in ["second", "third"] {
        client.send("add a");
        let hit = traced.wait_for(alias, TIMEOUT).unwrap();
        assert!(hit.is_paused());
        traced.pause_at(&["third"]).unwrap();
        hit.resume().unwrap();
        client.reply();
    }
    assert_eq!(client.ask("add a"), 4);
    let error = traced.pause_at(&["third if seq == 4"]).unwrap_err();
    assert!(error.cause().ends_with("an alias must stand alone"), "{error}");
}

pub(crate) fn kill_ends_paused_workers_where_they_stand() {
    let scratch = Scratch::default();
    // The subshell is a forked worker. It ignores the SIGTERM of closing, and commits if let go.
    let script = "trap '' TERM; (kill -0 $$; : >\"$0\") & wait";
    let committed = scratch.dir().join("committed");
    let command = Launch::new("sh").args(["-c", script]).args([&committed]);
    let traced = Traced::builder().pause_at("fn:kill").launch(command).unwrap();
    let hit = traced.wait_for("fn:kill", TIMEOUT).unwrap();
    assert_ne!(hit.pid(), traced.pid());
    traced.kill().unwrap();
    traced.close().unwrap();
    assert!(!committed.exists());
}
