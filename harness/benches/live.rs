//! What a live test waits for: a `drain` after each request, and the `launch` of a small program.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use sdt_harness::{Backend, Launch, Traced};
use sdt_test_support::bench::{self, Row, Unit, medians};
use sdt_test_support::{Need, Scratch};

/// Returns the program's input and output too.
fn launch(program: &Path, backend: Backend) -> (Traced, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let copy = || theirs.try_clone().unwrap();
    let command = Launch::new(program).stdio(copy(), copy(), copy());
    (Traced::builder().event("live:hit").backend(backend).launch(command).unwrap(), ours)
}

fn measure(backend: Backend) {
    let scratch = Scratch::default();
    let program = scratch.compile("gcc", "c/live/rounds.c", &["-O2", "-pthread"], "rounds");
    let mut time_launch = || {
        let start = Instant::now();
        let _launched = launch(&program, backend);
        start.elapsed().as_secs_f64()
    };
    let [launching] = medians(21, [&mut time_launch]);
    let (traced, mut socket) = launch(&program, backend);
    let mut time_drain = || {
        socket.write_all(b".").unwrap();
        socket.read_exact(&mut [0]).unwrap();
        let start = Instant::now();
        assert_eq!(traced.drain().unwrap().len(), 4);
        start.elapsed().as_secs_f64()
    };
    let [draining] = medians(501, [&mut time_drain]);
    for (work, time, target) in
        [("`drain` of 4 hits", draining, 2e-3), ("`launch`", launching, 0.1)]
    {
        let row = Row::new(format!("Live test: {work}, under {backend}"), Unit::Seconds, time);
        if backend == Backend::Perf { row.print() } else { row.at_most(target).print() }
    }
}

fn main() {
    bench::run("live-ptrace", &[Need::SdtHeader], || measure(Backend::Ptrace));
    bench::run("live-jump", &[Need::SdtHeader, Need::Jump], || measure(Backend::Jump));
    bench::run("live-perf", &[Need::SdtHeader, Need::Perf], || measure(Backend::Perf));
}
