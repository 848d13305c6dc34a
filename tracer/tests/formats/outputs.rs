//! No output lands on another file of its command, and an older file loses nothing.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use sdt_test_support::{Run, Scratch, Tests, test};

use crate::{SDT_TRACE, numbered, sdt_trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(an_output_file_is_replaced_only_by_a_whole_one),
        test!(a_clash_of_files_is_refused_before_anything_runs),
        test!(devices_and_standard_output_may_be_shared),
        test!(a_replaced_output_keeps_its_mode_and_its_symlink),
        test!(a_killed_command_leaves_nothing_beside_its_output),
    ]
}

/// Each name, with its content where it has any.
fn contents(scratch: &Scratch) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = fs::read_dir(scratch.dir()).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
}

fn an_output_file_is_replaced_only_by_a_whole_one() {
    let scratch = Scratch::default();
    let report = scratch.write("report", "older");
    scratch.write("bad", numbered(5) + "oops\n");
    scratch.write("good", numbered(5));
    sdt_trace(&scratch, &["script", "-i", "bad", "-o", "report"]).exits(2);
    assert_eq!(fs::read_to_string(&report).unwrap(), "older");
    sdt_trace(&scratch, &["script", "-i", "good", "-o", "report"]).exits(0);
    assert_eq!(fs::read_to_string(&report).unwrap().lines().count(), 5);
    assert_eq!(fs::read_dir(scratch.dir()).unwrap().count(), 3);
    let full = sdt_trace(&scratch, &["script", "-i", "good", "-o", "/dev/full"]);
    full.exits(2).says("No space left");
}

fn a_clash_of_files_is_refused_before_anything_runs() {
    let scratch = Scratch::default();
    for name in ["events", "sdt.trace", "sdt.trace.old", "in.txt"] {
        scratch.write(name, numbered(3));
    }
    scratch.write_executable("job", "#!/bin/sh\n: >ran\n");
    scratch.write_executable("program", fs::read("/bin/true").unwrap());
    fs::hard_link(scratch.path("events"), scratch.path("hard")).unwrap();
    let links = [("events", "soft"), ("new", "dangling"), ("program", "sdt-trace-list.1")];
    for (target, link) in links {
        symlink(target, scratch.path(link)).unwrap();
    }
    let before = contents(&scratch);
    let reports = ["script", "count", "pair -e a:b -e a:c", "alloc", "calls", "trace", "syscalls"];
    let others = ["locks", "record", "delay -e a:b --cycle"];
    let of_every_source = reports.iter().chain(&others).flat_map(|subcommand| {
        ["-i events -o hard", "-o job -- ./job", "--save new -o dangling -- ./job"]
            .map(|flags| format!("{subcommand} {flags}"))
    });
    let lines = [
        "script -i events -o ./events",
        "script -i soft -o events",
        "script -i - -o events <events",
        "script -i events >>events",
        "script --save new -o ./new -- ./job",
        "script --save job -- ./job",
        "script --save sdt.trace -o sdt.trace.old -- ./job",
        "script -x events -o soft -- ./job",
        "script -o events -- ./job events",
        "script -o events -- ./job <events",
        "script -o new -- ./job --log=new",
        "script -o in.txt -- sh -c './job <in.txt'",
        "script -o job -- sh -c 'cd .; ./job'",
        "script -o program -- ./job",
        "record -i sdt.trace",
        "record -i sdt.trace.old",
        "record --save sdt.trace -- ./job",
        "delay -e a:b --cycle -i events --heatmap events",
        "delay -e a:b --cycle -i events --heatmap new -o new",
        "delay -e a:b --cycle --baseline events --save soft -- ./job",
        "delay -e a:b --cycle --baseline events -o hard -- ./job",
        "syscalls -i events --heatmap new -o dangling",
        "list program -o ./program",
        "doctor -o program",
        "man .",
    ];
    for line in of_every_source.chain(lines.map(str::to_owned)) {
        scratch.shell(SDT_TRACE, &format!("sdt-trace {line}")).run().exits(2).says("would replace");
        assert!(contents(&scratch) == before, "{line}");
    }
}

fn devices_and_standard_output_may_be_shared() {
    let scratch = Scratch::default();
    scratch.write("events", numbered(3));
    let script = "sdt-trace delay -e demo:hit --cycle -i events --heatmap /dev/null -o /dev/null
        sdt-trace syscalls -o /dev/stdout -- cp events /dev/stdout | cat
        sdt-trace syscalls -- test -e log >>log";
    let ran = scratch.shell(SDT_TRACE, script).run().exits(0).says("demo:hit").says("exit_group");
    assert!(!ran.stderr.contains("sdt-trace: error"), "{ran:?}");
}

fn a_replaced_output_keeps_its_mode_and_its_symlink() {
    let scratch = Scratch::default();
    scratch.write("events", numbered(3));
    let (link, target) = (scratch.path("link"), scratch.path("target"));
    symlink("target", &link).unwrap();
    sdt_trace(&scratch, &["record", "-i", "events", "-o", "link"]).exits(0);
    // A umask would take bits from the second.
    for mode in [0o600, 0o666] {
        fs::set_permissions(&target, Permissions::from_mode(mode)).unwrap();
        sdt_trace(&scratch, &["script", "-i", "events", "-o", "link"]).exits(0);
        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&target).unwrap().lines().count(), 3);
        assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, mode);
    }
}

fn a_killed_command_leaves_nothing_beside_its_output() {
    let scratch = Scratch::default();
    scratch.write("report", "older");
    let before = contents(&scratch);
    let mut command = Command::new(SDT_TRACE);
    command.args(["syscalls", "--backend=ptrace", "-o", "report", "--"]);
    command.args(["sh", "-c", "echo started; read line"]).current_dir(scratch.dir());
    let mut tracer = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(tracer.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "started\n");
    tracer.kill().unwrap();
    tracer.wait().unwrap();
    assert_eq!(contents(&scratch), before);
}
