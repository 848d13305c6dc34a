//! `lint` and `diff`, on files from real compilers and linkers.

use std::path::Path;

use sdt_test_support::{Need, Run, Scratch, Tests, test};

use crate::{app, codes, objcopy, overwrite_nop, sdt_check, shop};

pub(crate) fn tests() -> Vec<Tests> {
    let lld = Need::Program("ld.lld");
    vec![
        test!(each_fault_is_found_and_init_accepts_it).needs(Need::X86_64),
        test!(layouts_that_mislead_stock_tools_are_warnings_with_remedies_that_work)
            .needs(lld)
            .needs(Need::Program("mold")),
        test!(files_for_other_processors_are_checked).needs(Need::Program("clang")).needs(lld),
        test!(diff_fails_only_for_what_breaks_a_script),
    ]
}

/// The codes of the findings, with the exit status. Each finding must say how to fix it.
fn lint(file: &Path) -> (String, i32) {
    let ran = sdt_check("lint", file).arg("--format=json").run();
    assert!(crate::findings(&ran).iter().all(|finding| finding["help"].is_string()));
    (codes(&ran), ran.code.unwrap())
}

/// C text for a note, written out so that any field can be wrong.
pub(crate) fn note(site: &str, base: &str, semaphore: &str, name: &str, operands: &str) -> String {
    let name: String = name.bytes().map(|byte| format!("{byte},")).collect();
    format!(
        r#"__asm__("1: nop; .pushsection .note.stapsdt,\"\",\"note\"; .balign 4; .4byte 8, 3f-2f, 3;"
        ".asciz \"stapsdt\"; 2: .8byte {site}, {base}, {semaphore}; .asciz \"app\"; .byte {name} 0;"
        ".asciz \"{operands}\"; 3: .balign 4; .popsection");"#
    )
}

pub(crate) const BASE: &str = "_.stapsdt.base";

pub(crate) fn with_notes(notes: &str) -> Scratch {
    let data = "const short fixed = 1; short zeroed; \
                short one __attribute__((section(\".probes\"))), two __attribute__((section(\".probes\")));";
    app(&format!("{data}\nint main(void) {{ DTRACE_PROBE(app, good); {notes} }}"), &[])
}

fn each_fault_is_found_and_init_accepts_it() {
    let plain = |semaphore: &str, operands: &str| note("1b", BASE, semaphore, "m", operands);
    let cases = [
        (plain("one", "-4@%eax 8@-8(%rbp)"), "", 0),
        (note("main", BASE, "0", "m", ""), "not-nop", 1),
        (
            r#"__asm__("mov $0x90, %%eax; 4:" ::: "eax");"#.to_owned()
                + &note("4b-4", BASE, "0", "m", ""),
            "not-nop",
            1,
        ),
        (note("fixed", BASE, "0", "m", ""), "not-in-code", 1),
        (note("1b", "0", "0", "m", ""), "no-base", 1),
        (plain("fixed", ""), "bad-semaphore", 1),
        (plain("zeroed", ""), "bad-semaphore", 1),
        (plain("one", "") + &plain("two", ""), "several-semaphores", 1),
        (plain("0", "-4@%eax") + &plain("0", "4@%eax"), "mixed-types", 1),
        (plain("0", "-4@$5"), "perf-operand", 0),
        (plain("0", "2@gone(%rip)"), "unreadable-operand", 0),
        (plain("0", "") + &note("1b-1", BASE, "0", "twin", ""), "shared-site", 0),
    ];
    for (notes, expected, status) in cases {
        let scratch = with_notes(&notes);
        assert_eq!(lint(&scratch.path("app")), (expected.to_owned(), status), "{notes}");
        let contract = sdt_check("init", scratch.path("app")).run().exits(0).stdout;
        sdt_check("run", scratch.write("c.toml", contract)).run().exits(0);
    }
    assert_eq!(lint(Path::new("/bin/sh")), ("no-markers".to_owned(), 1));
}

fn layouts_that_mislead_stock_tools_are_warnings_with_remedies_that_work() {
    let scratch = Scratch::default();
    let source = "#define _SDT_HAS_SEMAPHORES 1\n#include <sys/sdt.h>\n\
                  unsigned short app_m_semaphore __attribute__((section(\".probes\"), aligned(ALIGN)));\n\
                  int main(void) { DTRACE_PROBE(app, m); }";
    let source = scratch.write("app.c", source);
    for (flags, expected) in [
        ("-DALIGN=2 -fuse-ld=bfd", ""),
        ("-DALIGN=2 -fuse-ld=lld", "perf-address semaphore-page"),
        ("-DALIGN=2 -fuse-ld=mold", "perf-address semaphore-page"),
        ("-DALIGN=4096 -fuse-ld=lld", "perf-address"),
        ("-DALIGN=2 -fuse-ld=lld -Wl,-z,separate-loadable-segments", ""),
    ] {
        let file = scratch.compile("gcc", &source, &Vec::from_iter(flags.split(' ')), "app");
        assert_eq!(lint(&file), (expected.to_owned(), 0), "{flags}");
        sdt_check("lint", file).arg("--deny-warnings").run().exits((!expected.is_empty()).into());
    }
}

fn files_for_other_processors_are_checked() {
    let scratch = Scratch::default();
    let source =
        "#include <sys/sdt.h>\nvoid _start(short n, char *s) { DTRACE_PROBE2(app, m, n, s); }";
    let source = scratch.write("app.c", source);
    let contract =
        scratch.write("c.toml", "version = 1\nmarkers.'app:m'.args = ['n: i16', 's: str']");
    for target in ["aarch64", "aarch64_be", "i386", "powerpc"] {
        let flags = format!(
            "--target={target}-linux-gnu -nostdlib -static -fuse-ld=lld -DSTAP_SDT_ARG_CONSTRAINT=r \
             -Wl,-z,separate-loadable-segments -idirafter /usr/include/{}-linux-gnu",
            std::env::consts::ARCH
        );
        let file = scratch.compile("clang", &source, &Vec::from_iter(flags.split(' ')), target);
        assert_eq!(lint(&file), (String::new(), 0), "{target}");
        sdt_check("run", &contract).arg("--binary").arg(&file).run().exits(0);
        assert_eq!(
            lint(&overwrite_nop(&scratch, &file, "app:m", "bad")),
            ("not-nop".to_owned(), 1)
        );
    }
}

fn diff_fails_only_for_what_breaks_a_script() {
    let scratch = shop();
    let old = scratch.path("shop");
    let diff = |new: &Path| sdt_check("diff", &old).arg(new).run();
    let built = |flags: &[&str]| scratch.compile("gcc", "c/check/shop.c", flags, "new");
    diff(&built(&["-O2", "-DUNLISTED"])).exits(0).says("shop:extra() is new");
    let changed = diff(&built(&["-DRENAMED", "-DWIDENED"])).exits(1).says("shop:close() is gone");
    changed.says("renamed to `shop:closed`").says("actual: (i32, i64, i32, u64)");
    objcopy("--remove-section=.note.stapsdt", &old, &scratch.path("bare"));
    sdt_check("diff", scratch.path("bare"))
        .arg(scratch.path("bare"))
        .run()
        .exits(1)
        .says("no markers");
}
