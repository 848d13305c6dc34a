//! The rules of a contract that the mutation suite does not reach, and what must never pass.

use std::fs;

use sdt_harness::{Backend, Checker, Verdict};
use sdt_test_support::{Need, Run, Scratch, Tests, fixture, on_backends, test};

use crate::{app, codes, codes_of, run, sdt_check, shop};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(the_first_version_of_the_format_still_holds),
        on_backends!(each_limit_on_time_is_judged_by_itself),
        test!(lost_events_make_checks_inconclusive).needs(Need::Perf),
        test!(auto_falls_back_where_perf_cannot_raise_a_semaphore)
            .needs(Need::Perf)
            .needs(Need::Program("ld.lld")),
        test!(the_library_picks_scenarios_and_can_forbid_skips).needs(Need::Namespaces),
        on_backends!(a_pair_does_not_span_two_owners_of_one_id)
            .needs(Need::Root)
            .needs(Need::Namespaces),
        on_backends!(a_pair_spans_exec),
        test!(values_compare_exactly),
        test!(coverage_names_what_no_scenario_reached),
        test!(hits_in_another_copy_of_the_program_do_not_count),
        test!(a_dlopened_library_is_checked_when_listed),
    ]
}

/// On a busy machine, the stops in an order of 30 ms could decide a limit on its time.
fn slow_shop() -> Scratch {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/check/shop.c", &["-DORDER_MS=400"], "shop");
    scratch
}

fn the_first_version_of_the_format_still_holds() {
    let scratch = slow_shop();
    let ran =
        run(fixture("compat/v1.toml"), "auto").arg("--binary").arg(scratch.path("shop")).run();
    assert_eq!(codes(&ran.exits(0)), "");
}

fn the_library_picks_scenarios_and_can_forbid_skips() {
    let scratch = slow_shop();
    let checker = Checker::new(fixture("compat/v1.toml")).binary(scratch.path("shop"));
    let report = checker.clone().scenario("by arg*").backend(Backend::Ptrace).strict(true).run();
    let json: serde_json::Value = serde_json::from_str(&report.unwrap().to_json()).unwrap();
    let sections = json["reports"][0]["sections"].as_array().unwrap().iter();
    let names = Vec::from_iter(sections.map(|it| &it["name"]));
    assert_eq!(names, ["static checks", "by arguments", "required coverage"]);
    let finding = &json["reports"][0]["findings"][0];
    assert_eq!([&finding["code"], &finding["verdict"]], ["left-out", "failed"]);
    assert!(
        checker.scenario("by argumnets").run().unwrap_err().to_string().contains("did you mean")
    );
}

fn each_limit_on_time_is_judged_by_itself(backend: &str) {
    let scratch = slow_shop();
    let good = fs::read_to_string(fixture("c/check/shop.toml")).unwrap();
    let contract = scratch.write("c.toml", good + "min = { min = '20ms' }\np99 = { max = '20ms' }");
    let mut command = run(contract, backend);
    let ran = command.arg("--binary").arg(scratch.path("shop")).run();
    assert_eq!(codes(&ran), "wrong-latency");
    assert_eq!(crate::findings(&ran.exits(1)).into_iter().filter(crate::matters).count(), 1);
}

fn lost_events_make_checks_inconclusive() {
    // Stops the namespace's other processes, perf among them, while it fills the buffer.
    // Under jump and ptrace it stops none, because it would then wait for the agent for ever.
    let source = "
        #include <signal.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(void) {
            if (getpid() != 3) return 1;
            int has_agent = system(\"grep -sqx sdt-ptrace /proc/[0-9]*/comm\") == 0;
            for (int pid = 4; pid < 50 && !has_agent; pid++) kill(pid, SIGSTOP);
            for (int n = 0; n < 5000; n++) DTRACE_PROBE1(app, tick, n);
            for (int pid = 4; pid < 50; pid++) kill(pid, SIGCONT);
        }";
    let scratch = app(source, &[]);
    let contract = "version = 1\nbinary = 'app'\nmarkers.'app:tick'.args = ['n: i32']\n\
                    [[scenario]]\nname = 'flood'\n\
                    expect = [{ marker = 'app:tick', args.n.min = 0 }, { marker = 'app:tick', count = 5000 }]";
    let ran = run(scratch.write("c.toml", contract), "perf").args(["-m", "4K"]).run().exits(2);
    assert_eq!(codes(&ran), "incomplete");
    let checks = &ran.json()["reports"][0]["markers"][0]["checks"];
    assert_eq!([&checks["fired"], &checks["values"]], ["inconclusive"; 2]);
    let again = run(scratch.path("c.toml"), "auto").args(["-m", "4K"]).run();
    // The program may exit before perf has emptied the buffer. The record of that is then lost too.
    let why =
        if again.stdout.contains("of forks, exits") { "was incomplete: lost" } else { "lost" };
    again.exits(0).says(&format!("because a first run under perf {why}"));
}

fn auto_falls_back_where_perf_cannot_raise_a_semaphore() {
    let scratch = shop();
    let linked = scratch.compile("gcc", "c/check/shop.c", &["-fuse-ld=lld"], "lld");
    let check =
        |binary| run(fixture("c/check/shop.toml"), "auto").arg("--binary").arg(binary).run();
    check(linked).exits(0).says(&format!(r#""backend":"{}""#, sdt_test_support::without_perf()));
    check(scratch.path("shop")).exits(0).says(r#""backend":"perf""#);
}

fn values_compare_exactly() {
    let source = r#"int main(void) {
        volatile unsigned long big = -1; volatile float x = 0.1f; const char *text = "a\n\xff";
        DTRACE_PROBE4(app, v, big, x, text, text); DTRACE_PROBE1(app, end, 0);
    }"#;
    let cases = [
        ("args = { big = 18446744073709551615, x = 0.1, raw = '610AFF00' }", ""),
        ("args.big = 18446744073709551614", "wrong-value"),
        ("args.x = { min = 0.11 }", "wrong-value"),
        ("args.text = { matches = '^a\\n.$' }", ""),
        ("args.text = { one_of = ['a', \"a\\n\\uFFFD\"] }", "wrong-value"),
        ("where.big = 1", "never-fired"),
        ("count = { min = 2 }", "wrong-count"),
        ("[[scenario.pair]]\nstart = 'app:v'\nend = 'app:end'\ncount = 2", "wrong-count"),
    ];
    let scratch = app(source, &[]);
    let mut contract = "version = 1\nbinary = 'app'\n[markers]\n'app:end' = {}\n\
                        'app:v'.args = ['big: u64', 'x: f32', 'text: str', 'raw: bytes[4]']\n"
        .to_owned();
    for (at, (rule, _)) in cases.iter().enumerate() {
        contract += &format!(
            "[[scenario]]\nname = '{at}'\n[[scenario.expect]]\nmarker = 'app:v'\n{rule}\n"
        );
    }
    let ran = run(scratch.write("c.toml", contract), "ptrace").run().exits(1);
    for (at, (rule, expected)) in cases.into_iter().enumerate() {
        assert_eq!(codes_of(&ran, &at.to_string()), expected, "{rule}");
    }
}

fn coverage_names_what_no_scenario_reached() {
    let source = "int main(int argc, char **argv) {
        if (argc == 1) DTRACE_PROBE(app, a); else DTRACE_PROBE(app, a);
        if (argc == 2) DTRACE_PROBE(app, b);
    }";
    let scratch = app(source, &[]);
    let check = |keys: &str, flags: &[&str]| {
        let contract = format!(
            "version = 1\nbinary = 'app'\n{keys}\nmarkers.'app:b' = {{}}\n\
             scenario = [{{ name = 'bare' }}, {{ name = 'with two', args = ['1', '2'] }}]"
        );
        sdt_check("run", scratch.write("c.toml", contract))
            .arg("--backend=ptrace")
            .args(flags)
            .run()
    };
    let a = "markers.'app:a' = {}";
    check(a, &[]).exits(0).says("1 of 2 markers, 2 of 3 sites").says("markers not reached: app:b");
    check(a, &["-s", "b*"])
        .exits(0)
        .says("sites not reached: app:a at 0x")
        .says("left out 1 scenario");
    check(a, &["-s", "bar"]).exits(2).says("did you mean `bare`?");
    check(&format!("coverage = 'sites'\n{a}"), &[]).exits(1).says("no scenario reached 1 site");
    let strict = "markers.'app:a' = { sites = 1, semaphore = true }";
    check(strict, &["--static-only"]).exits(1).says("[wrong-sites]").says("[wrong-semaphore]");
}

fn hits_in_another_copy_of_the_program_do_not_count() {
    let scratch = app("int main(void) { DTRACE_PROBE(app, a); }", &[]);
    scratch.write_executable("old", fs::read(scratch.path("app")).unwrap());
    let contract = "version = 1\nbinary = 'app'\nmarkers.'app:a' = {}\n\
                    [[scenario]]\nname = 'a'\ncommand = ['./old']\nexpect = [{ marker = 'app:a' }]";
    let ran = run(scratch.write("c.toml", contract), "ptrace").run().exits(1);
    assert_eq!(codes(&ran.says("not a file under test")), "never-fired");
}

fn a_dlopened_library_is_checked_when_listed() {
    let scratch = app(
        "#include <dlfcn.h>\nint main(int n, char **v) { return !dlopen(v[1], RTLD_NOW); }",
        &[],
    );
    let plugin =
        "#include <sys/sdt.h>\n__attribute__((constructor)) void f(void) { DTRACE_PROBE(p, up); }";
    scratch.compile("gcc", scratch.write("p.c", plugin), &["-shared", "-fPIC"], "p.so");
    let verdict = |libraries: &str| {
        let contract = format!(
            "version = 1\nbinary = 'app'\nlibraries = [{libraries}]\nmarkers.'p:up' = {{}}\n[[scenario]]\n\
             name = 'a'\nargs = ['${{SDT_CONTRACT_DIR}}/p.so']\nexpect = [{{ marker = 'p:up', count = 1 }}]"
        );
        let checker = Checker::new(scratch.write("c.toml", contract));
        checker.backend(crate::backend("ptrace")).run().unwrap().verdict()
    };
    assert!(verdict("'p.so'") <= Verdict::Skipped);
    assert_eq!(verdict(""), Verdict::Failed);
}

const BEGIN_TO_END: &str = "version = 1\nbinary = 'app'\nmarkers = { 'app:begin' = {}, 'app:end' = {} }\n\
    [[scenario]]\nname = 'a'\n[[scenario.pair]]\nstart = 'app:begin'\nend = 'app:end'\n";

fn a_pair_does_not_span_two_owners_of_one_id(backend: &str) {
    let source = "
        #include <linux/sched.h>
        #include <sys/syscall.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(void) {
            pid_t first = fork();
            if (!first) { DTRACE_PROBE(app, begin); _exit(0); }
            wait(0);
            struct clone_args same_id = { .exit_signal = SIGCHLD, .set_tid = (long)&first, .set_tid_size = 1 };
            if (!syscall(SYS_clone3, &same_id, sizeof same_id)) { DTRACE_PROBE(app, end); _exit(0); }
            return wait(0) != first;
        }";
    let scratch = app(source, &[]);
    let with_key = |key: &str| {
        codes(&run(scratch.write("c.toml", format!("{BEGIN_TO_END}key = {key}")), backend).run())
    };
    assert_eq!(with_key("'@tid'"), "unpaired-end unpaired-start");
    assert_eq!(with_key("'@pid'"), "unpaired-end unpaired-start");
    assert_eq!(with_key("[]"), "");
}

fn a_pair_spans_exec(backend: &str) {
    let source = r#"
        #include <unistd.h>
        int main(int count, char **words) {
            if (count == 1) { DTRACE_PROBE(app, begin); execl(words[0], words[0], "again", NULL); }
            DTRACE_PROBE(app, end);
        }"#;
    let scratch = app(source, &[]);
    let contract = scratch.write("c.toml", format!("{BEGIN_TO_END}count = 1"));
    assert_eq!(codes(&run(contract, backend).run().exits(0)), "");
}
