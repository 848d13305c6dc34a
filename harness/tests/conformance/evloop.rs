//! The loop's markers, on both of its back ends and both of ours.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, hint, thread};

use sdt_harness::{Sandbox, Status, Trace, marker_list};
use sdt_test_support::{Need, Run, Tests, cargo_bin, fixture, on_backends, test, workspace};

use crate::{backend, codes, run};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(the_contract_holds_marker_by_marker),
        on_backends!(values_are_those_that_the_tour_prints),
        on_backends!(the_snapshot_repeats_under_load).needs(Need::Namespaces),
        test!(the_marker_list_is_as_reviewed),
        test!(a_build_without_the_feature_has_no_notes_and_never_passes)
            .needs(Need::Program("readelf")),
    ]
}

fn the_contract_holds_marker_by_marker(backend: &str) {
    let ran = run(fixture("contracts/evloop.toml"), backend).run().exits(0);
    assert_eq!(codes(&ran), "");
    let report = &ran.json()["reports"][0];
    assert_eq!(report["sections"][1]["run"]["backend"], backend);
    let markers = report["markers"].as_array().unwrap();
    assert_eq!(markers.len(), 17);
    for marker in markers {
        for aspect in ["present", "nop", "types", "fired"] {
            assert_eq!(marker["checks"][aspect], "passed", "{marker}");
        }
    }
}

fn tour(on: &str, poller: &str) -> Trace {
    let named = [
        "libev:ev_add_read_write(id, fd, interest)",
        "libev:ev_add_signal(id, signo)",
        "libev:epoll_wait(nfds, loop_id)",
        "libev:trigger_read_write(fd, id, ready)",
        "libev:trigger_timeout_*(id, timing)",
        "libev:trigger_timeout_periodic(id, timing, missed)",
        "libev:trigger_signal(signo, pid, id)",
        "libev:*",
    ];
    let sandbox = Sandbox::new(cargo_bin("evloop-tour")).args(["--backend", poller]);
    named.into_iter().fold(sandbox, Sandbox::event).backend(backend(on)).run().unwrap()
}

fn values_are_those_that_the_tour_prints(on: &str) {
    for poller in ["epoll", "select"] {
        let trace = tour(on, poller);
        assert_eq!(trace.status(), Status::Exited(0));
        let seen = trace.hits().filter_map(|hit| {
            let name = hit.marker().strip_prefix("libev:")?;
            let args: &[&str] = match name {
                "epoll_wait" => &["nfds"],
                "ev_add_read_write" | "trigger_read_write" => &["fd"],
                "ev_add_signal" => &["signo"],
                "trigger_signal" => &["signo", "pid"],
                _ => return None,
            };
            Some(
                args.iter()
                    .fold(name.to_owned(), |line, arg| format!("{line} {arg}={}", hit.arg(arg))),
            )
        });
        let printed: Vec<&str> = str::from_utf8(trace.stdout()).unwrap().lines().collect();
        assert!(printed.len() > 10);
        assert_eq!(seen.collect::<Vec<_>>(), printed, "on {poller}");
    }
}

fn the_snapshot_repeats_under_load(on: &str) {
    const THREADS: usize = 5;
    let rounds = sdt_test_support::rounds(1, 50 / THREADS);
    let snapshot = || tour(on, "epoll").snapshot().hide("timing").hide("missed").to_string();
    // Built before the load starts.
    cargo_bin("evloop-tour");
    let done = AtomicBool::new(false);
    let runs = thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    hint::spin_loop();
                }
            });
        }
        let workers =
            [(); THREADS].map(|()| scope.spawn(|| Vec::from_iter((0..rounds).map(|_| snapshot()))));
        let runs = workers.map(|worker| worker.join());
        done.store(true, Ordering::Relaxed);
        runs.map(Result::unwrap).concat()
    });
    for run in runs.iter() {
        assert_eq!(*run, runs[0]);
    }
    insta::assert_snapshot!("tour", runs[0]);
}

fn the_marker_list_is_as_reviewed() {
    insta::assert_snapshot!("markers", marker_list(cargo_bin("evloop-tour")).unwrap());
}

fn a_build_without_the_feature_has_no_notes_and_never_passes() {
    // A directory of its own, or it would replace the tour that the other tests are running.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("unmarked");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--package=sdt-fixtures", "--bin=evloop-tour", "--no-default-features"]);
    cargo.arg("--target-dir").arg(&target).current_dir(workspace()).run().exits(0);
    let tour = target.join("debug/evloop-tour");
    assert!(
        !Command::new("readelf").arg("-SnW").arg(&tour).run().exits(0).stdout.contains("stapsdt")
    );
    let ran = run(fixture("contracts/evloop.toml"), "ptrace").arg("--binary").arg(tour).run();
    assert_eq!(codes(&ran.exits(1)), "no-markers");
}
