//! Compiles the preload libraries and the calibration program, which the command carries because
//! `cargo install` installs no other file. They have no dependencies, so `rustc` alone builds them.
//!
//! It also sets `cfg(traceable)`, for a processor on which the back ends work.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

fn main() {
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-changed=calibration");
    println!("cargo::rustc-check-cfg=cfg(standalone, traceable, verbose)");
    let target = variable("TARGET");
    let is_traceable = ["x86_64", "aarch64"].contains(&&*variable("CARGO_CFG_TARGET_ARCH"))
        && variable("CARGO_CFG_TARGET_POINTER_WIDTH") == "64"
        && variable("CARGO_CFG_TARGET_ENDIAN") == "little";
    if is_traceable {
        println!("cargo::rustc-cfg=traceable");
    }
    let has_hooks = is_traceable && target.ends_with("-linux-gnu");
    let builds = ["fast", "verbose"].map(|mode| {
        let library = PathBuf::from(variable("OUT_DIR")).join(format!("{mode}.so"));
        if !has_hooks || env::var_os("CARGO_FEATURE_CLI").is_none() {
            // An empty library makes `--instrument` say that it is not available. Only the
            // command has that flag.
            fs::write(library, []).expect("cannot write in OUT_DIR");
            return None;
        }
        let mut rustc = Command::new(variable("RUSTC"));
        rustc.args(["preload/lib.rs", "--edition=2024", "--crate-type=cdylib", "--cfg=standalone"]);
        rustc.args(["--target", &target, "--crate-name", &format!("sdt_{mode}")]);
        rustc.args(["-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1", "-Cstrip=symbols"]);
        // Without it, `core` brings in references to an unwinder.
        rustc.arg("-Clto");
        rustc.args((mode == "verbose").then_some("--cfg=verbose"));
        rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
        Some(rustc.arg("-o").arg(library).spawn().expect("cannot run rustc"))
    });
    build_calibration(&target, is_traceable);
    for mut build in builds.into_iter().flatten() {
        let status = build.wait().expect("cannot wait for rustc");
        assert!(status.success(), "cannot compile the preload libraries");
    }
}

fn build_calibration(target: &str, is_traceable: bool) {
    let program = PathBuf::from(variable("OUT_DIR")).join("calibration");
    if !is_traceable || env::var_os("CARGO_FEATURE_CLI").is_none() {
        // Only the command measures costs.
        return fs::write(program, []).expect("cannot write in OUT_DIR");
    }
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["calibration/main.rs", "--edition=2024", "--target", target, "-Cpanic=abort"]);
    rustc.args(["-Copt-level=1", "-Cstrip=debuginfo", "-Crelocation-model=static"]);
    rustc.args(["-Clink-self-contained=no", "-Clink-args=-nostartfiles -nostdlib -static"]);
    // Without this, the linker drops `.stapsdt.base`, to which only the notes refer.
    rustc.arg("-Clink-arg=-Wl,--no-gc-sections");
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status = rustc.arg("-o").arg(program).status().expect("cannot run rustc");
    assert!(status.success(), "cannot compile the calibration program");
}
