//! `server`, and what a failing scenario shows.

use std::fs;

use sdt_test_support::{Need, Run, Tests, on_backends, test};

use crate::{app, codes, codes_of, findings, run_text, sdt_check, store};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(each_sign_of_readiness_starts_the_judging).needs(Need::Namespaces),
        on_backends!(a_server_that_never_gets_ready_shows_its_output_and_is_gone),
        test!(a_failing_scenario_shows_its_output_and_can_be_kept),
        on_backends!(an_address_sanitizer_build_holds),
    ]
}

/// It gives every sign at once, and takes one connection. With an argument, it is the client.
const SERVER: &str = r#"
    #include <netinet/in.h>
    #include <stdio.h>
    #include <unistd.h>
    int main(int argc, char **argv) {
        struct sockaddr_in address = {AF_INET, htons(4000), {htonl(INADDR_LOOPBACK)}};
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        char byte;
        if (argc > 1) {
            DTRACE_PROBE(app, dial);
            return connect(fd, (void *)&address, sizeof address) || read(fd, &byte, 1);
        }
        DTRACE_PROBE(app, boot);
        bind(fd, (void *)&address, sizeof address);
        listen(fd, 1);
        DTRACE_PROBE(app, up);
        fclose(fopen("up", "w"));
        dprintf(1, "on port 4000 (tcp)\n");
        dprintf(2, "up\n");
        for (;;) {
            int client = accept(fd, NULL, NULL);
            DTRACE_PROBE(app, accept);
            close(client);
        }
    }"#;

const HEAD: &str = "version = 1\nbinary = 'app'\n\
                    markers = { 'app:boot' = {}, 'app:up' = {}, 'app:accept' = {}, 'app:dial' = {} }\n";

fn each_sign_of_readiness_starts_the_judging(backend: &str) {
    let scratch = app(SERVER, &[]);
    let signs = [
        "path = 'up'",
        "port = 4000",
        "stdout = '4000 (tcp)'",
        "stderr.matches = '^up\\n'",
        "marker = 'app:up'",
    ];
    let scenarios = signs.map(|sign| {
        format!(
            "[[scenario]]\nname = {sign:?}\nserver.ready.{sign}\nargs = ['client']\nstdout = ''\n\
             expect = [{{ marker = 'app:boot', count = 0 }}, {{ marker = 'app:accept', count = 1 }}, \
             {{ marker = 'app:dial', count = 1 }}]\n\
             pair = [{{ start = 'app:boot', end = 'app:accept', count = 0 }}]\n"
        )
    });
    let ran = run_text(&scratch, &format!("{HEAD}{}", scenarios.concat()), backend).run();
    assert_eq!(codes(&ran), "", "{:#?}", findings(&ran));
    ran.exits(0);
}

fn a_server_that_never_gets_ready_shows_its_output_and_is_gone(backend: &str) {
    let scratch = store(&[]);
    let contract = r#"
        version = 1
        binary = 'store'
        provider = 'store.d'
        markers.'store:handshake'.when = 'tls'
        [[scenario]]
        name = 'hangs'
        env.STORE_FAULT = 'never-ready'
        server.command = ['sh', '-c', 'echo no licence >&2; setsid "$SDT_BINARY" & wait']
        server.ready.path = 'socket'
        server.timeout = '2s'
        expect = [{ marker = 'store:get__start', count = 0 }]
        [[scenario]]
        name = 'dies'
        server = { command = ['sh', '-c', 'echo bad option; exit 4'], ready.path = 'socket' }
        [[scenario]]
        name = 'is not there'
        server = { command = ['./none'], ready.path = 'socket' }
    "#;
    let ran = run_text(&scratch, contract, backend).run().exits(2);
    let codes = ["hangs", "dies", "is not there"].map(|name| codes_of(&ran, name));
    assert_eq!(codes, ["not-ready", "not-ready", "cannot-run"]);
    let ran = ran.says("not ready after 2s").says("server stderr: no licence");
    ran.says("status 4 before it was ready").says("server stdout: bad option");
    let binary = fs::canonicalize(scratch.path("store")).unwrap();
    let programs = fs::read_dir("/proc").unwrap().flatten();
    let mut programs =
        programs.filter_map(|process| fs::read_link(process.path().join("exe")).ok());
    assert!(!programs.any(|program| program == binary));
}

fn a_failing_scenario_shows_its_output_and_can_be_kept() {
    let scratch = app("int main(void) { DTRACE_PROBE(app, go); }", &[]);
    let check = |count: u32, flags: &[&str]| {
        let contract = format!(
            "version = 1\nbinary = 'app'\nmarkers.'app:go' = {{}}\n[[scenario]]\nname = 'a'\n\
             command = ['sh', '-c', 'seq 20; echo oops >&2; echo data > left; \"$SDT_BINARY\"']\n\
             expect = [{{ marker = 'app:go', count = {count} }}]"
        );
        let mut command = sdt_check("run", scratch.write("c.toml", contract));
        command.arg("--backend=ptrace").args(flags).env("TMPDIR", scratch.dir()).run()
    };
    assert!(!check(1, &[]).exits(0).stdout.contains("stdout:"));
    check(1, &["--show-output"]).exits(0).says("stdout: 1\n").says("stderr: oops");
    let failed = check(2, &[]).exits(1).says("stdout: 20\n").says("stderr: oops");
    assert!(!failed.says("stdout: 1\n").says("8 more lines").stdout.contains("stdout: 5\n"));
    assert_eq!(fs::read_dir(scratch.dir()).unwrap().count(), 3);
    let kept = check(2, &["--keep", "--format=json"]).exits(1).json();
    let run = &kept["reports"][0]["sections"][1]["run"];
    assert_eq!(run["output"]["stderr"][0], "oops");
    let left = std::path::Path::new(run["directory"].as_str().unwrap()).join("left");
    assert_eq!(fs::read_to_string(left).unwrap(), "data\n");
}

fn an_address_sanitizer_build_holds(backend: &str) {
    let scratch = app("int main(void) { DTRACE_PROBE(app, go); }", &["-fsanitize=address"]);
    let contract = "version = 1\nbinary = 'app'\nmarkers.'app:go' = {}\n\
                    [[scenario]]\nname = 'plain'\nexpect = [{ marker = 'app:go', count = 1 }]\n\
                    [[scenario]]\nname = 'quiet'\ncommand = ['sh', '-c', '\"$SDT_BINARY\" 2>/dev/null']";
    let ran = run_text(&scratch, contract, backend).run().exits(0);
    if backend == "ptrace" {
        ran.says("detect_leaks=0");
    }
}
