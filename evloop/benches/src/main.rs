//! Benchmarks of `evloop` and its peers.
//!
//! A workload is named `WORK/LOOP/SIZE…`, as criterion prints it. Besides criterion's own flags,
//! `--serve NAME` runs one workload on request: see [`remote`].

mod dispatch;
mod libev;
mod remote;
mod timers;

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Does its work the given number of times, and returns how long that took.
type Workload = Box<dyn FnMut(u64) -> Duration>;

const DESCRIPTORS: [usize; 4] = [10, 100, 1_000, 9_000];
const TIMERS: [usize; 4] = [1_000, 10_000, 100_000, 1_000_000];
/// The workload for measuring the cost of markers: 100 watched descriptors, 10 of them active.
const MARKER_SIZE: &str = "100/10";

fn main() {
    let (_, descriptor_limit) = getrlimit(Resource::RLIMIT_NOFILE).expect("the limit exists");
    setrlimit(Resource::RLIMIT_NOFILE, descriptor_limit, descriptor_limit)
        .expect("the hard limit is allowed");

    if let [_, flag, name] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--serve"
    {
        let Some(workload) = workload(name) else {
            eprintln!("no workload {name:?} can run here: `--bench --list` names those that can");
            std::process::exit(2);
        };
        return remote::serve(workload);
    }

    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(150))
        .measurement_time(Duration::from_millis(600))
        .sample_size(20)
        .nresamples(5_000)
        .configure_from_args();
    let has_libev = libev::Api::get().is_some();
    if !has_libev {
        eprintln!("note: libev is left out; install libev-dev to compare with it");
    }

    for watched in DESCRIPTORS {
        if watched as u64 + 100 > descriptor_limit {
            eprintln!("note: {watched} descriptors are left out; raise `ulimit -Hn` to run them");
            continue;
        }
        let mut actives = vec![1, watched / 10, watched];
        actives.dedup();
        for active in actives {
            let mut loops = vec!["evloop", "evloop-edge", "bare", "mio", "calloop"];
            loops.extend(has_libev.then_some("libev"));
            loops.extend((watched <= 1_000).then_some("evloop-select"));
            for name in loops {
                bench_local(&mut criterion, "dispatch", name, &format!("{watched}/{active}"));
            }
        }
    }

    // A bare epoll loop and mio have no timers.
    for work in timers::WORKS {
        for count in TIMERS {
            let mut loops = vec!["evloop"];
            loops.extend(has_libev.then_some("libev"));
            // calloop searches all its sources at each add, so larger sets take minutes to set up.
            loops.extend((count <= 10_000).then_some("calloop"));
            for name in loops {
                bench_local(&mut criterion, work, name, &count.to_string());
            }
        }
    }

    for name in ["evloop-unmarked", "evloop"] {
        bench_local(&mut criterion, "markers", name, MARKER_SIZE);
    }
    let traced = format!("markers/evloop/{MARKER_SIZE}");
    match remote::Tracer::find() {
        Ok(tracer) => {
            bench(&mut criterion, "markers", "evloop-traced", MARKER_SIZE, || tracer.trace(&traced))
        }
        Err(cause) => eprintln!("note: traced markers are left out: {cause}"),
    }
    criterion.final_summary();
}

fn workload(name: &str) -> Option<Workload> {
    match name.split('/').collect::<Vec<_>>()[..] {
        ["dispatch" | "markers", name, watched, active] => {
            dispatch::workload(name, watched.parse().ok()?, active.parse().ok()?)
        }
        [work, name, count] => timers::workload(work, name, count.parse().ok()?),
        _ => None,
    }
}

fn bench_local(criterion: &mut Criterion, work: &str, name: &str, size: &str) {
    let set_up =
        || workload(&format!("{work}/{name}/{size}")).expect("every listed workload exists");
    bench(criterion, work, name, size, set_up);
}

/// Sets the workload up only if the filter selects it, and then only once.
fn bench(
    criterion: &mut Criterion,
    work: &str,
    name: &str,
    size: &str,
    set_up: impl Fn() -> Workload,
) {
    let mut workload = None;
    let mut group = criterion.benchmark_group(work);
    group.sampling_mode(SamplingMode::Flat).bench_function(
        BenchmarkId::new(name, size),
        |bencher| {
            bencher.iter_custom(workload.get_or_insert_with(&set_up));
        },
    );
}
