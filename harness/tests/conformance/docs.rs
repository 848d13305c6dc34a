//! `sdt-check docs`.

use std::fs;

use sdt_test_support::{Run, Tests, fixture, test, workspace};

use crate::{sdt_check, store};

pub(crate) fn tests() -> Vec<Tests> {
    vec![test!(the_loops_page_has_its_contracts_table), test!(each_format_lists_the_markers)]
}

fn the_loops_page_has_its_contracts_table() {
    let mut docs = sdt_check("docs", fixture("contracts/evloop.toml"));
    docs.arg("--check").arg(workspace().join("docs/evloop.md")).run().exits(0);
}

fn each_format_lists_the_markers() {
    let scratch = store(&[]);
    let mut contract = fs::read_to_string(scratch.path("store.toml")).unwrap();
    contract = contract.replace("It ends.", r"It | <b>ends</b>\u001b.\n");
    scratch.write("store.toml", contract);
    let docs =
        |args: &[&str]| sdt_check("docs", "store.toml").args(args).current_dir(scratch.dir()).run();
    let table = docs(&[]).exits(0).stdout;
    insta::assert_snapshot!("table", table);
    let script = docs(&["--format=bpftrace", "-Dbuild=."]).exits(0).stdout;
    let directory = fs::canonicalize(scratch.dir()).unwrap();
    insta::assert_snapshot!("bpftrace", script.replace(directory.to_str().unwrap(), ""));
    for (page, status) in [
        (format!("# Markers\r\n\r\n{}\r\nMore.", table.replace('\n', "\r\n")), 0),
        (table.replace("usize", "u32"), 1),
        (format!("{table}| `store:gone` | none | |\n"), 1),
        (String::new(), 1),
    ] {
        scratch.write("README.md", page);
        docs(&["--check", "README.md"]).exits(status);
    }
}
