//! Contracts that name the fields of structs.

use sdt_test_support::{Ran, Run, Scratch, Tests, on_backends, test};

use crate::{app, codes, findings, run_text, sdt_check};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(a_named_field_holds_after_its_struct_grows),
        on_backends!(a_wrong_value_of_a_named_field_fails),
        test!(a_removed_field_fails_and_names_its_struct),
        test!(fields_cannot_be_checked_without_dwarf),
        test!(values_are_checked_against_the_type_of_their_field),
        test!(a_stated_type_of_a_field_is_exact),
        test!(a_field_has_one_type_in_every_file),
        test!(docs_need_no_binary_and_the_script_has_the_offsets_of_the_fields),
    ]
}

const SOURCE: &str = r#"
#ifndef CAS
#define CAS cas
#endif
#ifndef COUNT
#define COUNT unsigned char
#endif
struct header { int kind; unsigned long CAS; };
struct item {
#ifdef GROWN
    char added[40];
#endif
    struct header header;
    const char *name;
    struct item *next;
    COUNT nkey;
    char key[7];
};
int main(void) {
    static struct item last = {.name = "last"};
    static struct item item = {.header = {1, 77}, "tea", &last, 2, "key"};
    STAP_PROBE1(kv, put, &item);
}
"#;

const MARKERS: &str = r#"version = 1
binary = "app"
[markers."kv:put"]
args = [
    "item: struct item",
    "cas at item->header.cas",
    "name at item->next->name",
    "key: str[nkey] at item->key",
    "nkey at item->nkey",
    "whole at item->key",
]
"#;

const RIGHT: &str =
    r#"cas = 77, name = "last", key = { matches = "^ke$" }, nkey = 2, whole = "key""#;

fn contract(values: &str) -> String {
    let expect = format!("expect = [{{ marker = 'kv:put', count = 1, args = {{ {values} }} }}]");
    format!("{MARKERS}[[scenario]]\nname = 'put'\n{expect}\n")
}

fn check_files(scratch: &Scratch, text: &str) -> Ran {
    run_text(scratch, text, "auto").arg("--static-only").run()
}

fn a_named_field_holds_after_its_struct_grows(backend: &str) {
    for flags in [&["-g"][..], &["-g", "-DGROWN"]] {
        let ran = run_text(&app(SOURCE, flags), &contract(RIGHT), backend).run().exits(0);
        assert_eq!(codes(&ran), "");
    }
}

fn a_wrong_value_of_a_named_field_fails(backend: &str) {
    let scratch = app(SOURCE, &["-g"]);
    for values in ["cas = 78", "name = 'tea'"] {
        let ran = run_text(&scratch, &contract(values), backend).run().exits(1);
        assert_eq!(codes(&ran), "wrong-value");
    }
}

fn a_removed_field_fails_and_names_its_struct() {
    let scratch = app(SOURCE, &["-g", "-DCAS=cas64"]);
    let text = contract(RIGHT);
    for ran in [run_text(&scratch, &text, "auto").run(), check_files(&scratch, &text)] {
        let ran = ran.exits(1).says("`cas at item->header.cas` of struct item");
        let ran = ran.says("struct header has no field `cas`").says("did you mean `cas64`?");
        assert_eq!(findings(&ran)[0]["code"], "missing-field");
        assert_eq!(findings(&ran)[0]["line"], 6);
    }
    let known = format!("{MARKERS}xfail = {{ code = 'missing-field', reason = 'renamed' }}");
    check_files(&scratch, &known).exits(0);
    let renamed = MARKERS.replace("struct item", "struct items");
    check_files(&scratch, &renamed).exits(1).says("no struct items").says("did you mean `item`?");
}

fn fields_cannot_be_checked_without_dwarf() {
    let scratch = app(SOURCE, &[]);
    let text = contract(RIGHT);
    for ran in [run_text(&scratch, &text, "auto").run(), check_files(&scratch, &text)] {
        let ran = ran.exits(2).says("it has no DWARF").says("-g").says("debug package");
        assert_eq!(codes(&ran), "unresolved-field");
    }
    check_files(&scratch, &format!("{MARKERS}xfail = 'covers no doubt'")).exits(2);
}

fn values_are_checked_against_the_type_of_their_field() {
    let scratch = app(SOURCE, &["-g"]);
    for (values, cause) in [
        ("nkey = 256", "a value of type u8 is never 256"),
        ("cas = 'x'", "a value of type u64 cannot be compared with text"),
        ("name = 1", "a value of type str cannot be compared with a number"),
    ] {
        check_files(&scratch, &contract(values)).exits(2).says(cause);
    }
    // The types come from DWARF, and not from the note.
    check_files(&scratch, &format!("trust_signs = false\n{}", contract(RIGHT))).exits(0);
}

fn a_stated_type_of_a_field_is_exact() {
    let scratch = app(SOURCE, &["-g"]);
    let stated =
        |ty: &str| check_files(&scratch, &MARKERS.replace("cas at", &format!("cas: {ty} at")));
    stated("u64").exits(0);
    for ty in ["i64", "u32", "f64", "str"] {
        assert_eq!(codes(&stated(ty).exits(1).says("is u64")), "wrong-type");
    }
}

fn a_field_has_one_type_in_every_file() {
    let scratch = app(SOURCE, &["-g"]);
    let text = format!("libraries = ['lib.so']\n{MARKERS}");
    let with_library = |flag: &str| {
        scratch.compile("gcc", scratch.path("app.c"), &["-g", "-shared", "-fPIC", flag], "lib.so");
        check_files(&scratch, &text)
    };
    with_library("-DGROWN").exits(0);
    with_library("-DCOUNT=int").exits(1).says("has several types").says("i32 in ");
    with_library("-DCAS=version").exits(1).says("lib.so: struct header has no field `cas`");
}

fn docs_need_no_binary_and_the_script_has_the_offsets_of_the_fields() {
    let docs = |scratch: &Scratch, format: &str| {
        let path = scratch.write("c.toml", contract(RIGHT));
        sdt_check("docs", path).args(["--format", format]).run().exits(0)
    };
    docs(&Scratch::default(), "markdown").says("item: struct item, cas at item->header.cas");
    docs(&app(SOURCE, &["-g", "-DGROWN"]), "bpftrace")
        .says("(uint64)(*uptr((uint64 *)((uint64)arg0 + 48)))")
        .says("str((*uptr((uint64 *)((*uptr((uint64 *)((uint64)arg0 + 64))) + 56))))")
        .says("str(((uint64)arg0 + 73), 7)")
        .says("buf(((uint64)arg0 + 73), (*uptr((uint8 *)((uint64)arg0 + 72))))");
    docs(&app(SOURCE, &[]), "bpftrace").says("// No field is shown").says("it has no DWARF");
}
