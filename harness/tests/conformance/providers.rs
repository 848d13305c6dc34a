//! Provider files as the source of truth, and the types of arguments.

use std::fs;

use sdt_test_support::{Run, Tests, on_backends, test};

use crate::lint::{BASE, note, with_notes};
use crate::{app, codes, codes_of, run_text, sdt_check, store};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_provider_file_and_a_binary_are_a_contract_however_it_was_saved),
        test!(a_known_fault_of_a_marker_is_a_warning_until_it_is_fixed),
        test!(a_probe_is_found_under_the_dashes_that_some_emitters_write),
        test!(a_literal_counts_as_the_type_of_the_other_sites),
        on_backends!(counted_and_null_values_are_judged),
    ]
}

fn a_provider_file_and_a_binary_are_a_contract_however_it_was_saved() {
    let scratch = store(&[]);
    let contract = "version = 1\nbinary = 'store'\nprovider = ['store.d']";
    let check = |flags: &[&str]| run_text(&scratch, contract, "auto").args(flags).run();
    let clean = check(&[]).exits(0);
    assert_eq!(codes(&clean), "undecided-if");
    check(&["--strict"]).exits(1);
    check(&["--strict", "-DSTORE_TLS=0"]).exits(0);
    check(&["-DSTORE_TLS=1"]).exits(1).says("it is declared at store.d:28");
    let text = fs::read_to_string(scratch.path("store.d")).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let latin = [b"/* caf\xe9 */", text.as_bytes()].concat();
    for saved in [windows.as_bytes(), &latin, text.trim_end().as_bytes()] {
        scratch.write("store.d", saved);
        assert_eq!(check(&[]).stdout, clean.stdout);
    }
    scratch.write("store.d", text.replace("probe stop", "prob stop"));
    check(&[]).exits(2).says("c.toml:3:13: store.d:26: expected `probe`");
}

fn a_known_fault_of_a_marker_is_a_warning_until_it_is_fixed() {
    let scratch = app("int main(int n, char **v) { DTRACE_PROBE1(app, put, n); }", &[]);
    let contract = "version = 1\nbinary = 'app'\nprovider = 'p.d'\n\
                    markers.'app:put'.xfail = 'an int'\nmarkers.'app:evict'.xfail = 'to come'\n\
                    [[scenario]]\nname = 'a'\nexpect = [{ marker = 'app:put', args.n = 1 }]";
    scratch.write("p.d", "provider app { probe put(size_t n); probe evict(); };");
    assert_eq!(codes(&run_text(&scratch, contract, "ptrace").run().exits(0)), "known-failure");
    scratch.write("p.d", "provider app { probe put(int n); probe evict(); };");
    let fixed = run_text(&scratch, contract, "ptrace").run().exits(1);
    assert_eq!(codes(&fixed), "known-failure unexpected-pass");
}

fn a_probe_is_found_under_the_dashes_that_some_emitters_write() {
    let scratch = with_notes(&note("1b", BASE, "0", "get-start", "-4@$7"));
    scratch.write("p.d", "provider app { probe good(); probe get__start(int id); };");
    let contract = "version = 1\nbinary = 'app'\nprovider = 'p.d'\nexhaustive = true\n[[scenario]]\n\
                    name = 'a'\nexpect = [{ marker = 'app:get__start', args.id = 7 }]";
    assert_eq!(codes(&run_text(&scratch, contract, "ptrace").run().exits(0)), "");
}

fn a_literal_counts_as_the_type_of_the_other_sites() {
    let build = |other: &str| {
        let sites = format!(
            "DTRACE_PROBE1(app, make, (unsigned long)n); DTRACE_PROBE1(app, make, {other});"
        );
        app(&format!("int main(int n, char **v) {{ {sites} }}"), &[])
    };
    let contract = "version = 1\nbinary = 'app'\nmarkers.'app:make'.args = ['n: usize']";
    let typed = build("0UL");
    for (other, status) in [("0", 0), ("-1", 1), ("n", 1)] {
        let scratch = build(other);
        let mut lint = sdt_check("lint", scratch.path("app"));
        lint.run().exits(status);
        lint.args(["--allow", "mixed-types"]).run().exits(0);
        run_text(&scratch, contract, "auto").run().exits(status);
        sdt_check("diff", typed.path("app")).arg(scratch.path("app")).run().exits(status);
    }
    sdt_check("lint", "sh").args(["--allow", "mixed-type"]).run().exits(2).says("`mixed-types`?");
}

fn counted_and_null_values_are_judged(backend: &str) {
    let source = r#"
        void fire(const char *p, int n) { DTRACE_PROBE3(app, verb, p, p, n); }
        int main(void) { fire("GETPUT", 3); fire("a\0b", 3); fire(0, 0); }"#;
    let scratch = app(source, &[]);
    let rules = [
        ("where.text = 'GET', count = 1", ""),
        ("where.text = \"a\\u0000b\", args.data = '610062'", ""),
        ("where.text.matches = '^', count = 2", ""),
        ("where.text.null = true, count = 1, args.n = 0", ""),
        ("args.data.null = false", "wrong-value"),
        ("where.text = 'GETPUT'", "never-fired"),
    ];
    let mut contract = "version = 1\nbinary = 'app'\n\
                        markers.'app:verb'.args = ['text: str[n]', 'data: bytes[n]', 'n']\n"
        .to_owned();
    for (at, (rule, _)) in rules.iter().enumerate() {
        contract +=
            &format!("[[scenario]]\nname = '{at}'\nexpect = [{{ marker = 'app:verb', {rule} }}]\n");
    }
    let ran = run_text(&scratch, &contract, backend).run().exits(1);
    for (at, (rule, expected)) in rules.iter().enumerate() {
        assert_eq!(codes_of(&ran, &at.to_string()), *expected, "{rule}");
    }
}
