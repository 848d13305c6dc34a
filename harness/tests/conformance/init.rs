//! `init`.

use std::fs;
use std::process::Command;

use sdt_test_support::{Need, Run, Scratch, Tests, fixture, on_backends, test};

use crate::{app, codes, run, sdt_check, shop, words};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(init_writes_what_fired_and_never_overwrites),
        test!(init_stops_at_the_first_run_that_fails),
        test!(init_comments_on_what_it_could_not_write_down),
        test!(init_takes_the_projects_libraries_and_not_the_systems),
        test!(init_marks_where_a_build_departs_from_its_provider_file),
        test!(init_marks_a_declared_string_that_is_a_number),
        on_backends!(one_init_adopts_a_server_with_narrow_types_and_two_faults),
        test!(init_leaves_out_a_marker_that_fires_only_on_a_slow_back_end).needs(Need::Jump),
        test!(init_takes_a_system_library_if_no_other_file_has_markers),
        test!(init_escapes_what_looks_like_a_variable),
        test!(init_says_why_a_server_did_not_get_ready),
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

fn init_marks_where_a_build_departs_from_its_provider_file() {
    let source = "int main(int n, char **v) { DTRACE_PROBE1(app, put, n); if (n > 5) DTRACE_PROBE1(app, get, n); }";
    let scratch = app(source, &[]);
    scratch
        .write("p.d", "provider app { probe get(size_t n); probe put(size_t n); probe evict(); };");
    let ran = init(&scratch, "app", &["--provider=p.d", "--", "./app"]).run().exits(0);
    assert!(ran.stderr.contains("there is no marker app:evict"), "{}", ran.stderr);
    insta::assert_snapshot!("departures", ran.stdout);
    let mut check = run(scratch.write("c.toml", ran.stdout), "ptrace");
    assert_eq!(codes(&check.run().exits(0)), "known-failure");
    let without_get = app(&source.replace("DTRACE_PROBE1(app, get, n)", ""), &[]);
    let ran = check.arg("--binary").arg(without_get.path("app")).run().exits(1);
    assert_eq!(codes(&ran), "known-failure missing");
    let retyped = app(&source.replace("put, n", "put, (short)n"), &[]);
    let ran = run(scratch.path("c.toml"), "ptrace").arg("--binary").arg(retyped.path("app")).run();
    let ran = ran.exits(1).says("app:put passes other types than the known (i32)");
    assert_eq!(codes(&ran), "known-failure wrong-type");
}

fn init_marks_a_declared_string_that_is_a_number() {
    let source = "int main(int n, char **v) { DTRACE_PROBE1(app, put, 1000L + n); }";
    let scratch = app(source, &[]);
    scratch.write("p.d", "provider app { probe put(char *key); };");
    let ran = init(&scratch, "app", &["--provider=p.d", "--", "./app"]).run().exits(0);
    assert!(ran.stderr.contains("known fault: `key` of app:put"), "{}", ran.stderr);
    let mut check = run(scratch.write("c.toml", ran.stdout), "auto");
    assert_eq!(codes(&check.run().exits(0)), "known-failure");
    let mended = app(&source.replace("1000L + n", "v[0]"), &[]);
    let ran = check.arg("--binary").arg(mended.path("app")).run().exits(1);
    assert_eq!(codes(&ran), "unexpected-pass");
}

fn one_init_adopts_a_server_with_narrow_types_and_two_faults(backend: &str) {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/check/cache.c", &["-O2"], "cache");
    fs::copy(fixture("c/check/cache.d"), scratch.path("cache.d")).unwrap();
    let sdt_check = |subcommand: &str, file: &str| {
        let mut command = sdt_check(subcommand, file);
        command.args(["--backend", backend]).current_dir(scratch.dir());
        command
    };
    let flags =
        ["--provider=cache.d", "--ready=path=socket", "--client=./cache 'sa b' 'ga b' gz 'da b'"];
    sdt_check("init", "cache").args(flags).args(["-oc.toml", "--", "./cache"]).run().exits(0);
    insta::allow_duplicates! {
        insta::assert_snapshot!("server", fs::read_to_string(scratch.path("c.toml")).unwrap());
    }
    let report = sdt_check("run", "c.toml").run().exits(0);
    let report = report.says("there is no marker cache:conn__dispatch");
    let report = report.says("markers not reached: cache:slabs__allocate__failed\n").stdout;
    assert!(report.lines().count() < 30 || report.contains("no-namespaces"), "{report}");

    let source = fs::read_to_string(fixture("c/check/cache.c")).unwrap();
    let sites: Vec<&str> = source.lines().filter(|line| line.contains("DTRACE_PROBE")).collect();
    assert_eq!(sites.len(), 14);
    for site in sites {
        let text = scratch.write("cache.c", source.replace(site, ";"));
        scratch.compile("gcc", text, &[], "cache");
        let name = site.split(", ").nth(1).unwrap();
        let missing = format!("error[missing]: there is no marker cache:{name} in");
        sdt_check("run", "c.toml").run().exits(1).says(&missing);
    }
}

fn init_leaves_out_a_marker_that_fires_only_on_a_slow_back_end() {
    // A trap makes the thread give up its processor, and a jump does not.
    let source = "#include <sys/resource.h>\nvolatile long sum;\nint main(void) { struct rusage usage; \
        for (int n = 0; n < 2000; n++) { DTRACE_PROBE(app, step); sum += n; } \
        getrusage(RUSAGE_SELF, &usage); if (usage.ru_nvcsw > 1000) DTRACE_PROBE(app, slow); }";
    let scratch = app(source, &["-O1"]);
    let mut init = sdt_check("init", "app");
    let written = init.args(["--", "./app"]).current_dir(scratch.dir()).run().exits(0).stdout;
    assert!(written.contains("[markers.\"app:slow\"]\n# It fired in only some"), "{written}");
    for backend in ["ptrace", "jump"] {
        run(scratch.write("c.toml", &written), backend).run().exits(0);
    }
}

fn init_takes_a_system_library_if_no_other_file_has_markers() {
    let scratch = Scratch::default();
    let source = scratch.write("app.cc", "int main() { try { throw 1; } catch (int) {} }");
    scratch.compile("g++", source, &[], "app");
    let written = init(&scratch, "app", &["--", "./app"]).run().exits(0);
    let written = written.says("marker = \"libstdcxx:throw\"").stdout;
    run(scratch.write("c.toml", written), "ptrace").run().exits(0);
}

fn init_escapes_what_looks_like_a_variable() {
    let scratch = words::build();
    fs::create_dir(scratch.path("${x}")).unwrap();
    fs::rename(scratch.path("words"), scratch.path("${x}/words")).unwrap();
    let args = ["--env=A=${y}", "--", "${x}/words", "k${z}"];
    let written = init(&scratch, "${x}/words", &args).run().exits(0).stdout;
    let rule = "args.arg1.matches = '^.\\{z}$'";
    run(scratch.write("c.toml", written + rule), "ptrace").run().exits(0);
}

fn init_says_why_a_server_did_not_get_ready() {
    let scratch = words::build();
    let server =
        |ready: &str| init(&scratch, "words", &[ready, "--", "./words", "R", "X3"]).run().exits(2);
    server("--ready=port=80").says("status 3 before it was ready | server stdout: up");
    server("--ready=socket=s").says("write path=FILE");
}
