//! Random operations, from outside the loop and from its callbacks, against a plain model.
//!
//! The model predicts each round's callbacks: which descriptors with which flags, then which timers
//! in which order. The order among descriptors is the kernel's choice, so there the model follows
//! the loop. The back ends are also compared directly, up to the first round that they order
//! differently.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write, pipe};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use evloop::{Backend, EventLoop, Handle, Interest};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{HOUR, new_loop, poll};

const IN: u32 = libc::EPOLLIN as u32;
const OUT: u32 = libc::EPOLLOUT as u32;
const ERR: u32 = libc::EPOLLERR as u32;
const HUP: u32 = libc::EPOLLHUP as u32;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Socket,
    PipeReader,
    PipeWriter,
    Null,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    /// This many seconds after a time long past.
    Past(u64),
    Future,
    EveryRound,
}

/// Counts back from the newest entry, removed ones included. `None` is the running callback's own.
type Target = Option<usize>;

/// An add carries the operations that its first callback performs.
#[derive(Clone, Debug)]
enum Op {
    AddIo { kind: Kind, interest: u32, keep_duplicate: bool, script: Vec<Op> },
    AddTimer { when: When, script: Vec<Op> },
    SetInterest(Target, u32),
    Remove(Target),
    PeerWrites(Target),
    PeerCloses(Target),
    Drain(Target),
}

fn op() -> impl Strategy<Value = Op> {
    let target = || prop::option::weighted(0.8, 0..6_usize);
    let interest = || prop::sample::select(&[0, IN, IN, OUT, IN | OUT][..]);
    let add = move |script: BoxedStrategy<Vec<Op>>| {
        let kind = prop::sample::select(
            &[Kind::Socket, Kind::PipeReader, Kind::PipeWriter, Kind::Null][..],
        );
        let when = prop_oneof![4 => (0..3_u64).prop_map(When::Past), 1 => Just(When::Future), 1 => Just(When::EveryRound)];
        prop_oneof![
            3 => (kind, interest(), any::<bool>(), script.clone()).prop_map(
                |(kind, interest, keep_duplicate, script)| Op::AddIo { kind, interest, keep_duplicate, script }),
            2 => (when, script).prop_map(|(when, script)| Op::AddTimer { when, script }),
        ]
    };
    let change = prop_oneof![
        2 => (target(), interest()).prop_map(|(target, interest)| Op::SetInterest(target, interest)),
        3 => target().prop_map(Op::Remove),
        2 => target().prop_map(Op::PeerWrites),
        1 => target().prop_map(Op::PeerCloses),
        1 => target().prop_map(Op::Drain),
    ]
    .boxed();
    let mut ops = change.clone();
    for _ in 0..3 {
        ops = prop_oneof![change.clone(), add(prop::collection::vec(ops, 0..5).boxed())].boxed();
    }
    ops
}

/// A descriptor's real ends, and what the model knows of them.
struct Channel {
    kind: Kind,
    interest: u32,
    unread: usize,
    ours: Weak<File>,
    peer: Option<File>,
    _duplicate: Option<File>,
}

impl Channel {
    fn state(&self) -> u32 {
        let data = if self.unread > 0 { IN } else { 0 };
        match (self.kind, self.peer.is_some()) {
            (Kind::Socket, true) => data | OUT,
            (Kind::Socket, false) => IN | OUT | HUP,
            (Kind::PipeReader, true) => data,
            (Kind::PipeReader, false) => data | HUP,
            (Kind::PipeWriter, true) => OUT,
            (Kind::PipeWriter, false) => OUT | ERR,
            (Kind::Null, _) => IN | OUT,
        }
    }
}

struct Entry {
    handle: Handle,
    live: bool,
    script: Vec<Op>,
    channel: Option<Channel>,
    when: Option<When>,
    /// What the kernel should have said in this round, until it is delivered.
    reported: u32,
    /// Its turn may have come while it wanted none of `reported`.
    may_be_skipped: bool,
}

impl Entry {
    fn flags_owed(&self) -> u32 {
        match &self.channel {
            Some(channel) if self.live && self.reported & (HUP | ERR) != 0 => {
                self.reported & (HUP | ERR) | channel.interest
            }
            Some(channel) if self.live => self.reported & channel.interest,
            _ => 0,
        }
    }
}

/// An entry's number and its flags, which are 0 for a timer.
type Call = (usize, u32);

struct World {
    this: Weak<RefCell<World>>,
    long_ago: Instant,
    entries: Vec<Entry>,
    due: VecDeque<usize>,
    /// The periodic timers, by their last tick or else their start.
    periodic: Vec<usize>,
    calls: Vec<Call>,
}

impl World {
    fn apply(&mut self, ev: &mut EventLoop, op: Op, own: Option<usize>) {
        let count = self.entries.len();
        let pick = |target: Target| target.map_or(own, |back| count.checked_sub(back + 1));
        match op {
            Op::AddIo { kind, interest, keep_duplicate, script } => {
                self.add_io(ev, kind, interest, keep_duplicate, script)
            }
            Op::AddTimer { when, script } => self.add_timer(ev, when, script),
            Op::Remove(target) => {
                if let Some(number) = pick(target) {
                    let entry = &mut self.entries[number];
                    assert_eq!(ev.remove(entry.handle), std::mem::take(&mut entry.live));
                    let is_open = entry
                        .channel
                        .as_ref()
                        .is_some_and(|channel| channel.ours.strong_count() > 0);
                    assert!(
                        !is_open || own == Some(number),
                        "entry {number} was removed but not closed"
                    );
                }
            }
            Op::SetInterest(target, interest) => {
                if let Some(entry) = pick(target).map(|number| &mut self.entries[number]) {
                    let result =
                        ev.set_interest(entry.handle, Interest::from_epoll_flags(interest));
                    assert_eq!(result.is_ok(), entry.live && entry.channel.is_some());
                    for channel in entry.channel.iter_mut() {
                        channel.interest = interest;
                    }
                }
            }
            Op::PeerWrites(target) => {
                if let Some(Channel {
                    kind: Kind::Socket | Kind::PipeReader,
                    peer: Some(peer),
                    unread,
                    ..
                }) = self.channel(pick(target))
                {
                    peer.write_all(b"x").unwrap();
                    *unread += 1;
                }
            }
            Op::PeerCloses(target) => {
                if let Some(channel) = self.channel(pick(target)) {
                    channel.peer = None;
                }
            }
            Op::Drain(target) => {
                if let Some(channel) = self.channel(pick(target)) {
                    let mut bytes = vec![0; std::mem::take(&mut channel.unread)];
                    (&*channel.ours.upgrade().unwrap()).read_exact(&mut bytes).unwrap();
                }
            }
        }
        assert_eq!(ev.len(), self.entries.iter().filter(|entry| entry.live).count());
    }

    fn channel(&mut self, number: Option<usize>) -> Option<&mut Channel> {
        Some(&mut self.entries[number?]).filter(|entry| entry.live)?.channel.as_mut()
    }

    fn callback(&self) -> impl Fn(&mut EventLoop, u32) + use<> {
        let world = self.this.clone();
        let number = self.entries.len();
        move |ev, flags| world.upgrade().unwrap().borrow_mut().called(ev, number, flags)
    }

    fn add_io(
        &mut self,
        ev: &mut EventLoop,
        kind: Kind,
        interest: u32,
        keep_duplicate: bool,
        script: Vec<Op>,
    ) {
        let null = || File::open("/dev/null").unwrap().into();
        let (ours, peer): (OwnedFd, OwnedFd) = match kind {
            Kind::Socket => UnixStream::pair().map(|(a, b)| (a.into(), b.into())).unwrap(),
            Kind::PipeReader => {
                pipe().map(|(reader, writer)| (reader.into(), writer.into())).unwrap()
            }
            Kind::PipeWriter => {
                pipe().map(|(reader, writer)| (writer.into(), reader.into())).unwrap()
            }
            Kind::Null => (null(), null()),
        };
        let ours = Rc::new(File::from(ours));
        let _duplicate = keep_duplicate.then(|| ours.try_clone().unwrap());
        let channel = Channel {
            kind,
            interest,
            unread: 0,
            ours: Rc::downgrade(&ours),
            peer: Some(peer.into()),
            _duplicate,
        };
        let callback = self.callback();
        let interest = Interest::from_epoll_flags(interest);
        let handle = ev
            .add_io(ours, interest, move |ev, _, event| callback(ev, event.ready.epoll_flags()))
            .unwrap();
        self.entries.push(Entry {
            handle,
            live: true,
            script,
            channel: Some(channel),
            when: None,
            reported: 0,
            may_be_skipped: false,
        });
    }

    fn add_timer(&mut self, ev: &mut EventLoop, when: When, script: Vec<Op>) {
        let callback = self.callback();
        let handle = match when {
            When::Past(seconds) => ev
                .add_timer_at(self.long_ago + Duration::from_secs(seconds), move |ev| {
                    callback(ev, 0)
                }),
            When::Future => ev.add_timer(HOUR, move |ev| callback(ev, 0)),
            When::EveryRound => {
                self.periodic.push(self.entries.len());
                ev.add_periodic(Duration::from_nanos(1), move |ev, _| callback(ev, 0)).unwrap()
            }
        };
        self.entries.push(Entry {
            handle,
            live: true,
            script,
            channel: None,
            when: Some(when),
            reported: 0,
            may_be_skipped: false,
        });
    }

    fn predict_round(&mut self) {
        let mut past = Vec::new();
        for (number, entry) in self.entries.iter_mut().enumerate() {
            entry.reported = entry
                .channel
                .as_ref()
                .map_or(0, |channel| channel.state() & (channel.interest | HUP | ERR));
            entry.may_be_skipped = false;
            if let Some(When::Past(seconds)) = entry.when {
                past.push((seconds, number));
            }
        }
        past.sort();
        self.due =
            past.iter().map(|&(_, number)| number).chain(self.periodic.iter().copied()).collect();
    }

    fn next_timer(&mut self) -> Option<usize> {
        std::iter::from_fn(|| self.due.pop_front()).find(|&number| self.entries[number].live)
    }

    fn called(&mut self, ev: &mut EventLoop, number: usize, flags: u32) {
        if let Some(when) = self.entries[number].when {
            self.end_descriptors();
            assert_eq!(Some(number), self.next_timer());
            if when == When::EveryRound {
                self.periodic.retain(|&other| other != number);
                self.periodic.push(number);
            } else {
                self.entries[number].live = false;
            }
        } else {
            let entry = &mut self.entries[number];
            assert!(
                flags != 0 && flags == entry.flags_owed(),
                "entry {number} got {flags:#x}, not {:#x}",
                entry.flags_owed()
            );
            entry.reported = 0;
        }
        self.calls.push((number, flags));
        for op in std::mem::take(&mut self.entries[number].script) {
            self.apply(ev, op, Some(number));
        }
        for entry in self.entries.iter_mut() {
            entry.may_be_skipped |= entry.flags_owed() == 0;
        }
    }

    /// Every descriptor that was owed a call has had it.
    fn end_descriptors(&mut self) {
        for (number, entry) in self.entries.iter_mut().enumerate() {
            assert!(
                entry.flags_owed() == 0 || entry.may_be_skipped,
                "entry {number} was not called"
            );
            entry.reported = 0;
        }
    }
}

/// Applies each list of operations, runs a round after it, and returns each round's calls.
fn run(backend: Backend, steps: &[Vec<Op>]) -> Vec<Vec<Call>> {
    let mut ev = new_loop(backend);
    let world = Rc::new_cyclic(|this| {
        RefCell::new(World {
            this: this.clone(),
            long_ago: Instant::now() - HOUR,
            entries: Vec::new(),
            due: VecDeque::new(),
            periodic: Vec::new(),
            calls: Vec::new(),
        })
    });
    let round = |ops: &Vec<Op>| {
        for op in ops.iter() {
            world.borrow_mut().apply(&mut ev, op.clone(), None);
        }
        world.borrow_mut().predict_round();
        let callbacks = poll(&mut ev);
        let mut world = world.borrow_mut();
        world.end_descriptors();
        assert_eq!((world.next_timer(), callbacks), (None, world.calls.len()));
        std::mem::take(&mut world.calls)
    };
    steps.iter().map(round).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn epoll_select_and_the_model_agree(steps in prop::collection::vec(prop::collection::vec(op(), 0..5), 1..20)) {
        for (epoll, select) in run(Backend::Epoll, &steps).into_iter().zip(run(Backend::Select, &steps)) {
            if epoll.iter().zip(&select).any(|(one, other)| one.0 != other.0) {
                break;
            }
            prop_assert_eq!(epoll, select);
        }
    }
}
