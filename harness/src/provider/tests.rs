use super::*;

fn probes_with(text: &str, defines: &[(&str, &str)]) -> Result<Vec<Probe>> {
    let defines: Vec<_> =
        defines.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    parse_bytes("p.d", text.as_bytes(), &defines)
}

fn signature(probe: &Probe) -> String {
    let args = probe.args.iter().flatten().map(|arg| match &arg.ty {
        CType::Known(ty) => format!("{}: {ty}", arg.name),
        CType::Enum => format!("{}: enum", arg.name),
        CType::Unresolved(spelling) => format!("{}: ?{spelling}", arg.name),
    });
    args.collect::<Vec<_>>().join(", ")
}

#[test]
fn each_c_type_is_resolved_or_named() {
    let head = "#define Oid unsigned int\n#define bool \\\n unsigned char\n#define Loop Loop\n\
                typedef struct { int a; char *b; } pair_t, *pair_p;\ntypedef Oid id_t;\n\
                typedef const char *name_t; typedef enum { A, B } mode; typedef void (*hook_t)(int);\n\
                #ifdef WIDE\n#define count_t long\ntypedef long n_t;\n#else\ntypedef int n_t;\n#endif\n";
    for (args, expected) in [
        ("", ""),
        ("void", ""),
        ("int, unsigned, long, unsigned long x", "arg1: i32, arg2: u32, arg3: isize, x: usize"),
        (
            "long long a, unsigned short int b, char c, signed char d",
            "a: i64, b: u16, c: char, d: i8",
        ),
        (
            "uint8_t, int64_t, size_t, float, double",
            "arg1: u8, arg2: i64, arg3: usize, arg4: f32, arg5: f64",
        ),
        ("char const * const s, char **v, void* p, char b[8]", "s: str, v: ptr, p: ptr, b: str"),
        (
            "Oid, bool, id_t id, name_t, mode, enum e x",
            "arg1: u32, arg2: u8, id: u32, arg4: str, arg5: enum, x: enum",
        ),
        (
            "pair_p a, struct item *b, Other *c, hook_t d, int (*e)(int, int)",
            "a: ptr, b: ptr, c: ptr, d: ptr, e: ptr",
        ),
        (
            "pair_t a, Other, Loop, long double d",
            "a: ?struct, arg2: ?Other, arg3: ?Loop, d: ?long double",
        ),
        ("count_t a, n_t b", "a: ?count_t, b: ?n_t"),
        ("const char *key, int keylen, int size", "key: str[keylen], keylen: i32, size: i32"),
        (
            "const void *data, int size, void *p, int len",
            "data: bytes[size], size: i32, p: ptr, len: i32",
        ),
        ("const char *name, int size", "name: str, size: i32"),
        ("const char *file, int line, int line", "file: str, line: i32, line_: i32"),
    ] {
        let text = format!("{head}provider p {{ probe a({args}) : (conn_t *c); }};");
        assert_eq!(signature(&probes_with(&text, &[]).unwrap()[0]), expected, "{args}");
    }
}

#[test]
fn a_probe_under_if_is_declared_left_out_or_undecided() {
    let is_declared = |directive: &str| {
        let text = format!(
            "#define TWO 2\nprovider p {{ probe a();\n{directive}\nprobe b();\n#endif\n}};"
        );
        let probes = probes_with(&text, &[("ON", "1"), ("OFF", "0")]).unwrap();
        probes.get(1).map_or(Some(false), |probe| probe.condition.is_none().then_some(true))
    };
    for (directive, expected) in [
        ("#if 0", Some(false)),
        ("#if TWO > 1 && !OFF", Some(true)),
        ("#if defined(__APPLE__) || __sun", Some(false)),
        ("#ifdef __linux__", Some(true)),
        ("#if OTHER", None),
        ("#ifndef OTHER", None),
        ("#ifndef GUARD\n#define GUARD", Some(true)),
        ("#ifndef TLS\n#define TLS 0\n#endif\n#if TLS", None),
        ("#ifndef ON\n#define ON 0\n#endif\n#if ON", Some(true)),
        ("#if 1 // a comment that ends in a bare CR\r#else", Some(false)),
        ("#if OTHER && OFF", Some(false)),
        ("#if (OTHER || ON)", Some(true)),
        ("#if TWO - 2", None),
        ("#if OFF\n#elif ON", Some(true)),
        ("#if ON\n#elif ON", Some(false)),
        ("#if OTHER\n#elif OFF\n#else", None),
        ("#if OTHER\n#elif ON\n#else", Some(false)),
    ] {
        assert_eq!(is_declared(directive), expected, "{directive}");
    }
}

#[test]
fn the_comment_above_a_probe_describes_it() {
    let text = "provider p {\n /**\n  * Opens a\n  * file.\n  * @param n its number\n  */\n probe a(int n); /* Not b. */\n\
                probe b();\n /* A heading. */\n\n probe c();\n // One,\n // two.\n probe d-e();\n\
                /*\n p:::f(n);\n\n Last.\n\n More.\n */\n probe f();\n};";
    let probes = probes_with(text, &[]).unwrap();
    let described: Vec<_> = probes.iter().map(|it| it.description.as_deref()).collect();
    assert_eq!(described, [Some("Opens a file."), None, None, Some("One, two."), Some("Last.")]);
    assert_eq!([&probes[3].name, &probes[3].place], ["p:d__e", "p.d:14"]);
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(probes_with(&windows, &[]).unwrap(), probes);
}

#[test]
fn an_include_cycle_loads_each_file_once() {
    let scratch = sdt_test_support::Scratch::default();
    let root = "#include \"b.d\"\n#include \"gone.d\"\nprovider p { probe a(); };\n";
    let root = scratch.write("a.d", root);
    let other = scratch.write("b.d", "#include \"a.d\"\nprovider p { probe b(); };\n");
    let provider = read(&root, &[]).unwrap();
    assert_eq!(provider.paths, [root, other]);
    assert_eq!(provider.not_found.len(), 1);
    assert_eq!(Vec::from_iter(provider.probes.iter().map(|it| &*it.name)), ["p:b", "p:a"]);
}

#[test]
fn a_mistake_or_a_limit_is_named_with_its_line() {
    let doubling: String = (0..30).map(|n| format!("#define M{n} M{0} M{0}\n", n + 1)).collect();
    let chain: String = (0..40).map(|n| format!("#define M{n} M{}\n", n + 1)).collect();
    for (text, expected) in [
        ("provider p {\n probe a(int;\n};".to_owned(), "p.d:1: a bracket in this provider"),
        ("provider p {\n prob a();\n};".to_owned(), "p.d:2: expected `probe`, not `prob`"),
        ("provder p {\n probe a();\n};".to_owned(), "p.d:2: this probe is not inside"),
        ("provider p { probe a(int a b); };".to_owned(), "argument 1 is not a C type"),
        ("provider p { probe a(int); probe a(long); };".to_owned(), "declared differently"),
        ("typedef int n\nprovider p { probe a(); };".to_owned(), "p.d:1: this typedef has no `;`"),
        ("\n/* provider".to_owned(), "p.d:2: this comment has no end"),
        ("#if 1\n".to_owned(), "has no #endif"),
        ("#inlcude \"more.d\"".to_owned(), "did you mean #include?"),
        ("#define P(n) provider p { probe n(); };".to_owned(), "cannot expand `P`"),
        ("#endif\n".to_owned(), "no #if comes before"),
        ("syscall:::entry { trace(1); }".to_owned(), "declares no probe"),
        ("p\0r\0".to_owned(), "UTF-16"),
        ("#if 1\n".repeat(33), "limit of 32"),
        (chain + "M0", "limit of 32"),
        (doubling + "M0", "limit of 4000000 tokens"),
        (format!("provider p {{ probe a({}int); }};", "int,".repeat(64)), "limit of 64"),
        ("x".repeat(1025), "limit of 1024 bytes"),
        (" ".repeat((4 << 20) + 1), "limit of 4 MiB"),
    ] {
        let error = probes_with(&text, &[]).unwrap_err();
        assert!(error.cause().contains(expected), "{expected}: {error}");
    }
}
