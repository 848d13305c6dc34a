//! `drain` gives every hit before it, on every back end.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use sdt_harness::{ErrorKind, Launch, LiveHit, Status, Traced, TracedBuilder};
use sdt_test_support::{Scratch, fixture, rounds};
use sdt_tracer::internal::backend_named;

use crate::TIMEOUT;
use crate::kv::{self, Client, Server};

fn under(backend: &str) -> TracedBuilder {
    Traced::builder().backend(backend_named(backend).unwrap())
}

fn number(hit: &LiveHit, name: &str) -> i128 {
    hit.arg(name).unwrap().as_int().unwrap()
}

pub(crate) fn each_drain_gives_exactly_its_round(backend: &str) {
    let scratch = Scratch::default();
    let program = scratch.compile("gcc", "c/live/rounds.c", &["-O2", "-pthread"], "rounds");
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let copy = || theirs.try_clone().unwrap();
    let command = Launch::new(program).stdio(copy(), copy(), copy());
    let traced = under(backend).event("live:hit(round, worker)").launch(command).unwrap();
    for round in 0..rounds(100, 10_000) as i128 {
        ours.write_all(b".").unwrap();
        ours.read_exact(&mut [0]).unwrap();
        let hits = traced.drain().unwrap();
        let mut seen: Vec<_> =
            hits.iter().map(|hit| (number(hit, "round"), number(hit, "worker"))).collect();
        seen.sort_unstable();
        assert_eq!(seen, [0, 1, 2, 3].map(|worker| (round, worker)));
        assert!(hits.is_sorted_by_key(LiveHit::time));
        assert_eq!(BTreeSet::from_iter(hits.iter().map(LiveHit::pid)).len(), 3);
    }
    ours.shutdown(Shutdown::Write).unwrap();
    assert_eq!(traced.wait(TIMEOUT).unwrap(), Some(Status::Exited(0)));
    assert!(traced.drain().unwrap().is_empty());
}

pub(crate) fn an_attached_server_gives_its_hits_and_runs_on(backend: &str) {
    let scratch = Scratch::default();
    let server = Server::start(&scratch);
    let mut client = Client::connect(scratch.dir());
    client.ask("add a");
    let traced = under(backend).event("kv:commit(seq)").attach(server.0.id()).unwrap();
    for _ in 0..20 {
        let seq = client.ask("add a");
        let hits = traced.drain().unwrap();
        assert_eq!(Vec::from_iter(hits.iter().map(|hit| number(hit, "seq"))), [seq]);
    }
    traced.close().unwrap();
    assert_eq!(client.ask("add a"), 22);
}

pub(crate) fn a_test_that_never_drains_gets_incomplete_and_stalls_nothing(backend: &str) {
    let scratch = Scratch::default();
    let builder = under(backend).event("kv:*").max_hits(100);
    let traced = kv::launch(builder, &kv::build(&scratch), scratch.dir(), &[]);
    let mut client = Client::connect(scratch.dir());
    for seq in 1..=1000 {
        assert_eq!(client.ask("add a"), seq);
    }
    let error = traced.drain().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incomplete);
    assert!(error.cause().contains("more than 100 hits"), "{error}");
}

pub(crate) fn a_contract_gives_the_events() {
    let scratch = Scratch::default();
    let builder = Traced::builder().contract(fixture("c/live/kv.toml"));
    let traced = kv::launch(builder, &kv::build(&scratch), scratch.dir(), &[]);
    Client::connect(scratch.dir()).ask("add a");
    let hits = Vec::from_iter(traced.drain().unwrap().iter().map(ToString::to_string));
    assert_eq!(hits, ["kv:read key=\"a\" value=0", "kv:commit seq=1"]);
}

const STALE: &str = "version = 1\n[markers.\"kv:commit\"]\nargs = [\"seq: i8\"]\n";

pub(crate) fn a_stale_contract_is_an_error() {
    let scratch = Scratch::default();
    let server = Server::start(&scratch);
    scratch.write("stale.toml", STALE);
    let builder = Traced::builder().contract(scratch.dir().join("stale.toml"));
    let error = builder.attach(server.0.id()).unwrap_err();
    assert!(error.cause().ends_with("`seq` of kv:commit is i64"), "{error}");
}

pub(crate) fn a_stale_contract_cuts_nothing_behind_a_wrapper() {
    let scratch = Scratch::default();
    let kv = kv::build(&scratch);
    scratch.write("stale.toml", STALE);
    let builder = Traced::builder().contract(scratch.dir().join("stale.toml")).file(&kv);
    let command = Launch::new("env").args([&*kv, scratch.dir()]);
    let traced = builder.event("kv:ready").launch(command).unwrap();
    traced.wait_for("kv:ready", TIMEOUT).unwrap();
    let mut client = Client::connect(scratch.dir());
    let sent = Vec::from_iter((0..130).map(|_| client.ask("add a")));
    assert_eq!(Vec::from_iter(traced.drain().unwrap().iter().map(|hit| number(hit, "seq"))), sent);
}

pub(crate) fn a_forked_child_leaves_the_session_alone() {
    let scratch = Scratch::default();
    let builder = Traced::builder().event("kv:ready, kv:commit");
    let traced = kv::launch(builder, &kv::build(&scratch), scratch.dir(), &[]);
    // SAFETY: the child takes no lock but malloc's, which libc resets in a fork.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            let is_refused = traced.kill().is_err();
            drop(traced);
            // SAFETY: the call touches no memory.
            unsafe { libc::_exit(i32::from(!is_refused)) }
        }
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        }
    }
    assert_eq!(Client::connect(scratch.dir()).ask("add a"), 1);
    assert_eq!(traced.drain().unwrap().len(), 1);
}
