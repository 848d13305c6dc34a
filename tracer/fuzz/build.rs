//! Links the template of the `operands` target.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=template.s");
    let output = format!("{}/template", std::env::var("OUT_DIR").expect("cargo sets OUT_DIR"));
    let status =
        Command::new("cc").args(["-nostdlib", "-static", "template.s", "-o", &output]).status();
    assert!(status.is_ok_and(|status| status.success()), "cc cannot link template.s");
}
