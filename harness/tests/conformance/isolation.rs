//! What a scenario can see, and what it leaves behind.

use std::fs::{self, File};
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use sdt_harness::{Backend, Sandbox};
use sdt_test_support::{Need, Run, Scratch, Tests, on_backends, test};

use crate::{SDT_CHECK, app, backend, codes, codes_where, run};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(a_command_sees_only_its_own_processes_and_loopback).needs(Need::Namespaces),
        on_backends!(eight_scenarios_hold_one_port_at_once).needs(Need::Namespaces),
        on_backends!(a_timeout_leaves_no_descendant_and_no_file),
        on_backends!(killing_the_checker_leaves_no_descendant_and_no_file),
        test!(without_namespaces_it_runs_and_says_so).needs(Need::Namespaces),
        test!(clean_up_never_crosses_a_mount_or_a_symlink)
            .needs(Need::Root)
            .needs(Need::Namespaces),
        test!(clean_up_removes_a_locked_tree_of_any_depth),
        test!(the_log_goes_to_the_user_and_the_command_sees_nothing_of_it),
        test!(a_stray_variable_does_not_start_the_sandbox),
        test!(the_library_gives_no_trace_after_a_timeout),
        test!(a_snapshot_numbers_threads_and_pointers),
    ]
}

const TICK: &str = "int main(void) { DTRACE_PROBE(app, tick); }";

fn contract(scratch: &Scratch, scenarios: &str) -> std::path::PathBuf {
    scratch
        .write("c.toml", format!("version = 1\nbinary = 'app'\n[markers.'app:tick']\n{scenarios}"))
}

fn a_command_sees_only_its_own_processes_and_loopback(on: &str) {
    let scratch = app(TICK, &[]);
    let script = "sh -c 'echo $PPID $$'; readlink /proc/self/ns/pid /proc/[0-9]*/ns/pid | sort -u; \
                  tail -n +3 /proc/net/dev | cut -d: -f1; ls -A; set -- /proc/[0-9]*; echo $#";
    let sandbox =
        Sandbox::new("sh").args(["-c", script]).file(scratch.path("app")).event("app:tick");
    let trace = sandbox.backend(backend(on)).run().unwrap();
    let output = str::from_utf8(trace.stdout()).unwrap();
    let [pids, namespace, interface, processes] = output.lines().collect::<Vec<_>>()[..] else {
        panic!("more than one namespace or interface, or a file: {output}");
    };
    assert!(trace.is_isolated());
    assert_eq!((pids, interface.trim()), ("3 50", "lo"));
    assert_ne!(fs::read_link("/proc/self/ns/pid").unwrap().to_str(), Some(namespace));
    // The tracer, its subreaper, its back end and the shell.
    assert_eq!(processes, "4");
}

fn the_log_goes_to_the_user_and_the_command_sees_nothing_of_it() {
    let source = r#"
        #include <fcntl.h>
        #include <stdlib.h>
        int main(void) {
            DTRACE_PROBE(app, tick);
            return fcntl(3, F_GETFD) != -1 || getenv("SDT_LOG");
        }"#;
    let scratch = app(source, &[]);
    // An untraced run logs nothing, so a line in the captured output would differ from it.
    let scenario = "[[scenario]]\nname = 'quiet'\nstdout = ''\nsame_untraced = true";
    let ran = run(contract(&scratch, scenario), "ptrace").env("SDT_LOG", "debug").run().exits(0);
    assert_eq!(codes(&ran), "");
    ran.says("chose the ptrace back end").says("hit app:tick");
}

fn eight_scenarios_hold_one_port_at_once(backend: &str) {
    // Each binds, reaches itself, and holds the port until all eight have left their mark.
    let source = r#"
        #include <arpa/inet.h>
        #include <fcntl.h>
        #include <glob.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(int argc, char **argv) {
            struct sockaddr_in at = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}};
            int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
            if (bind(server, (void *)&at, sizeof at) || listen(server, 1)) return 1;
            if (connect(client, (void *)&at, sizeof at) || chdir(getenv("SDT_CONTRACT_DIR"))) return 2;
            creat(argv[2], 0600);
            for (glob_t found; glob("*.bound", 0, 0, &found) || found.gl_pathc < 8;) usleep(5000);
            DTRACE_PROBE(app, tick);
        }"#;
    let scratch = app(source, &[]);
    let ours = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = ours.local_addr().unwrap().port();
    let scenario = |n: u8| {
        format!(
            "[[scenario]]\nname = '{n}'\nargs = ['{port}', '{n}.bound']\nexpect = [{{ marker = 'app:tick', count = 1 }}]\n"
        )
    };
    run(contract(&scratch, &(0..8).map(scenario).collect::<String>()), backend).run().exits(0);
}

/// A scenario whose daemon ignores SIGTERM, and holds the pipe `alive` for as long as it lives.
fn stubborn(timeout: &str, backend: &str) -> (Scratch, Command) {
    let scratch = app(TICK, &[]);
    fs::create_dir(scratch.path("tmp")).unwrap();
    Command::new("mkfifo").arg(scratch.path("alive")).run().exits(0);
    let scenario = format!(
        r#"[[scenario]]
        name = "hangs"
        timeout = "{timeout}"
        command = ["sh", "-c", """exec 3>"$SDT_CONTRACT_DIR/alive"; mkdir -p locked/in; chmod 0 locked
            trap '' TERM; (setsid sleep 100 &); echo >&3; sleep 100"""]"#
    );
    let mut command = run(contract(&scratch, &scenario), backend);
    command.env("TMPDIR", scratch.path("tmp"));
    (scratch, command)
}

fn is_tidy(scratch: &Scratch) -> bool {
    fs::read_dir(scratch.path("tmp")).unwrap().next().is_none()
}

fn a_timeout_leaves_no_descendant_and_no_file(backend: &str) {
    use std::os::unix::fs::OpenOptionsExt;
    let (scratch, mut command) = stubborn("300ms", backend);
    let mut options = File::options();
    let mut alive =
        options.read(true).custom_flags(libc::O_NONBLOCK).open(scratch.path("alive")).unwrap();
    assert_eq!(codes(&command.run().exits(1)), "timeout");
    alive.read_to_end(&mut Vec::new()).expect("a descendant still holds the pipe");
    assert!(is_tidy(&scratch));
}

fn killing_the_checker_leaves_no_descendant_and_no_file(backend: &str) {
    let (scratch, mut command) = stubborn("90s", backend);
    let mut checker = command.stdout(Stdio::null()).spawn().unwrap();
    let mut alive = File::open(scratch.path("alive")).unwrap();
    alive.read_exact(&mut [0]).unwrap();
    checker.kill().unwrap();
    checker.wait().unwrap();
    let killed = Instant::now();
    alive.read_to_end(&mut Vec::new()).unwrap();
    while !is_tidy(&scratch) && killed.elapsed().as_secs() < 60 {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(killed.elapsed().as_secs() < 60, "the scenario outlived the checker");
}

fn with_setup(scratch: &Scratch, script: &str) -> std::path::PathBuf {
    fs::create_dir(scratch.path("tmp")).unwrap();
    let setup = format!("setup = ['sh', '-ec', '''{script}''']");
    let expect = "expect = [{ marker = 'app:tick' }]";
    contract(scratch, &format!("[[scenario]]\nname = 'a'\n{setup}\n{expect}"))
}

fn clean_up_never_crosses_a_mount_or_a_symlink() {
    let scratch = app(TICK, &[]);
    let data = scratch.path("data");
    fs::create_dir_all(data.join("inner")).unwrap();
    let file = scratch.write("data/inner/file", "mine");
    fs::set_permissions(&data, fs::Permissions::from_mode(0o555)).unwrap();
    let script = r#"data=$SDT_CONTRACT_DIR/data; mkdir -p in/folder; touch single litter in/litter
        mount --bind "$data" in/folder; mount --bind "$data/inner/file" single; ln -s "$data" link"#;
    // Without CAP_NET_ADMIN the sandbox has no namespaces, so its mounts are made in this one.
    let mut command = Command::new("unshare");
    command.args(["--mount", "setpriv", "--bounding-set=-net_admin", SDT_CHECK, "run"]);
    command.arg(with_setup(&scratch, script)).env("TMPDIR", scratch.path("tmp"));
    let ran = command.run().exits(0).says("work/in/folder: it is a mount point");
    assert_eq!(ran.says("work/single: it is a mount point").stderr.lines().count(), 2);
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
    assert_eq!(fs::metadata(&data).unwrap().permissions().mode() & 0o777, 0o555);
    let left = Command::new("find").arg(scratch.path("tmp")).args(["-printf", "%f\n"]).run().stdout;
    let mut left: Vec<&str> = left.lines().skip(2).collect();
    left.sort_unstable();
    assert_eq!(left, ["folder", "in", "single", "work"]);
}

fn clean_up_removes_a_locked_tree_of_any_depth() {
    let scratch = app(TICK, &[]);
    let script = "mkdir -p $(printf 'd/%.0s' $(seq 1500)); chmod 0 d/d/d; chmod 500 d/d d";
    // There are fewer descriptors than levels.
    let mut command = Command::new("prlimit");
    command.args(["--nofile=1024", SDT_CHECK, "run"]).arg(with_setup(&scratch, script));
    command.env("TMPDIR", scratch.path("tmp")).run().exits(0);
    assert!(is_tidy(&scratch));
}

fn without_namespaces_it_runs_and_says_so() {
    let scratch = app(TICK, &[]);
    let contract =
        contract(&scratch, "[[scenario]]\nname = 'a'\nexpect = [{ marker = 'app:tick' }]");
    // A user namespace that maps no id may make no further namespace.
    let confined = |flags: &[&str]| {
        let mut command = Command::new("unshare");
        command.args(["--user", SDT_CHECK, "run", "--format=json"]).arg(&contract).args(flags).run()
    };
    let ran = confined(&[])
        .exits(0)
        .says(&format!(r#""backend":"{}""#, sdt_test_support::without_perf()))
        .says(r#""isolated":false"#);
    assert_eq!(codes_where(&ran, |_| true), "no-namespaces");
    confined(&["--strict"]).exits(1);
    assert_eq!(codes(&confined(&["--backend=perf"]).exits(2).says("root")), "cannot-run");
}

fn the_library_gives_no_trace_after_a_timeout() {
    let scratch =
        app("#include <unistd.h>\nint main(void) { DTRACE_PROBE(app, tick); pause(); }", &[]);
    let sandbox = Sandbox::new(scratch.path("app")).timeout(Duration::from_millis(50));
    let error = sandbox.backend(Backend::Ptrace).run().unwrap_err();
    assert!(error.cause().contains("still running after 50ms"), "{error}");
}

fn a_snapshot_numbers_threads_and_pointers() {
    let source = "
        #include <pthread.h>
        static void *work(void *p) { DTRACE_PROBE1(app, at, p); return 0; }
        int main(void) {
            pthread_t thread; int other;
            work(&other); pthread_create(&thread, 0, work, &thread); pthread_join(thread, 0);
            work(&thread); work(0);
        }";
    let scratch = app(source, &["-pthread"]);
    let sandbox = Sandbox::new(scratch.path("app")).event("app:at(p: ptr)");
    let trace = sandbox.backend(Backend::Ptrace).run().unwrap();
    let expected =
        "[1] app:at p=<ptr1>\n[1] app:at p=<ptr2>\n[1] app:at p=0x0\n[2] app:at p=<ptr2>\n";
    assert_eq!(
        trace.snapshot().by_thread().to_string(),
        format!("{expected}exited with status 0\n")
    );
}

fn a_stray_variable_does_not_start_the_sandbox() {
    use std::os::unix::process::CommandExt;
    let scratch = Scratch::default();
    let request = r#"{"isolate":false,"user":null,"job":null}"#;
    // Each case lacks one thing: the name, the request, the arguments.
    for (name, request, flag) in [
        ("mine", request, "--sdt-sandbox"),
        ("sdt-check-a", "", "--sdt-sandbox"),
        ("sdt-check-b", request, "-?"),
    ] {
        fs::create_dir(scratch.path(name)).unwrap();
        scratch.write(&format!("{name}/request"), request);
        let mut command = Command::new(SDT_CHECK);
        command.arg0("sdt-sandbox").arg(flag).env("SDT_HARNESS_SANDBOX", scratch.path(name));
        command.run().exits(2).says("unexpected argument");
        assert_eq!(fs::read_dir(scratch.path(name)).unwrap().count(), 1);
    }
}
