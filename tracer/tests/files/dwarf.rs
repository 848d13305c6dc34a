//! Fields by name, from each form of DWARF; and what is refused.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sdt_test_support::{Need, Ran, Run, Scratch, Tests, fixture, test};
use serde_json::{Value as Json, json};

use crate::linkers::rustc;
use crate::{GCC, sdt_trace, source, text};

pub(crate) fn tests() -> Vec<Tests> {
    let mut tests = vec![
        test!(a_debug_file_is_found_by_its_link_or_build_id).needs(Need::Program("objcopy")),
        test!(types_that_dwz_moved_are_read_or_their_file_is_named).needs(Need::Program("dwz")),
        test!(each_file_has_its_own_offsets),
        test!(without_types_the_error_says_how_to_get_them),
        test!(structs_of_one_name_must_agree),
        test!(what_cannot_be_read_truly_is_refused),
        test!(a_bad_path_is_refused_before_any_file_is_read),
        test!(damaged_dwarf_is_an_error_and_no_crash).needs(Need::Program("objcopy")),
        test!(rust_structs_are_read).needs(GCC),
    ];
    let common = ["-gdwarf-4", "-gdwarf-5", "-gdwarf-2", "-g -gz", "-g -flto"];
    let type_units = ["-gdwarf-4 -fdebug-types-section", "-gdwarf-5 -fdebug-types-section"];
    for (c, cpp) in [("gcc", "g++"), ("clang", "clang++")] {
        // clang's LTO needs a plugin for the linker.
        let forms =
            common.into_iter().chain(type_units).filter(|it| c == "gcc" || *it != "-g -flto");
        for flags in forms {
            let name = |compiler| format!("dwarf::fields_are_read::{compiler} {flags}");
            tests.push(Tests::one(name(c), move || c_fields_are_read(c, flags)));
            if flags != "-gdwarf-2" {
                tests.push(Tests::one(name(cpp), move || classes_are_read(cpp, flags)));
            }
        }
    }
    tests
}

fn build(scratch: &Scratch, compiler: &str, flags: &str, name: &str) -> PathBuf {
    let flags: Vec<&str> = flags.split_whitespace().chain(["-O1"]).collect();
    let file = if compiler.ends_with("++") { "c/files/classes.cc" } else { "c/capture/fields.c" };
    scratch.compile(compiler, file, &flags, name)
}

fn script(program: &Path, event: &str) -> Command {
    sdt_trace(&["script", "--backend=ptrace", "--format=jsonl", "-e", event, "--", text(program)])
}

/// The values of `a`, `b`, `c` and so on in the first hit.
#[track_caller]
fn values(ran: Ran) -> Json {
    let hits = ran.exits(0).json_lines();
    ('a'..='z').map_while(|name| hits[0]["args"].get(name.to_string()).cloned()).collect()
}

fn item(program: &Path, fields: &str) -> Ran {
    script(program, &format!("fields:item(it: struct item, {fields})")).run()
}

const SOME: &str = "a at it->header.cas, b at it->high, c at it->colour, d at it->grid[1][0], \
                    e at it->next->next->name, f at it->path[1].x, g at it->live, h at it->key";

#[track_caller]
fn assert_read(ran: Ran) {
    assert_eq!(values(ran), json!([u64::MAX, 7, -2, 4, "last", 3, 1, "keyed"]));
}

fn c_fields_are_read(compiler: &str, flags: &str) {
    let scratch = Scratch::default();
    let program = build(&scratch, compiler, flags, "fields");
    if (compiler, flags) == ("clang", "-gdwarf-2") {
        item(&program, "a at it->colour").exits(2).says("an enum of unknown sign");
        assert_eq!(values(item(&program, "a at it->header.cas")), json!([u64::MAX]));
    } else {
        assert_read(item(&program, SOME));
    }
    item(&program, "a at it->bits").exits(2).says("`bits` is a bit-field");
}

fn classes_are_read(compiler: &str, flags: &str) {
    let scratch = Scratch::default();
    let program = build(&scratch, compiler, flags, "classes");
    let order = |class: &str, fields: &str| {
        let arguments = format!("o: class {class}, box: struct \"Box<{}, 2>\"", short(compiler));
        script(&program, &format!("classes:order({arguments}, {fields})")).run()
    };
    let all = "a at o->count, b at o->name, c at o->hidden, d at o->line.price, e at o->state, \
               f at o->total, g at o->box.values[0], h at box->values[1]";
    assert_eq!(values(order("::shop::Order", all)), json!([1, "tea", 7, 30, -4, 99, 5, 6]));
    for (class, field, cause) in [
        ("shop::Order", "shared", "`shared` is in a virtual base class"),
        ("shop::Order", "twice", "`twice` is in more than one base class"),
        ("shop::Order", "orders", "`orders` is static"),
        ("shop::Order", "nmae", "did you mean `name`?"),
        ("Order", "state", "different definitions of struct "),
        ("::Order", "state", "has no struct ::Order"),
    ] {
        order(class, &format!("a at o->{field}")).exits(2).says(cause);
    }
}

fn short(compiler: &str) -> &'static str {
    if compiler == "g++" { "short int" } else { "short" }
}

fn rust_structs_are_read() {
    let scratch = Scratch::default();
    let (library, program) = (scratch.path("libsdt_marker.rlib"), scratch.path("fields"));
    let flags = ["--crate-type=rlib", "--crate-name=sdt_marker", "evloop/marker/src/lib.rs", "-o"];
    rustc().args(flags).arg(&library).run().exits(0);
    let mut command = rustc();
    command.args(["-g", "fixtures/emitters/fields.rs", "-o"]).arg(&program);
    command.arg(format!("--extern=sdt_marker={}", library.display())).run().exits(0);
    let order = |fields: &str| {
        script(&program, &format!("rust:order(o: struct shop::Order, {fields})")).run()
    };
    let all = "a at o->small, b at o->id, c: str[d] at o->name.data_ptr, d at o->name.length, \
               e at o->pair.__1, f at o->states[1], g at o->boxed->__1";
    assert_eq!(values(order(all)), json!([1, 1_u64 << 40, "tea", 3, 0.25, 4, -9]));
    order("a at o->maybe.__0").exits(2).says("whose fields depend on its variant");
}

fn objcopy(scratch: &Scratch, args: &[&str]) {
    Command::new("objcopy").args(args).current_dir(scratch.dir()).run().exits(0);
}

fn a_debug_file_is_found_by_its_link_or_build_id() {
    let scratch = Scratch::default();
    let program = build(&scratch, "gcc", "-g -Wl,--build-id=0xabcdef01", "fields");
    objcopy(&scratch, &["--only-keep-debug", "--compress-debug-sections", "fields", "kept"]);
    objcopy(&scratch, &["--strip-all", "--add-gnu-debuglink=kept", "fields"]);
    assert_read(item(&program, SOME));

    fs::create_dir_all(scratch.path("debug/.build-id/ab")).unwrap();
    fs::rename(scratch.path("kept"), scratch.path("debug/.build-id/ab/cdef01.debug")).unwrap();
    build(&scratch, "gcc", "-g -DGROWN", "kept");
    item(&program, SOME).exits(2).says("it has no DWARF").says("its build id differs");
    let mut command = script(&program, &format!("fields:item(it: struct item, {SOME})"));
    assert_read(command.env("SDT_DEBUG_DIRS", scratch.path("debug")).run());
}

fn types_that_dwz_moved_are_read_or_their_file_is_named() {
    let scratch = Scratch::default();
    let [program, _] = ["one", "two"].map(|name| build(&scratch, "gcc", "-g", name));
    // These share the file too, and their struct item is not ours.
    for name in ["three", "four"] {
        build(&scratch, "gcc", "-g -DGROWN", name);
    }
    let args = ["-m", "shared.debug", "one", "two", "three", "four"];
    Command::new("dwz").args(args).current_dir(scratch.dir()).run().exits(0);
    assert_read(item(&program, SOME));
    assert_read(item(&scratch.path("three"), SOME));
    fs::remove_file(scratch.path("shared.debug")).unwrap();
    item(&program, SOME).exits(2).says("to shared.debug, which was not found");
}

fn each_file_has_its_own_offsets() {
    let scratch = Scratch::default();
    let old = build(&scratch, "gcc", "-g", "old");
    let new = build(&scratch, "gcc", "-g -DGROWN", "new");
    let (old, new) = (text(&old), text(&new));
    let event = "fields:item(it: struct item, name at it->name)";
    let mut command = sdt_trace(&["script", "--backend=ptrace", "--format=jsonl", "-e", event]);
    command.args(["-x", old, "-x", new, "--", "sh", "-c", "\"$0\" && \"$1\"", old, new]);
    let hits = command.run().exits(0).json_lines();
    let names: Vec<&str> = hits.iter().filter_map(|hit| hit["args"]["name"].as_str()).collect();
    assert_eq!(names, ["first", "last", "first", "last"]);
}

fn without_types_the_error_says_how_to_get_them() {
    let scratch = Scratch::default();
    let other = scratch.compile("gcc", "c/files/other_item.c", &["-g", "-c"], "other.o");
    for (flags, cause, remedy) in [
        ("", "it has no DWARF", "-g (in Cargo, `debug = true`), or install its debug package"),
        ("-g1", "no types for the code at 0x", "with -g"),
        // The only struct item that has DWARF is not the marker's.
        (text(&other), "no types for the code at 0x", "with -g"),
        ("-g -gsplit-dwarf", "split DWARF", "without -gsplit-dwarf"),
        ("-gdwarf-4 -gsplit-dwarf", "split DWARF", "without -gsplit-dwarf"),
    ] {
        let program = build(&scratch, "gcc", flags, "fields");
        item(&program, "a at it->colour").exits(2).says(cause).says(remedy);
        let by_offset = script(&program, "fields:item(it, a: i32 at it+0)").run();
        assert_eq!(values(by_offset), json!([-3]));
    }
}

fn structs_of_one_name_must_agree() {
    let scratch = Scratch::default();
    let other = source("other_item.c");
    let program = scratch.compile("gcc", "c/capture/fields.c", &["-g", &other], "fields");
    assert_eq!(values(item(&program, "a at it->flags")), json!([-3]));
    for field in ["a at it->colour", "a at it->name"] {
        item(&program, field).exits(2).says("different definitions of struct item");
    }
    let event = "fields:item(it: struct item_t, a at it->colour, b at it->hidden->second)";
    let behind_null = json!({ "unreadable": "it is a null pointer" });
    assert_eq!(values(script(&program, event).run()), json!([-2, behind_null]));
}

fn what_cannot_be_read_truly_is_refused() {
    let scratch = Scratch::default();
    let program = build(&scratch, "gcc", "-g", "fields");
    let deep = format!("a at it{}->flags", "->next".repeat(8));
    for (fields, cause) in [
        ("a at it->header.cass", "struct header has no field `cass`\n  help: did you mean `cas`?"),
        ("a at it->corners[0].z", "`corners[0]` has no field `z`\n  help: it has x, y"),
        ("a at it->header", "it is a struct of 16 bytes"),
        ("a at it->grid[1]", "it is an array of 12 bytes"),
        ("a at it->grid[2][0]", "`grid` has only 2 elements"),
        ("a at it->flags[0]", "`flags` is not an array"),
        ("a at it->wide", "it is long double"),
        ("a at it->header->cas", "`header` is not a pointer"),
        ("a at it->next.flags", "write `next->flags`"),
        ("a at it->any->x", "`any` has no fields"),
        ("a at it->hidden->first", "only declares struct hidden"),
        ("a at it->path[0x40000000].x", "its offset is over the limit"),
        ("a: i64 at it->flags", "it is i32, and not i64"),
        ("a: i32 at it->ratio", "it is f32, and not i32"),
        ("a: str at it->header.cas", "it is u64, and not str"),
        ("a: str at it->grid", "and not str"),
        ("a: u32 at it->name", "it is a pointer, and not u32"),
        ("a: bytes[4] at it->hash", "it is an array of 3 bytes, and not bytes[4]"),
        ("a: str[b] at it->key, b at it->ratio", "cannot be a length"),
        ("a at it->hash, b: u8 at a+1", "is not a pointer"),
        ("a at it->flags, b: u8 at a+1", "is not a pointer"),
        ("a: struct itme at it->any", "no struct itme\n  help: did you mean `item`?"),
        (&deep, "more than the limit of 8 pointers"),
    ] {
        item(&program, fields).exits(2).says(cause);
    }
    let event = "fields:old(old: struct old, a at old->text)";
    script(&program, event).run().exits(2).says("may stand for more");
}

fn a_bad_path_is_refused_before_any_file_is_read() {
    let long = format!("it: struct item, a at it->b{}", ".c".repeat(64));
    for (arguments, cause) in [
        ("it, a at it->b", "give its type, as in `it: struct NAME`"),
        ("it: struct", "expected the name of a struct"),
        ("it: struct item, a at it.b", "expected `->`"),
        ("it: struct item, a at it->", "expected the name of a field"),
        ("it: struct item, a at it->b[i]", "an index must be a constant"),
        ("it: struct item, a at it->b[-1]", "an index must be a constant"),
        ("it: struct item, a at it->b+4", "expected `,` or `)`"),
        ("it: struct item, a: str in it->b", "write `at`"),
        ("it: struct item, _ at it->b", "needs a name"),
        ("it: struct item, a at a->b", "must come before"),
        (&long, "the limit of 64 steps"),
    ] {
        script(&fixture("absent"), &format!("a:b({arguments})")).run().exits(2).says(cause);
    }
}

fn damaged_dwarf_is_an_error_and_no_crash() {
    let scratch = Scratch::default();
    let program = build(&scratch, "gcc", "-g", "fields");
    objcopy(&scratch, &["--dump-section", ".debug_info=info", "fields"]);
    let info = fs::read(scratch.path("info")).unwrap();
    scratch.write("info", &info[..info.len() / 2]);
    objcopy(&scratch, &["--update-section", ".debug_info=info", "fields"]);
    item(&program, SOME).exits(2).says("its debug information is damaged");
}
