//! The dispatch benchmark. One iteration writes to `active` of the `watched` eventfds, then runs
//! the loop until a callback has read each of them.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::time::Instant;

use evloop::Interest;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::{Workload, libev};

pub(crate) struct Source {
    eventfd: EventFd,
    reads: Rc<Cell<u64>>,
}

impl Source {
    /// The callback's work. Never inlined, so that every loop runs the same code.
    #[inline(never)]
    pub(crate) fn consume(&self) {
        self.reads.set(self.reads.get() + self.eventfd.read().expect("it was reported ready"));
    }
}

impl AsFd for Source {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}

/// Waits once, and dispatches all that is ready.
pub(crate) type Round = Box<dyn FnMut()>;

/// Sets up a `Round` on evloop. It is a macro because the builds with and without markers are
/// separate crates, with distinct types.
macro_rules! evloop {
    ($evloop:ident, $backend:ident, $sources:expr) => {
        evloop!($evloop, $backend, $sources, $evloop::Interest::READ)
    };
    ($evloop:ident, $backend:ident, $sources:expr, $interest:expr) => {{
        let mut ev = $evloop::EventLoop::with_backend($evloop::Backend::$backend).unwrap();
        for source in $sources {
            ev.add_io(source, $interest, |_, source, _| source.consume()).unwrap();
        }
        Box::new(move || {
            ev.run_once(None).unwrap();
        })
    }};
}

pub(crate) fn workload(name: &str, watched: usize, active: usize) -> Option<Workload> {
    let stride = watched.checked_div(active).filter(|&stride| stride > 0)?;
    let reads = Rc::new(Cell::new(0));
    let source = |_| {
        let eventfd = EventFd::from_flags(EfdFlags::EFD_NONBLOCK).expect("descriptors are left");
        Rc::new(Source { eventfd, reads: Rc::clone(&reads) })
    };
    let sources: Vec<_> = (0..watched).map(source).collect();
    let mut round: Round = match name {
        "evloop" => evloop!(evloop, Epoll, sources.clone()),
        "evloop-edge" => evloop!(evloop, Epoll, sources.clone(), Interest::READ | Interest::EDGE),
        "evloop-select" => evloop!(evloop, Select, sources.clone()),
        "evloop-unmarked" => evloop!(evloop_unmarked, Epoll, sources.clone()),
        "bare" => bare(sources.clone()),
        "mio" => mio(sources.clone()),
        "calloop" => calloop(sources.clone()),
        "libev" => libev::dispatch(sources.clone())?,
        _ => return None,
    };
    let mut first = 0;
    let mut iterate = move || {
        // Write to evenly spaced eventfds, and shift the choice by one at each iteration.
        first = if first + 1 == stride { 0 } else { first + 1 };
        for source in sources[first..].iter().step_by(stride).take(active) {
            source.eventfd.write(1).unwrap();
        }
        // One wait may not be enough: libev grows its event buffer only after a wait has filled it.
        reads.set(0);
        while reads.get() < active as u64 {
            round();
        }
    };
    for _ in 0..10 {
        iterate();
    }
    Some(Box::new(move |iterations| {
        let start = Instant::now();
        for _ in 0..iterations {
            iterate();
        }
        start.elapsed()
    }))
}

fn bare(sources: Vec<Rc<Source>>) -> Round {
    let epoll = Epoll::new(EpollCreateFlags::empty()).unwrap();
    for (index, source) in sources.iter().enumerate() {
        epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN, index as u64)).unwrap();
    }
    let mut events = vec![EpollEvent::empty(); sources.len()];
    Box::new(move || {
        let count = epoll.wait(&mut events, EpollTimeout::NONE).unwrap();
        for event in &events[..count] {
            sources[event.data() as usize].consume();
        }
    })
}

/// mio is always edge-triggered, which spares the kernel a second look at each ready descriptor.
fn mio(sources: Vec<Rc<Source>>) -> Round {
    let mut poll = mio::Poll::new().unwrap();
    for (index, source) in sources.iter().enumerate() {
        let fd = source.as_fd().as_raw_fd();
        poll.registry()
            .register(&mut mio::unix::SourceFd(&fd), mio::Token(index), mio::Interest::READABLE)
            .unwrap();
    }
    let mut events = mio::Events::with_capacity(sources.len());
    Box::new(move || {
        poll.poll(&mut events, None).unwrap();
        for event in &events {
            sources[event.token().0].consume();
        }
    })
}

fn calloop(sources: Vec<Rc<Source>>) -> Round {
    let mut ev = calloop::EventLoop::<()>::try_new().unwrap();
    for source in sources {
        let source =
            calloop::generic::Generic::new(source, calloop::Interest::READ, calloop::Mode::Level);
        ev.handle()
            .insert_source(source, |_, source, ()| {
                source.consume();
                Ok(calloop::PostAction::Continue)
            })
            .unwrap();
    }
    Box::new(move || ev.dispatch(None, &mut ()).unwrap())
}
