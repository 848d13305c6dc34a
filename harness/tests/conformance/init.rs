//! `init`.

use std::fs;
use std::process::Command;

use sdt_test_support::{Run, Scratch, Tests, test};

use crate::{app, codes, run, sdt_check, shop};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(init_writes_what_fired_and_never_overwrites),
        test!(init_stops_at_the_first_run_that_fails),
        test!(init_comments_on_what_it_could_not_write_down),
        test!(init_takes_the_projects_libraries_and_not_the_systems),
        test!(init_does_not_accept_a_build_that_departs_from_its_provider_file),
    ]
}

fn init(scratch: &Scratch, binary: &str, args: &[&str]) -> Command {
    let mut command = sdt_check("init", binary);
    command.arg("--backend=ptrace").args(args).current_dir(scratch.dir());
    command
}

fn init_writes_what_fired_and_never_overwrites() {
    let scratch = shop();
    fs::create_dir(scratch.path("sub")).unwrap();
    let mut init = init(&scratch, "shop", &["-o", "sub/c.toml", "--", "./shop", "./shop"]);
    init.run().exits(0).says("run 2 of 3");
    let written = fs::read_to_string(scratch.path("sub/c.toml")).unwrap();
    insta::assert_snapshot!("init", written);
    let mut check = run(scratch.path("sub/c.toml"), "ptrace");
    check.run().exits(0);
    assert_eq!(codes(&check.env("SHOP_FAULT", "end-skipped").run().exits(1)), "unpaired-start");
    init.run().exits(2).says("never overwrites");
    check.arg("-o").arg(scratch.path("sub/c.toml")).run().exits(2).says("would replace");
    assert_eq!(fs::read_to_string(scratch.path("sub/c.toml")).unwrap(), written);
    sdt_check("init", "sh").run().exits(2).says("has no markers");
}

fn init_stops_at_the_first_run_that_fails() {
    let scratch = app("int main(void) { DTRACE_PROBE(app, go); return 3; }", &[]);
    let log = scratch.path("runs");
    let script = format!("echo >> {}; cat greeting; echo $WHO >&2; \"$SDT_BINARY\"", log.display());
    let args = ["--setup", "echo hello > greeting", "--env", "WHO=me", "--", "sh", "-c", &script];
    init(&scratch, "app", &args).run().exits(2).says("status 3: stdout: hello | stderr: me");
    assert_eq!(fs::read_to_string(&log).unwrap(), "\n");
    let written =
        init(&scratch, "app", &[&["--exit=3", "--exact-counts"], &args[..]].concat()).run();
    let written = written.exits(0).says("exit = 3").says("count = 1").stdout;
    run(scratch.write("c.toml", written), "ptrace").run().exits(0);
    let slow = ["--timeout=200ms", "--", "sleep", "60"];
    init(&scratch, "app", &slow).run().exits(2).says("ran out of time");
}

fn init_comments_on_what_it_could_not_write_down() {
    let source = r#"
        #define SEMAPHORE(name) volatile unsigned short app_##name##_semaphore __attribute__((section(".probes")))
        SEMAPHORE(job_start); SEMAPHORE(job_done); SEMAPHORE(step); SEMAPHORE(never); SEMAPHORE(word);
        int main(int argc, char **argv) {
            for (int n = 0; n < 3; n++) DTRACE_PROBE(app, job_start);
            DTRACE_PROBE(app, job_done);
            if (app_word_semaphore) DTRACE_PROBE(app, step);
            if (argc > 1) DTRACE_PROBE(app, never);
            DTRACE_PROBE4(app, word, (const char *)"tea\xff", 3, argv, 5L);
        }"#;
    let scratch = app(source, &["-D_SDT_HAS_SEMAPHORES"]);
    let ran = init(&scratch, "app", &["--", "./app"]).run().exits(0);
    insta::assert_snapshot!("comments", ran.stdout);
    run(scratch.write("c.toml", ran.stdout), "ptrace").run().exits(0);
}

fn init_takes_the_projects_libraries_and_not_the_systems() {
    let scratch = Scratch::default();
    for name in ["linked", "plug"] {
        let text =
            format!("#include <sys/sdt.h>\nvoid {name}(void) {{ DTRACE_PROBE({name}, go); }}");
        let source = scratch.write(&format!("{name}.c"), text);
        scratch.compile("gcc", source, &["-shared", "-fPIC"], &format!("lib{name}.so"));
    }
    let source = "#include <dlfcn.h>\nvoid linked(void);\nint main(void) { linked(); \
        ((void (*)(void))dlsym(dlopen(\"libplug.so\", RTLD_NOW), \"plug\"))(); }";
    let flags = [
        "-L.",
        "-llinked",
        "-Wl,-rpath,$ORIGIN",
        "-Wl,--no-as-needed",
        "-l:libstdc++.so.6",
        "-ldl",
    ];
    scratch.compile("gcc", scratch.write("app.c", source), &flags, "app");
    let written = init(&scratch, "app", &["--", "./app"]).run().exits(0).stdout;
    for line in
        [r#"libraries = ["libplug.so"]"#, r#"marker = "linked:go""#, r#"marker = "plug:go""#]
    {
        assert!(written.contains(line), "{written}");
    }
    assert!(!written.contains("libstdcxx"), "{written}");
    run(scratch.write("c.toml", written), "ptrace").run().exits(0);
}

fn init_does_not_accept_a_build_that_departs_from_its_provider_file() {
    let scratch = app(
        "int main(int n, char **v) { DTRACE_PROBE1(app, put, n); DTRACE_PROBE1(app, get, n); }",
        &[],
    );
    scratch.write("p.d", "provider app { probe get(int n); probe put(size_t n); probe evict(); };");
    let ran = init(&scratch, "app", &["--provider=p.d", "--", "./app"]).run().exits(0);
    assert!(ran.stderr.contains("there is no marker app:evict"), "{}", ran.stderr);
    assert!(
        ran.stdout.contains("# It is not as declared: `n` of app:put is i32"),
        "{}",
        ran.stdout
    );
    assert_eq!(
        codes(&run(scratch.write("c.toml", ran.stdout), "ptrace").run().exits(1)),
        "missing wrong-type"
    );
}
