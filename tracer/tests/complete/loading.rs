//! What was armed is compared with what really ran.

use sdt_test_support::{IS_X86_64, Need, Run, Scratch, Tests, on_backends, test};

use crate::{AS_NOBODY, app, assert_exact, fired, programs, script, seen, shell};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(the_copy_of_a_library_that_the_loader_takes_is_armed),
        on_backends!(a_file_that_was_not_searched_is_armed_or_named),
        on_backends!(a_plug_in_that_is_replaced_after_use_is_armed_or_named),
        test!(a_marker_that_only_a_later_file_has_needs_no_x),
        test!(a_plug_in_function_is_not_taken_for_a_mistyped_one),
        on_backends!(old_offsets_never_meet_the_bytes_of_an_overwritten_file),
        on_backends!(touch_is_no_overwrite_and_hides_none),
        on_backends!(a_program_that_moves_its_code_keeps_its_hits_or_is_told_why),
        test!(without_a_lease_touch_is_told_from_a_write).needs(Need::Perf),
        test!(a_library_is_armed_before_its_ifunc_resolver_runs),
        test!(code_that_is_mapped_by_hand_is_a_gap),
        on_backends!(a_provider_may_be_called_fn_or_ret),
        test!(a_descendant_that_clears_its_environment_is_a_gap_in_the_calls),
        test!(a_descendant_that_changes_user_is_a_gap_and_gets_no_loader_error).needs(Need::Root),
    ]
}

fn the_copy_of_a_library_that_the_loader_takes_is_armed(backend: &str) {
    let scratch = programs();
    scratch.write("user.c", "long site(long); int main(void) { site(7); }");
    let build = "mkdir lib new && cp plugin.so lib/libp.so && cp plugin.so new/libp.so &&
        gcc user.c -Llib -lp -Wl,-rpath,'$ORIGIN/lib' -o user";
    shell(&scratch, build).run().exits(0);
    let hits = |command: &str| {
        seen(&script(&scratch, backend, &format!("-e app:hit -- {command}")).exits(0))
    };
    assert_eq!(hits("env LD_LIBRARY_PATH=$PWD/new ./user"), [7]);
    assert_eq!(hits("env LD_PRELOAD=$PWD/plugin.so ./user"), [7]);
    // Only the loader of x86-64 has such directories.
    if !sdt_test_support::IS_X86_64 {
        return;
    }
    let hwcaps =
        "mkdir -p lib/glibc-hwcaps/x86-64-v2 && cp plugin.so lib/glibc-hwcaps/x86-64-v2/libp.so";
    shell(&scratch, hwcaps).run().exits(0);
    assert_eq!(hits("./user"), [7]);
}

fn a_file_that_was_not_searched_is_armed_or_named(backend: &str) {
    for (steps, name) in
        [("hd", "plugin.so"), ("hc", "copy"), ("hm", "memfd:generated"), ("hr", "copy")]
    {
        let ran = script(&programs(), backend, &format!("-e app:hit -- ./app {steps}"));
        if backend == "perf" {
            ran.exits(1).says("incomplete: the target").says(name);
        } else {
            assert_exact(ran, 2);
        }
    }
    assert_exact(script(&programs(), backend, "-e app:hit -x plugin.so -x copy -- ./app hdc"), 3);
}

fn a_plug_in_that_is_replaced_after_use_is_armed_or_named(backend: &str) {
    let scratch = programs();
    scratch.write("plain.c", "int nothing;");
    shell(&scratch, "gcc -shared plain.c -o plain.so").run().exits(0);
    let ran = script(&scratch, backend, "-e app:hit -- ./app hdp");
    if backend == "perf" {
        ran.exits(1).says("incomplete: the target").says("plugin.so");
    } else {
        assert_exact(ran, 2);
    }
}

fn a_marker_that_only_a_later_file_has_needs_no_x() {
    let scratch = programs();
    scratch.write_executable("wrapper", "#!/bin/sh\n./app hd\n");
    for backend in ["ptrace", "jump", "auto"] {
        assert_exact(script(&scratch, backend, "-e app:hit -- ./wrapper"), 2);
    }
    script(&scratch, "auto", "-e other:nothing -- ./wrapper").exits(2).says("there is no marker");
    let mistyped = script(&scratch, "auto", "-e app:hti -- ./app h").exits(2).says("did you mean");
    assert_eq!(mistyped.stdout, "");
}

/// `plug` is two edits from the C library's `dup`.
fn a_plug_in_function_is_not_taken_for_a_mistyped_one() {
    let source = r#"#include <dlfcn.h>
        int main(void) { ((void (*)(int))dlsym(dlopen("./plug.so", RTLD_NOW), "plug"))(7); }"#;
    let scratch = app(source, &["-ldl"]);
    let plug_in = scratch.write("plug.c", "void plug(int n) {}");
    scratch.compile("gcc", plug_in, &["-shared", "-fPIC"], "plug.so");
    assert_eq!(seen(&script(&scratch, "auto", "-e 'fn:plug(arg1: i32)' -- ./app").exits(0)), [7]);
    script(&scratch, "auto", "-e fn:plup -- ./app").exits(2).says("did you mean");
}

fn old_offsets_never_meet_the_bytes_of_an_overwritten_file(backend: &str) {
    let line =
        "-e app:hit -- sh -c './copy h; cp -p padded copy; ./copy hh; cp app copy; ./copy h'";
    let ran = script(&programs(), backend, line);
    assert_eq!(fired(&ran), [101, 101, 101, 102], "{ran:?}");
    if backend == "perf" {
        assert_eq!(seen(&ran.exits(1).says("copy was opened to be overwritten")), [101]);
    } else {
        assert_exact(ran, 4);
    }
}

fn touch_is_no_overwrite_and_hides_none(backend: &str) {
    // The pause lets the tracer see the broken lease before anything else happens.
    let touched = "./copy h; touch copy; sleep 0.2; ./copy hh; touch copy";
    let ran = script(&programs(), backend, &format!("-e app:hit -- sh -c '{touched}'"));
    let is_noted = ran.stderr.contains("copy for writing without waiting failed");
    assert_eq!(is_noted, backend == "perf", "{ran:?}");
    assert_exact(ran, 3);
    let line = format!("-e app:hit -- sh -c '{touched}; sleep 0.2; cp -p padded copy; ./copy h'");
    let ran = script(&programs(), backend, &line);
    assert_eq!(fired(&ran), [101, 101, 101, 102], "{ran:?}");
    if backend == "perf" {
        assert_eq!(seen(&ran.exits(1).says("copy was opened to be overwritten")), [101, 101, 102]);
    } else {
        assert_exact(ran, 4);
    }
}

/// A file that is open for writing gets no lease, as on NFS.
fn without_a_lease_touch_is_told_from_a_write() {
    let scratch = programs();
    let trace = |change: &str| {
        let command = format!("sh -c './app h; {change} plugin.so' 3>>plugin.so");
        script(&scratch, "perf", &format!("-e app:hit -x plugin.so -- {command}"))
    };
    assert_exact(trace("touch"), 1);
    trace("cp padded").exits(1).says("plugin.so was opened to be overwritten");
}

fn a_program_that_moves_its_code_keeps_its_hits_or_is_told_why(backend: &str) {
    let scratch = programs();
    // Loading a library makes ptrace look at the mappings again.
    let copied = script(&scratch, backend, "-e app:hit -x plugin.so -- ./app hMdh");
    if backend == "perf" {
        copied.exits(1).says("incomplete: the command died of SIGTRAP");
    } else {
        assert_exact(copied, 4);
    }
    let from_file = script(&scratch, backend, "-e app:hit -- ./app hF").exits(1).says("anonymous");
    assert_eq!(fired(&from_file).len(), 2);
    script(&scratch, backend, "-e app:hit -- ./app Feh").exits(1).says("anonymous");
}

fn a_library_is_armed_before_its_ifunc_resolver_runs() {
    let ran = script(&programs(), "ptrace", "-e app:resolve -x plugin.so -- ./app d").exits(0);
    // It runs for each relocation, and on aarch64 the linker makes a second for the PLT.
    let relocations = if IS_X86_64 { 1 } else { 2 };
    assert_eq!(ran.json_lines().len(), relocations, "{ran:?}");
}

fn code_that_is_mapped_by_hand_is_a_gap() {
    script(&programs(), "ptrace", "-e app:hit -- ./app H")
        .exits(1)
        .says("without the system's loader");
}

fn a_provider_may_be_called_fn_or_ret(backend: &str) {
    let source = "void enter(void) { STAP_PROBE1(fn, enter, 1); }
        int main(void) { enter(); STAP_PROBE1(shop, sale, 2); STAP_PROBE1(ret, leave, 3); }";
    let scratch = app(source, &[]);
    let hits = |words: &str| script(&scratch, backend, &format!("{words} -- ./app")).exits(0);
    assert_eq!(seen(&hits("")), [1, 2, 3]);
    assert_eq!(seen(&hits("-e %fn:enter")), [1]);
    let function = hits("-e fn:enter").json_lines();
    assert!(function.len() == 1 && function[0]["args"]["arg1"].is_null(), "{function:?}");
}

fn calls_of(wrapper: &str) -> sdt_test_support::Ran {
    let scratch: Scratch =
        app("void work(void) {} int main(void) { work(); }", &["-finstrument-functions"]);
    shell(&scratch, &format!("sdt-trace calls --instrument fast -- sh -c './app; {wrapper} ./app'"))
        .run()
}

fn a_descendant_that_clears_its_environment_is_a_gap_in_the_calls() {
    calls_of("env X=1").exits(0);
    calls_of("env -i").exits(1).says("it had no hooks");
    calls_of("LD_PRELOAD=").exits(1).says("it had no hooks");
}

fn a_descendant_that_changes_user_is_a_gap_and_gets_no_loader_error() {
    let ran = calls_of(AS_NOBODY).exits(1).says("it had no hooks");
    assert!(!ran.stderr.contains("ld.so"), "{}", ran.stderr);
}
