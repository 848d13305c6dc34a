//! The manual's own steps. `ci/adopt` does the same for a Rust crate.

use sdt_test_support::{Need, Page, Run, Scratch, Tests, test};

use crate::SDT_CHECK;

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_c_project_adopts_it_by_the_manual).needs(Need::Program("make")),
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

fn the_manual_lists_every_finding() {
    let [Page(source), Page(manual)] = ["harness/src/code.rs", "docs/findings.md"].map(Page::open);
    let codes: Vec<&str> =
        source.lines().filter_map(|line| line.split_once(" = \"")?.1.strip_suffix("\",")).collect();
    assert!(codes.len() > 30);
    for code in codes.iter() {
        assert!(manual.contains(&format!("`{code}`")), "{code}");
    }
}
