//! Files for other processors are listed, and refused for tracing.

use sdt_test_support::{IS_X86_64, Need, Run, Tests};
use serde_json::Value as Json;

use crate::listing::{assert_agrees_with_readelf, sites};
use crate::{CLANG, scratch, sdt_trace, source};

const AARCH64: &[&str] = &["-4@[sp, 12]", "8@[x8]", "1@[x0, x1]", "-4@5", "-8@-1", "8f@x19"];

const TARGETS: [(&str, &[&str]); 7] = [
    ("aarch64-linux-gnu", AARCH64),
    ("aarch64_be-linux-gnu", AARCH64),
    ("i386-linux-gnu", &["-4@%eax", "2@-8(%ebp)", "4@(%eax,%edx,4)", "-4@$7"]),
    ("armv7-linux-gnueabihf", &["-4@r0", "4@[fp, #-8]", "-4@#3"]),
    ("powerpc-linux-gnu", &["-4@3", "4@8(31)"]),
    ("powerpc64-linux-gnu", &["-8@9", "4@112(31)", "-4@i5"]),
    ("riscv64-linux-gnu", &["-4@a0", "8@-24(s0)"]),
];

pub(crate) fn tests() -> Vec<Tests> {
    let test = |(target, arguments)| {
        let name = format!("a_foreign_file_is_listed_and_not_traced::{target}");
        Tests::one(name, move || check(target, arguments))
            .needs(CLANG)
            .needs(Need::Program("ld.lld"))
    };
    TARGETS.map(test).into()
}

fn check(target: &str, arguments: &[&str]) {
    let operands = format!("-DOPERANDS=\"{}\"", arguments.join(" "));
    let flags = ["-target", target, "-nostdlib", "-static", "-fuse-ld=lld", &operands];
    let file = scratch().compile("clang", source("foreign.S"), &flags, target);
    assert_agrees_with_readelf(&file);

    let [(_, bad), (_, good)] = &sites(&file)[..] else { panic!("the file has two sites") };
    assert_eq!([&bad["nop"], &good["nop"]], [false, true]);
    let listed = good["args"].as_array().unwrap().iter().map(|arg| arg["operand"].as_str());
    let written = arguments.iter().map(|argument| argument.split('@').nth(1));
    assert_eq!(listed.collect::<Vec<_>>(), written.collect::<Vec<_>>());

    // Operands are parsed whatever the machine is.
    let is_readable = |arg: &Json| arg["unreadable"].is_null();
    let is_known = target == "aarch64-linux-gnu";
    assert_eq!(good["args"].as_array().unwrap().iter().all(is_readable), is_known);

    if IS_X86_64 || !is_known {
        let mut command = sdt_trace(&["script", "-e", "asm:good", "-x"]);
        command.arg(&file).args(["--", "true"]).run().exits(2).says("so it cannot be traced");
    }
}
