//! An argument has its own value, or is unreadable for the true reason.

use sdt_test_support::{Need, Run, Scratch, Tests, on_backends, test};
use serde_json::{Value as Json, json};

use crate::{app, script, shell};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        // For aarch64, gcc names no symbol in these operands. `files` has that case in assembly.
        on_backends!(a_stripped_local_is_not_taken_for_an_export_of_its_name).needs(Need::X86_64),
        on_backends!(a_symbol_is_found_in_the_debug_file).needs(Need::X86_64),
        on_backends!(intel_syntax_gives_the_same_arguments).needs(Need::X86_64),
        on_backends!(a_float_literal_is_not_blamed_on_stripping).needs(Need::X86_64),
        test!(a_large_integer_is_not_equal_to_the_float_beside_it),
        test!(a_total_past_64_bits_says_so),
    ]
}

fn arguments(scratch: &Scratch, backend: &str) -> Vec<Json> {
    let hits = script(scratch, backend, "-- ./app").exits(0).json_lines();
    hits.iter().map(|hit| hit["args"].clone()).collect()
}

fn a_stripped_local_is_not_taken_for_an_export_of_its_name(backend: &str) {
    let scratch = Scratch::default();
    let unit =
        |name: &str, text: &str| scratch.write(name, format!("#include <sys/sdt.h>\n{text}"));
    unit(
        "other.c",
        "static volatile int level = 21; void other(void) { level++; STAP_PROBE1(a, b, level); }",
    );
    let main = "volatile int level = 11; void other(void); int main(void) { level++; STAP_PROBE1(a, a, level); other(); }";
    for flags in [&["-s"][..], &["-s", "-no-pie", "-fno-pie"], &["-Wl,-x"]] {
        scratch.compile(
            "gcc",
            unit("main.c", main),
            &[flags, &["other.c", "-O1", "-rdynamic"]].concat(),
            "app",
        );
        let hits = arguments(&scratch, backend);
        assert_eq!(hits[0]["arg1"], 12, "{flags:?}");
        assert!(
            hits[1]["arg1"]["unreadable"].as_str().is_some_and(|it| it.contains("local")),
            "{hits:?}"
        );
    }
}

fn a_symbol_is_found_in_the_debug_file(backend: &str) {
    let scratch = app(
        "volatile int stock = 41; int main(void) { stock++; STAP_PROBE1(a, b, stock); }",
        &["-O2", "-g"],
    );
    let split =
        "objcopy --only-keep-debug app app.debug && objcopy -S --add-gnu-debuglink=app.debug app";
    shell(&scratch, split).run().exits(0);
    assert_eq!(arguments(&scratch, backend), [json!({ "arg1": 42 })]);
}

fn intel_syntax_gives_the_same_arguments(backend: &str) {
    let source = "long table[2] = {3, 4};
        int main(int count, char **words) { table[1]++; STAP_PROBE4(a, b, count, -7, table[1], (char)(count + 1)); }";
    for level in ["-O0", "-O2"] {
        let hits = arguments(&app(source, &[level, "-masm=intel"]), backend);
        assert_eq!(hits, [json!({ "arg1": 1, "arg2": -7, "arg3": 5, "arg4": 2 })], "{level}");
    }
}

fn a_float_literal_is_not_blamed_on_stripping(backend: &str) {
    let hits = arguments(&app("int main(void) { STAP_PROBE1(a, b, 2.5); }", &["-O2"]), backend);
    assert!(hits[0]["arg1"]["unreadable"].as_str().unwrap().contains("a compiler's constant"));
}

fn a_large_integer_is_not_equal_to_the_float_beside_it() {
    let scratch = Scratch::default();
    scratch.write("log", r#"{"time":1,"event":"a:b","args":{"n":9007199254740993}}"#);
    let hits = |filter: &str| {
        let line = format!("sdt-trace script -i log -e 'a:b if n {filter} 9007199254740992.0'");
        shell(&scratch, &line).run().exits(0).stdout.lines().count()
    };
    assert_eq!([hits("=="), hits(">")], [0, 1]);
}

fn a_total_past_64_bits_says_so() {
    let scratch = Scratch::default();
    let hit = |time: u64, event: &str, id: u64| {
        json!({ "time": time, "event": event, "args": { "id": id, "size": 1_u64 << 63 } })
            .to_string()
            + "\n"
    };
    let late = (1 << 63) + 9;
    scratch.write(
        "log",
        [hit(1, "a:b", 1), hit(2, "a:b", 2), hit(late, "a:c", 1), hit(late, "a:c", 2)].concat(),
    );
    let delay = shell(&scratch, "sdt-trace delay -i log -e a:b -e a:c -k id --format json").run();
    assert_eq!(delay.json()["rows"][0]["total_ns"], "overflow");
    shell(&scratch, "sdt-trace alloc -i log -e a:b -e a:c -k id --size size")
        .run()
        .exits(1)
        .says("2^64");
}
