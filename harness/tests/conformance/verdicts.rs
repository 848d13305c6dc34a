//! "Holds" means checked: each key and flag is applied, or the report says why not.

use sdt_test_support::{Need, Run, Scratch, Tests, fixture, on_backends, test};

use crate::words::{self, HEAD, MARKERS, check, contract};
use crate::{app, codes, findings, run_text, sdt_check};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(a_hit_right_beside_readiness_is_on_its_true_side),
        on_backends!(a_limit_on_time_is_judged_where_hits_stop_the_program),
        test!(a_limit_that_the_stops_could_decide_is_inconclusive),
        on_backends!(a_limit_that_the_cost_of_hits_could_decide_is_inconclusive),
        test!(jump_judges_a_span_with_a_fork_because_perf_cannot)
            .needs(Need::Perf)
            .needs(Need::Jump),
        test!(a_limit_on_a_span_that_ends_at_a_trap_is_inconclusive)
            .needs(Need::Jump)
            .needs(Need::X86_64),
        // In a user namespace, the program may not change how its tracer is scheduled.
        test!(the_tracer_s_wait_for_a_cpu_does_not_fail_a_limit)
            .needs(Need::Root)
            .needs(Need::Jump)
            .needs(Need::X86_64)
            .needs(Need::File("/proc/self/schedstat")),
        test!(a_variable_with_no_value_or_no_use_is_an_error),
        test!(any_word_for_yes_is_strict_and_others_are_refused),
        test!(a_key_that_would_do_nothing_is_refused),
        test!(a_flag_that_did_nothing_gets_one_note),
        on_backends!(a_flavour_leaves_the_other_alternatives_to_be_judged),
        test!(coverage_that_is_not_judged_is_a_skip),
        on_backends!(a_rule_that_broke_before_a_skip_stays_broken),
        on_backends!(xfail_by_code_covers_only_that_finding),
        on_backends!(a_rule_for_a_marker_that_is_known_to_be_gone_is_a_known_failure),
        on_backends!(not_holds_for_every_other_value),
        on_backends!(alone_blames_the_marker_that_depends_on_another),
        on_backends!(a_cut_string_is_put_down_to_the_limit),
        on_backends!(dashes_and_underscores_are_one_name),
        on_backends!(a_crash_holds_only_where_it_is_expected),
    ]
}

fn a_hit_right_beside_readiness_is_on_its_true_side(backend: &str) {
    let scratch = words::build();
    for (step, sign) in [("R", "stdout = 'up'"), ("F", "path = 'up'")] {
        let server = words::args(&format!("s1 {step} d1 W"));
        for (rule, expected) in [
            ("marker = 't:done', count = 0", "wrong-count"),
            ("marker = 't:done', count = 1", ""),
            ("marker = 't:start', count = 0", ""),
            ("marker = 't:start'", "never-fired"),
        ] {
            let keys = format!("server = {{ {server}, ready.{sign} }}\nexpect = [{{ {rule} }}]");
            let ran = check(&scratch, "", &keys, backend).run();
            assert_eq!(codes(&ran), expected, "{keys}");
            ran.exits((!expected.is_empty()).into());
        }
    }
}

fn limit(bounds: &str) -> String {
    format!("pair = [{{ start = 't:start', end = 't:done', max = {{ {bounds} }} }}]")
}

fn a_limit_on_time_is_judged_where_hits_stop_the_program(backend: &str) {
    let scratch = words::build();
    let judge = |bounds: &str| check(&scratch, "s1 z500 d1", &limit(bounds), backend).run();
    assert_eq!(codes(&judge("max = '1ms'").exits(1)), "wrong-latency");
    assert_eq!(codes(&judge("min = '1h'").exits(1)), "wrong-latency");
    assert_eq!(codes(&judge("min = '50ms', max = '1h'").exits(0)), "");
}

fn a_limit_that_the_stops_could_decide_is_inconclusive() {
    let scratch = words::build();
    // So many stops could account for seconds.
    let steps = format!("s1 z20 {} d1", "p1 ".repeat(5000));
    for bounds in ["max = '10ms'", "min = '10ms'"] {
        let ran = check(&scratch, &steps, &limit(bounds), "ptrace").run().exits(2);
        assert_eq!(codes(&ran), "not-timed");
    }
}

fn a_limit_that_the_cost_of_hits_could_decide_is_inconclusive(backend: &str) {
    let scratch = Scratch::default();
    for (hits, text) in [(1000, "ptr"), (50, "str"), (200, "str[len]")] {
        scratch.compile("gcc", "c/cost/inner_hits.c", &["-O2", &format!("-DHITS={hits}")], "words");
        let inner = format!("'t:inner'.args = ['text: {text}', 'len']");
        let markers = format!("[markers]\n't:begin' = {{}}\n't:end' = {{}}\n{inner}\n");
        for side in ["min", "max"] {
            // Untraced, a span takes under 1 µs. Its hits take over 2 µs on any back end.
            let limit = format!("{{ start = 't:begin', end = 't:end', min.{side} = '1us' }}");
            let contract = format!("{HEAD}{markers}[[scenario]]\nname = 'a'\npair = [{limit}]\n");
            let ran = run_text(&scratch, &contract, backend).run().exits(2);
            ran.says("the cost of tracing could decide it");
        }
    }
}

fn jump_judges_a_span_with_a_fork_because_perf_cannot() {
    let scratch = words::build();
    let judge =
        |bounds: &str, backend| check(&scratch, "s1 C9 z500 d1", &limit(bounds), backend).run();
    for bounds in ["max = '1ms'", "min = '1ms'"] {
        assert_eq!(codes(&judge(bounds, "perf").exits(2)), "not-timed");
    }
    judge("max = '1h'", "perf").exits(0);
    let again = "ran it again under jump, because perf could not judge a time";
    assert_eq!(codes(&judge("max = '1ms'", "auto").exits(1).says(again)), "wrong-latency");
    judge("min = '1ms'", "auto").exits(0).says(again);
}

/// Checks a limit of 1 µs on the spans of `trapped_end.c`, which do no work.
fn codes_of_empty_spans(statistic: &str, flags: &[&str], backend: &str) -> String {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/cost/trapped_end.c", flags, "words");
    let inner = if flags.contains(&"-DTRAP_INSIDE") { "'t:inner' = {}\n" } else { "" };
    let markers = format!("[markers]\n't:begin' = {{}}\n't:end' = {{}}\n{inner}");
    let limit = format!("pair = [{{ start = 't:begin', end = 't:end', {statistic}.max = '1us' }}]");
    let text = format!("{HEAD}{markers}[[scenario]]\nname = 'a'\n{limit}\n");
    codes(&run_text(&scratch, &text, backend).run().exits(2))
}

fn a_limit_on_a_span_that_ends_at_a_trap_is_inconclusive() {
    assert_eq!(codes_of_empty_spans("p50", &["-O2"], "jump"), "not-timed");
}

fn the_tracer_s_wait_for_a_cpu_does_not_fail_a_limit() {
    let starver = fixture("c/cost/starve_tracer.c");
    for trap in ["-UTRAP_INSIDE", "-DTRAP_INSIDE"] {
        let flags = ["-O2", "-DSPANS=9", trap, "-pthread", starver.to_str().unwrap()];
        for backend in ["jump", "ptrace"] {
            let codes = codes_of_empty_spans("max", &flags, backend);
            assert_eq!(codes, "not-timed", "{backend} {trap}");
        }
    }
}

fn a_variable_with_no_value_or_no_use_is_an_error() {
    let scratch = words::build();
    let rule = "expect = [{ marker = 't:key', where.text = '${KEY}', count = 0 }]";
    let with = |flags: &[&str]| check(&scratch, "kabc", rule, "ptrace").args(flags).run();
    with(&["-DKEY=abc"]).exits(1);
    with(&["-DKEY=other"]).exits(0);
    with(&[]).exits(2).says("c.toml:12:").says("${KEY} has no value");
    with(&["-Dkey=abc"]).exits(2).says("-D key would do nothing").says("the choices are: KEY");
    with(&["--static-only"]).exits(0);
    sdt_check("docs", scratch.path("c.toml")).run().exits(0);
    for (steps, keys) in [("k${KEY}", ""), ("", "env.A = '${KEY}'"), ("", "verify = ['${KEY}']")] {
        check(&scratch, steps, keys, "ptrace").run().exits(2).says("${KEY} has no value");
    }
    check(&scratch, "${KEY:-a}", "", "ptrace").run().exits(2).says("with no default");
    let of_another_flavour = rule.replace("count", "when = 'tls', count");
    check(&scratch, "kabc", &of_another_flavour, "ptrace").run().exits(0);
    let escaped = "expect = [{ marker = 't:key', args.text.matches = '^.\\{KEY}$' }, \
                   { marker = 't:key', args.text = '$${KEY}' }]";
    check(&scratch, "k$${KEY}", escaped, "ptrace").run().exits(0);
}

fn any_word_for_yes_is_strict_and_others_are_refused() {
    let scratch = words::build();
    let with = |value: &str| {
        check(&scratch, "X77", "skip_exit = 77", "ptrace").env("SDT_STRICT", value).run()
    };
    for (value, status) in [("1", 1), ("true", 1), ("YES", 1), ("0", 0), ("false", 0), ("", 0)] {
        with(value).exits(status);
    }
    with("maybe").exits(2).says("SDT_STRICT is `maybe`");
}

fn a_key_that_would_do_nothing_is_refused() {
    let scratch = words::build();
    let server = "server = { args = ['R', 'W'], ready.stdout = 'up' }";
    let pair = "start = 't:start', end = 't:done'";
    for (keys, idle) in [
        ("alone = true\nsnapshot = 'a.snap'".to_owned(), "alone"),
        ("alone = true\nverify = ['true']".to_owned(), "alone"),
        ("alone = true\nexpect = [{ marker = 't:dep', alone = false }]".to_owned(), "alone"),
        ("trace = []\nsnapshot = 'a.snap'".to_owned(), "snapshot"),
        ("expect = [{ marker = 't:dep', count = 0, args.n = 1 }]".to_owned(), "args"),
        ("expect = [{ marker = 't:dep', count.min = 0 }]".to_owned(), "count"),
        (format!("pair = [{{ {pair}, count = 0, p99.max = '1s' }}]"), "p99"),
        (format!("{server}\nstdout = ''"), "stdout"),
        (format!("{server}\nsame_untraced = true"), "same_untraced"),
    ] {
        let text = format!("{HEAD}{MARKERS}[[scenario]]\nname = 'a'\n{keys}");
        let ran = run_text(&scratch, &text, "ptrace").run().exits(2);
        ran.says(&format!("`{idle}` would do nothing"));
    }
    check(&scratch, "", "when = ['a', '!a']", "ptrace").run().exits(2).says("no build is both");
    let no_marker = format!("{HEAD}markers.'t:start'.when = 'tls'");
    run_text(&scratch, &no_marker, "ptrace").run().exits(2).says("would check nothing");
    run_text(&scratch, &no_marker, "ptrace").arg("--flavor=tls").run().exits(0);
}

fn a_flag_that_did_nothing_gets_one_note() {
    let scratch = words::build();
    let second = "backend = 'perf'\n[[scenario]]\nname = 'b'\nbackend = 'perf'";
    let mut command = sdt_check("run", scratch.write("c.toml", contract("", second)));
    let ran = command.args(["--backend=ptrace", "--accept", "-m16M"]).run().exits(0);
    let ran = ran.says("--accept did nothing").says("-m did nothing");
    assert_eq!(ran.stdout.matches("--backend overrides").count(), 1);
    ran.says("note: in 2 scenarios: --backend overrides");
}

fn a_flavour_leaves_the_other_alternatives_to_be_judged(backend: &str) {
    let scratch = words::build();
    let judge = |steps: &str, flags: &[&str]| {
        let text = format!(
            "{HEAD}{MARKERS}'t:tls__start'.when = 'tls'\n[[scenario]]\nname = 'a'\n{}\n\
             pair = [{{ start = ['t:start', 't:tls__start'], end = 't:done' }}]",
            words::args(steps)
        );
        run_text(&scratch, &text, backend).args(flags).run()
    };
    assert_eq!(codes(&judge("d1", &[]).exits(1)), "unpaired-end");
    judge("s1 d1", &[]).exits(0);
    judge("t1 d1", &["--flavor=tls"]).exits(0);
}

fn coverage_that_is_not_judged_is_a_skip() {
    let scratch = words::build();
    let text = format!("coverage = 'markers'\n{}[[scenario]]\nname = 'b'", contract("s1", ""));
    for flag in ["--static-only", "--scenario=a"] {
        assert_eq!(
            codes(&run_text(&scratch, &text, "ptrace").arg(flag).run().exits(0)),
            "left-out"
        );
        run_text(&scratch, &text, "ptrace").args([flag, "--strict"]).run().exits(1);
    }
}

fn a_rule_that_broke_before_a_skip_stays_broken(backend: &str) {
    let scratch = words::build();
    let pair = "pair = [{ start = 't:start', end = 't:done' }]";
    let order = "order = [{ markers = ['t:start', 't:done'] }]";
    for (steps, rule, expected) in [
        ("s1", "expect = [{ marker = 't:start', count = 0 }]", "skip-exit wrong-count"),
        ("s1", "expect = [{ marker = 't:start', args.n = 2 }]", "skip-exit wrong-value"),
        (
            "s1",
            "until = 't:done'\nexpect = [{ marker = 't:start', count = 0 }]",
            "skip-exit wrong-count",
        ),
        ("d1", pair, "skip-exit unpaired-end"),
        ("s1 z500 d1", &limit("max = '1ms'"), "skip-exit wrong-latency"),
        ("s1 d1", &limit("min = '1h'"), "skip-exit"),
        ("", "server = { args = ['R', 'W', 'X3'], ready.stdout = 'up' }", "skip-exit wrong-exit"),
        ("d1 s1", order, "skip-exit wrong-order"),
        ("s1", "expect = [{ marker = 't:start', count = 2 }]", "skip-exit"),
        ("s1", "expect = [{ marker = 't:start', count = 0, xfail = 'r' }]", "skip-exit"),
        ("s1", pair, "skip-exit"),
        ("s1", order, "skip-exit"),
    ] {
        let keys = format!("skip_exit = 77\n{rule}");
        let ran = check(&scratch, &format!("{steps} X77"), &keys, backend).run();
        assert_eq!(codes(&ran), expected, "{rule}");
        ran.exits((expected != "skip-exit").into());
    }
}

fn xfail_by_code_covers_only_that_finding(backend: &str) {
    let source = "int main(int argc, char **argv) {\n#ifndef GONE\nDTRACE_PROBE1(app, put, (long)argc);\n\
                  #endif\nDTRACE_PROBE(app, other); }";
    let text = "version = 1\nbinary = 'app'\n[markers.'app:put']\nargs = ['n: i32']\n\
                xfail = { code = 'wrong-type', reason = 'a long' }\n\
                [[scenario]]\nname = 'a'\nexpect = [{ marker = 'app:put', args.n = 1 }]";
    assert_eq!(codes(&run_text(&app(source, &[]), text, backend).run().exits(0)), "known-failure");
    assert_eq!(
        codes(&run_text(&app(source, &["-DGONE"]), text, backend).run().exits(1)),
        "missing"
    );

    let scratch = words::build();
    let known = "xfail = { code = 'wrong-value', reason = 'r' }";
    let rule = "marker = 't:start', args.n = 1";
    for keys in
        [format!("expect = [{{ {rule}, {known} }}]"), format!("{known}\nexpect = [{{ {rule} }}]")]
    {
        let judge = |steps: &str| check(&scratch, steps, &keys, backend).run();
        assert_eq!(codes(&judge("s2").exits(0)), "known-failure");
        assert_eq!(codes(&judge("s1").exits(1)), "unexpected-pass");
        assert_eq!(codes(&judge("").exits(1)), "never-fired");
    }
    let of_marker = "xfail = { code = 'wrong-type', reason = 'r' }";
    check(&scratch, "", of_marker, backend).run().exits(2).says("`code` cannot be `wrong-type`");
}

fn a_rule_for_a_marker_that_is_known_to_be_gone_is_a_known_failure(backend: &str) {
    let scratch = words::build();
    let judge = |keys: &str| {
        let text = format!(
            "{HEAD}{MARKERS}'t:gone' = {{ args = ['n'], xfail = 'dropped' }}\n\
             [[scenario]]\nname = 'a'\nargs = ['s1', 'd2']\n{keys}"
        );
        run_text(&scratch, &text, backend).run()
    };
    for keys in [
        "expect = [{ marker = 't:gone', args.n = 1 }]",
        "expect = [{ marker = 't:gone', xfail = 'r' }]",
        "expect = [{ marker = 't:gone', xfail = { code = 'missing', reason = 'r' } }]",
        "xfail = 'r'\nexpect = [{ marker = 't:gone' }]",
        "pair = [{ start = 't:start', end = 't:gone' }]",
    ] {
        assert_eq!(codes(&judge(keys).exits(0)), "known-failure", "{keys}");
    }
    let of_the_others = "pair = [{ start = ['t:start', 't:gone'], end = 't:done', same = 'n' }]";
    assert_eq!(codes(&judge(of_the_others).exits(1)), "known-failure not-same");
}

fn not_holds_for_every_other_value(backend: &str) {
    let scratch = words::build();
    for (steps, rule, status) in [
        ("ka kb", "marker = 't:key', args.text.not = ''", 0),
        ("ka k", "marker = 't:key', args.text.not = ''", 1),
        ("ka kb", "marker = 't:key', where.text.not.matches = '^a', count = 1", 0),
        ("s0 s3", "marker = 't:start', args.n.not.one_of = [1, 2]", 0),
        ("s0 s2", "marker = 't:start', args.n.not = { min = 1, max = 2 }", 1),
        ("s1", "marker = 't:start', args.n.not = 5000000000", 2),
        ("ka", "marker = 't:key', args.text.not.null = true", 2),
    ] {
        check(&scratch, steps, &format!("expect = [{{ {rule} }}]"), backend).run().exits(status);
    }
    let scratch = app("int main(void) { DTRACE_PROBE1(app, get, (char *)0); }", &[]);
    let text = "version = 1\nbinary = 'app'\nmarkers.'app:get'.args = ['key: str']\n\
                [[scenario]]\nname = 'a'\nexpect = [{ marker = 'app:get', args.key.not = '' }]";
    assert_eq!(codes(&run_text(&scratch, text, backend).run().exits(1)), "wrong-value");
}

fn alone_blames_the_marker_that_depends_on_another(backend: &str) {
    let keys = "alone = true\nfrom = 't:dep'\nexpect = [{ marker = 't:done' }]";
    let ran = check(&words::build(), "D1 d1", keys, backend).run().exits(1);
    assert_eq!(codes(&ran), "not-alone");
    ran.says("with only t:done, t:dep armed, the window never opens: no hit of t:dep");
}

fn a_cut_string_is_put_down_to_the_limit(backend: &str) {
    let keys = "expect = [{ marker = 't:key', args.text.matches = '^xxx' }]";
    let steps = format!("k{}", "x".repeat(5000));
    let ran = check(&words::build(), &steps, keys, backend).run().exits(1);
    let finding = findings(&ran).into_iter().find(|it| it["code"] == "unreadable").unwrap();
    let help = finding["help"].as_str().unwrap();
    assert!(help.contains("limit of 4,096"), "{help}");
    assert_eq!(help.contains("ptrace"), backend == "perf", "{help}");
}

fn dashes_and_underscores_are_one_name(backend: &str) {
    let source = "int main(void) { DTRACE_PROBE(app, a__b); DTRACE_PROBE(app, a-b); DTRACE_PROBE(app, c-d); }";
    let scratch = app(source, &[]);
    for [one, other] in [["a__b", "c__d"], ["a-b", "c-d"]] {
        let text = format!(
            "version = 1\nbinary = 'app'\nexhaustive = true\ncoverage = 'sites'\n\
             markers = {{ 'app:{one}'.sites = 2, 'app:{other}' = {{}} }}\n[[scenario]]\nname = 'a'\n\
             trace = ['app:c__*']\nexpect = [{{ marker = 'app:a-b', count = 2 }}]"
        );
        assert_eq!(codes(&run_text(&scratch, &text, backend).run().exits(0)), "");
    }
    let head = "version = 1\nbinary = 'app'\n[markers]\n";
    let absent = format!("{head}'app:c__d'.absent = true");
    assert_eq!(codes(&run_text(&scratch, &absent, backend).run().exits(1)), "forbidden");
    let twice = format!("{head}'app:c__d' = {{}}\n'app:c-d' = {{}}");
    run_text(&scratch, &twice, backend).run().exits(2).says("are one marker");
}

fn a_crash_holds_only_where_it_is_expected(backend: &str) {
    let scratch = words::build();
    let expect = "expect = [{ marker = 't:start', count = 1 }]";
    check(&scratch, "s1 K11", &format!("exit = 'SIGSEGV'\n{expect}"), backend).run().exits(0);
    assert_eq!(codes(&check(&scratch, "s1 K11", expect, backend).run()), "wrong-exit");
    let in_child = check(&scratch, "s1 C11", expect, backend).run();
    assert!(codes(&in_child).contains("incomplete") && in_child.code != Some(0), "{in_child:?}");
}
