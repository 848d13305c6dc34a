//! Stock perf on our binaries, and our reader on what stock perf writes.

use std::fs::File;
use std::process::Command;

use sdt_test_support::{Run, Scratch, cargo_bin, stock_perf};
use serde_json::{Value as Json, json};

use crate::common::{SDT_TRACE, build, events_of, named, sdt_trace};
use crate::probed::Probed;

pub(crate) fn stock_perf_lists_probes_and_records_our_markers() {
    let tour = Probed::new(Scratch::default(), &cargo_bin("evloop-tour"), "libev");
    let marker = format!("{}:ev_add", tour.provider);
    tour.perf("buildid-cache --add probed").run().exits(0);
    let listed = tour.perf("list sdt").run().exits(0).stdout;
    let notes =
        Command::new("readelf").arg("-n").arg(tour.scratch.path("probed")).run().exits(0).stdout;
    for name in notes.lines().filter_map(|line| line.trim().strip_prefix("Name: ")) {
        assert!(listed.contains(&format!("sdt_{}:{name} ", tour.provider)), "{name}: {listed}");
    }
    tour.perf("probe -x probed %sdt_PROVIDER:ev_add").run().exits(0);
    let record = "record -B -N --no-bpf-event -o perf.data -e dummy:S -e sdt_PROVIDER:* ./probed";
    tour.perf(record).run().exits(0);
    let stock = tour.perf("script -F event,trace").run().exits(0).stdout;

    let args = |words: String| -> Vec<Json> {
        let ran = sdt_trace(&words).current_dir(tour.scratch.dir()).run().exits(0);
        named(&ran.json_lines(), &marker).iter().map(|it| it["args"].clone()).collect()
    };
    let live = args(format!("script --format jsonl --backend ptrace -e {marker} -- ./probed"));
    assert!(!live.is_empty());
    assert_eq!(stock.matches("ev_add").count(), live.len(), "{stock}");
    // The marker has several sites, which perf gives several names.
    assert_eq!(args(format!("script --format jsonl -e sdt_{marker} -i perf.data")), live);
}

/// One of our events, in the words of `perf script`, without the address of a probe.
fn as_perf_prints(event: &Json) -> String {
    let time = event["time"].as_u64().unwrap();
    let args = &event["args"];
    let name = event["event"].as_str().unwrap();
    let fields = if name.ends_with("sys_enter") {
        let values = (0..6).map(|at| format!("{:x}", args[format!("args{at}")].as_u64().unwrap()));
        format!("NR {} ({})", args["id"], values.collect::<Vec<_>>().join(", "))
    } else {
        let pairs = args.as_object().unwrap().iter().map(|(name, value)| format!("{name}={value}"));
        pairs.collect::<Vec<_>>().join(" ").replace('"', "")
    };
    let name = name.strip_prefix("tp:").map_or(format!("sdt_{name}"), str::to_owned);
    let comm = event["comm"].as_str().unwrap();
    let cpu = event["cpu"].as_u64().unwrap();
    let time = format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
    format!("{comm} {}/{} [{cpu:03}] {time}: {name}: {fields}", event["pid"], event["tid"])
}

pub(crate) fn file_pipe_and_compressed_agree_with_perf_script_field_by_field() {
    let scratch = Scratch::default();
    let work = build(&scratch);
    let work = Probed::new(scratch, &work, "work");
    work.perf("probe -x probed -a %sdt_PROVIDER:begin -a %sdt_PROVIDER:end").run().exits(0);
    // Call chains for one event only, so that the layouts of the samples differ.
    let events = "-e sdt_PROVIDER:begin/call-graph=fp/ -e sdt_PROVIDER:end \
        -e raw_syscalls:sys_enter -e sched:sched_process_exec";
    std::thread::scope(|scope| {
        for (name, flags) in [("file", "-o file"), ("pipe", "-o -"), ("small", "-z -o small")] {
            let work = &work;
            scope.spawn(move || {
                let words =
                    format!("record -B -N --no-bpf-event {flags} {events} ./probed hop 200");
                let mut record = work.perf(&words);
                if name == "pipe" {
                    record.stdout(File::create(work.scratch.path(name)).unwrap());
                }
                record.run().exits(0);
                let script =
                    format!("script --ns -G -F comm,pid,tid,cpu,time,event,trace -i {name}");
                let theirs = work.perf(&script).run().exits(0).stdout;
                let theirs = theirs.lines().filter(|line| !line.is_empty()).map(|line| {
                    let is_address = |word: &&str| word.starts_with('(') && word.ends_with(')');
                    line.split_whitespace()
                        .filter(|it| !is_address(it))
                        .collect::<Vec<_>>()
                        .join(" ")
                });
                // It shows the records that perf wrote twice.
                let mut seen = std::collections::HashSet::new();
                let theirs = theirs.filter(|line| seen.insert(line.clone()));
                let ours = events_of(&work.scratch.path(name), 0);
                assert!(theirs.eq(ours.iter().map(as_perf_prints)), "{name}: {ours:?}");
                let begins = named(&ours, &format!("{}:begin", work.provider));
                let expected = (0..200).map(|id| json!({ "arg1": id, "arg2": -id }));
                assert!(begins.iter().map(|it| it["args"].clone()).eq(expected), "{name}");
            });
        }
    });

    // A file's formats come last, even when it arrives through a pipe.
    let mut piped = Command::new("sh");
    piped.args(["-c", r#"cat file | "$0" script --format jsonl -i -"#, SDT_TRACE]);
    let piped = piped.current_dir(work.scratch.dir()).run().exits(0).json_lines();
    assert_eq!(piped, events_of(&work.scratch.path("file"), 0));
    let mut stacks = sdt_trace("script --stack -i file");
    stacks.current_dir(work.scratch.dir()).run().exits(0).says("\n    begin\n");
}

pub(crate) fn a_recording_of_cpu_samples_says_what_it_holds_and_what_was_wanted() {
    let scratch = Scratch::default();
    let mut record = stock_perf();
    record.args("record -B -N --no-bpf-event -o perf.data -e cpu-clock true".split(' '));
    record.current_dir(scratch.dir()).run().exits(0);
    let ran = sdt_trace("delay -e a:begin -e a:end -i").arg(scratch.path("perf.data")).run();
    ran.exits(2).says("no event `a:begin`").says("it holds perf:cpu-clock");
}
