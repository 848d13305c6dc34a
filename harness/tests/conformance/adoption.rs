//! `init`, and the manual's own steps. `ci/adopt` does the same for a Rust crate.

use std::fs;

use sdt_test_support::{Need, Page, Run, Scratch, Tests, test};

use crate::{SDT_CHECK, codes, run, sdt_check, shop};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_c_project_adopts_it_by_the_manual).needs(Need::Program("make")),
        test!(init_writes_what_fired_and_never_overwrites),
        test!(the_manual_lists_every_finding),
    ]
}

fn a_c_project_adopts_it_by_the_manual() {
    let page = Page::open("docs/contracts.md");
    let scratch = Scratch::default();
    let block = |language: &str| page.blocks(language).remove(0);
    let shell = |script: &str| scratch.shell(SDT_CHECK, script).run();
    scratch.write("server.c", block("c"));
    scratch.write("Makefile", block("make"));
    shell(&block("sh")).exits(0).says("holds");
    scratch.write("markers.toml", block("toml"));
    shell("make check-markers").exits(0).says("holds");
    scratch.write("server.c", block("c").replace("request_done, id", "request_done, id + 1"));
    shell("make -B check-markers").exits(2).says("unpaired-start");
}

fn init_writes_what_fired_and_never_overwrites() {
    let scratch = shop();
    fs::create_dir(scratch.path("sub")).unwrap();
    let mut init = sdt_check("init", "shop");
    init.args(["-o", "sub/c.toml", "--backend=ptrace", "--", "./shop", "./shop"])
        .current_dir(scratch.dir());
    init.run().exits(0);
    let written = fs::read_to_string(scratch.path("sub/c.toml")).unwrap();
    insta::assert_snapshot!("init", written);
    let mut check = run(scratch.path("sub/c.toml"), "ptrace");
    check.run().exits(0);
    assert_eq!(
        codes(&check.env("SHOP_FAULT", "end-skipped").run().exits(1)),
        "unpaired-start wrong-count"
    );
    init.run().exits(2).says("never overwrites");
    check.arg("-o").arg(scratch.path("sub/c.toml")).run().exits(2).says("would replace");
    assert_eq!(fs::read_to_string(scratch.path("sub/c.toml")).unwrap(), written);
    sdt_check("init", "sh").run().exits(2).says("has no markers");
}

fn the_manual_lists_every_finding() {
    let [Page(source), Page(manual)] = ["harness/src/code.rs", "docs/findings.md"].map(Page::open);
    let codes: Vec<&str> =
        source.lines().filter_map(|line| line.split_once(" = \"")?.1.strip_suffix("\",")).collect();
    assert!(codes.len() > 30);
    for code in codes.iter() {
        assert!(manual.contains(&format!("`{code}`")), "{code}");
    }
}
