//! The manual's own steps. `ci/adopt` does the same for a Rust crate.

use sdt_test_support::{Need, Page, Run, Scratch, Tests, test};

use crate::SDT_CHECK;

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_c_project_adopts_it_by_the_manual).needs(Need::Program("make")),
        test!(the_manual_lists_every_finding),
    ]
}

/// The program that the manual's first contract describes.
const SERVER: &str = r#"#include <sys/sdt.h>

int main(void) {
    for (int id = 1; id <= 3; id++) {
        DTRACE_PROBE2(server, request_start, id, (const char *)"/index");
        DTRACE_PROBE1(server, request_done, id);
    }
}
"#;

fn a_c_project_adopts_it_by_the_manual() {
    let page = Page::open("docs/contracts.md");
    let scratch = Scratch::default();
    let shell = |script: &str| scratch.shell(SDT_CHECK, script).run();
    scratch.write("server.c", SERVER);
    scratch.write("Makefile", "check-markers: server\n\tsdt-check run markers.toml\n");
    shell("make server && sdt-check init server -o markers.toml -- ./server").exits(0);
    shell("make check-markers").exits(0).says("holds");
    scratch.write("markers.toml", &page.blocks("toml")[0]);
    shell("make check-markers").exits(0).says("holds");
    scratch.write("server.c", SERVER.replace("request_done, id", "request_done, id + 1"));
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
