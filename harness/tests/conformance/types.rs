//! The types that real projects have.

use sdt_test_support::{Need, Run, Tests, on_backends, test};

use crate::{app, codes, findings, run_text};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_declared_type_takes_each_type_that_it_holds),
        on_backends!(a_narrower_argument_keeps_its_value),
        on_backends!(without_trust_in_signs_only_widths_count),
        on_backends!(a_bare_len_is_inconclusive_where_it_matters),
        test!(a_number_does_not_pass_for_a_string).needs(Need::Jump),
        test!(each_wrong_site_is_shown_with_its_types_and_line),
        test!(an_included_provider_file_is_read_or_is_a_skip),
    ]
}

const HEAD: &str = "version = 1\nbinary = 'app'\nprovider = 'p.d'\n";

fn a_declared_type_takes_each_type_that_it_holds() {
    let types =
        ["int8_t", "uint8_t", "int16_t", "uint16_t", "int32_t", "uint32_t", "int64_t", "uint64_t"];
    let range = |name: &str| -> (i128, i128) {
        let bits: u32 = name.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
        if name.starts_with('u') {
            (0, (1 << bits) - 1)
        } else {
            (-1 << (bits - 1), (1 << (bits - 1)) - 1)
        }
    };
    let (mut probes, mut sites, mut wrong) = (String::new(), String::new(), Vec::new());
    for declared in types {
        for passed in types {
            probes += &format!("probe {passed}_as_{declared}({declared} n);\n");
            sites += &format!("DTRACE_PROBE1(app, {passed}_as_{declared}, ({passed})argc);\n");
            if range(passed).0 < range(declared).0 || range(passed).1 > range(declared).1 {
                wrong.push(format!("app:{passed}_as_{declared} has its types"));
            }
        }
    }
    let scratch =
        app(&format!("#include <stdint.h>\nint main(int argc, char **argv) {{ {sites} }}"), &[]);
    scratch.write("p.d", format!("provider app {{ {probes} }};"));
    let failed = |text: &str| {
        let found = findings(&run_text(&scratch, text, "ptrace").run().exits(1));
        Vec::from_iter(found.iter().map(|finding| finding["check"].as_str().unwrap().to_owned()))
    };
    assert_eq!(failed(HEAD), wrong);
    // A stated type is exact, and overrides the declaration.
    let stated = "[markers]\n'app:uint8_t_as_int8_t'.args = ['n: u8']\n'app:int8_t_as_int8_t'.args = ['n: i16']";
    wrong[0] = "app:int8_t_as_int8_t has its types".to_owned();
    assert_eq!(failed(&format!("{HEAD}{stated}")), wrong);
}

fn a_number_does_not_pass_for_a_string() {
    let text = "version = 1\nbinary = 'app'\nmarkers.'app:put'.args = ['key: str']\n\
                [[scenario]]\nname = 'a'\nexpect = [{ marker = 'app:put', count = 2 }]";
    // Nothing touches the middle of `far`, so perf cannot read it.
    let far = "static const char far[1 << 22] = {[1 << 21] = 'a'};";
    for (value, status, expected) in [
        ("(long)n", 1, "unreadable"),
        ("(unsigned long)n", 1, "unreadable"),
        ("(char *)0", 0, ""),
        ("far + (1 << 21)", 0, ""),
    ] {
        let main = format!(
            "int main(int n, char **v) {{ for (; n >= 0; n--) DTRACE_PROBE1(app, put, {value}); }}"
        );
        let scratch = app(&format!("{far} {main}"), &["-O1"]);
        for backend in ["auto", "ptrace"] {
            let ran = run_text(&scratch, text, backend).run().exits(status);
            assert_eq!(codes(&ran), expected, "{value} under {backend}");
        }
    }
}

fn a_narrower_argument_keeps_its_value(backend: &str) {
    let source = "int main(int n, char **v) { \
        DTRACE_PROBE3(app, put, (unsigned char)(199 + n), (signed char)-n, 1.5f * n); }";
    let scratch = app(source, &["-O1"]);
    scratch.write("p.d", "provider app { probe put(int a, long b, double c); };");
    let rule = "expect = [{ marker = 'app:put', args = { a = 200, b = -1 } }]";
    let text = format!("{HEAD}[[scenario]]\nname = 'a'\n{rule}");
    assert_eq!(codes(&run_text(&scratch, &text, backend).run().exits(0)), "");
}

fn without_trust_in_signs_only_widths_count(backend: &str) {
    let source = "#include <string.h>\nint main(int n, char **v) { double ratio = 1.5 * n; long bits; \
        memcpy(&bits, &ratio, 8); DTRACE_PROBE2(app, conn, (short)(49999 + n), bits); }";
    let scratch = app(source, &["-O1"]);
    let judge = |trust: bool, args: &str| {
        let text = format!(
            "version = 1\nbinary = 'app'\ntrust_signs = {trust}\nmarkers.'app:conn'.args = [{args}]\n\
             [[scenario]]\nname = 'a'\n\
             expect = [{{ marker = 'app:conn', args = {{ port = 50000, ratio = 1.5 }} }}]"
        );
        run_text(&scratch, &text, backend).run()
    };
    assert_eq!(codes(&judge(false, "'port: u16', 'ratio: f64'").exits(0)), "");
    assert_eq!(codes(&judge(true, "'port: u16', 'ratio: f64'").exits(1)), "wrong-type");
    assert_eq!(codes(&judge(false, "'port: u32', 'ratio: f64'").exits(1)), "wrong-type");
    judge(false, "'port', 'ratio: f64'").exits(2).says("`port` needs a type");
}

fn a_bare_len_is_inconclusive_where_it_matters(backend: &str) {
    let source = "#include <stdlib.h>\nint main(int n, char **v) { \
        DTRACE_PROBE2(app, wrote, v[1], (size_t)atoi(v[2])); }";
    let scratch = app(source, &[]);
    scratch.write("p.d", "provider app { probe wrote(const char *path, size_t len); };");
    let judge = |args: &str, length: u32, keys: &str| {
        let text = format!(
            "{HEAD}{args}\n[[scenario]]\nname = 'a'\nargs = ['/srv.old', '{length}']\n{keys}"
        );
        run_text(&scratch, &text, backend).run()
    };
    let path = |text: &str| format!("expect = [{{ marker = 'app:wrote', args.path = '{text}' }}]");
    let window = "from = { marker = 'app:wrote', where.path = '/srv' }";
    for keys in
        [&path("/srv"), &path("/srv.old"), "snapshot = 'a.snap'", "verify = ['true']", window]
    {
        assert_eq!(codes(&judge("", 4, keys).exits(2)), "ambiguous", "{keys}");
    }
    judge("", 8, &path("/srv.old")).exits(0);
    judge("", 4, "expect = [{ marker = 'app:wrote', args.len = 4 }]").exits(0);
    let stated = |ty: &str| format!("markers.'app:wrote'.args = ['path: {ty}', 'len']");
    judge(&stated("str[len]"), 4, &path("/srv")).exits(0);
    judge(&stated("str"), 4, &path("/srv")).exits(1);
}

fn each_wrong_site_is_shown_with_its_types_and_line() {
    let source = "int main(int n, char **v) {\nDTRACE_PROBE1(app, get, (unsigned char)n);\n\
                  DTRACE_PROBE1(app, get, (unsigned long)n);\n}";
    let text = "version = 1\nbinary = 'app'\nmarkers.'app:get'.args = ['n: i32']";
    let ran = run_text(&app(source, &["-g"]), text, "ptrace").run().exits(1);
    let evidence = findings(&ran)[0]["evidence"].clone();
    for (at, [types, line]) in [["(u8) at", "app.c:3"], ["(u64) at", "app.c:4"]].iter().enumerate()
    {
        let shown = evidence[at].as_str().unwrap();
        assert!(shown.starts_with(types) && shown.ends_with(line), "{shown}");
    }
}

fn an_included_provider_file_is_read_or_is_a_skip() {
    let scratch = app("int main(void) { DTRACE_PROBE(app, here); }", &[]);
    let judge = |includes: &str| {
        scratch.write("p.d", format!("{includes}\nprovider app {{ probe here(); }};"));
        run_text(&scratch, HEAD, "ptrace").run()
    };
    scratch.write("more.d", "#include \"p.d\"\n\nprovider app { probe gone(); };");
    scratch.write("all.h", "#include <more.d>");
    scratch.write("plain.h", "#if !\nint provider { /* not for us");
    for includes in ["#include \"more.d\"", "#include \"all.h\""] {
        assert_eq!(codes(&judge(includes).exits(1).says("more.d:3")), "missing");
    }
    assert_eq!(codes(&judge("#include \"lost.d\"").exits(0)), "unread-include");
    for includes in
        ["#include <stdint.h>\n#include \"plain.h\"", "#if 0\n#include \"more.d\"\n#endif"]
    {
        assert_eq!(codes(&judge(includes).exits(0)), "");
    }
}
