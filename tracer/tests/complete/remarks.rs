//! Each kind of note or gap is said once, with a count and a few examples.

use sdt_test_support::{Need, Run, Scratch, Tests, on_backends, test};
use serde_json::Value as Json;

use crate::{app, shell};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(dead_sites_share_one_note).needs(Need::Program("ld.lld")),
        test!(sites_that_stay_traps_share_one_note_and_each_is_marked)
            .needs(Need::Jump)
            .needs(Need::X86_64),
    ]
}

/// The notes of a live run, which must also be those of its recording.
fn notes(scratch: &Scratch, backend: &str) -> Vec<String> {
    let run = |line: &str| shell(scratch, line).run().exits(0);
    let live = run(&format!("sdt-trace count --format json --backend {backend} -- ./app")).json();
    run(&format!("sdt-trace record --backend {backend} -o run.trace -- ./app"));
    assert_eq!(run("sdt-trace count --format json -i run.trace").json()["notes"], live["notes"]);
    let text = |note: &Json| note.as_str().unwrap().to_owned();
    live["notes"].as_array().unwrap().iter().map(text).collect()
}

fn dead_sites_share_one_note(backend: &str) {
    // The linker drops each of these functions, and keeps its note.
    let unused: String =
        (0..150).map(|n| format!("void f{n}(void) {{ DTRACE_PROBE(app, dead{n}); }}\n")).collect();
    let source = format!("{unused} int main(void) {{ DTRACE_PROBE(app, live); }}");
    let scratch = app(&source, &["-fuse-ld=lld", "-ffunction-sections", "-Wl,--gc-sections"]);
    let mut notes = notes(&scratch, backend);
    notes.retain(|note| note.contains("not armed"));
    let [note] = &notes[..] else { panic!("{notes:?}") };
    assert!(note.starts_with("150 sites were not armed") && note.contains("app:dead0 "), "{note}");
    assert!(note.ends_with("; and 147 more"), "{note}");
}

fn sites_that_stay_traps_share_one_note_and_each_is_marked() {
    // No code moves in a function that has an indirect jump.
    const JUMP: &str = r#"asm volatile("lea 1f(%%rip), %%rax; jmp *%%rax; 1:" ::: "rax");"#;
    let site = |n: u32| format!("DTRACE_PROBE(app, m{n}); {JUMP}\n");
    let [first, second] = [0..100, 100..150].map(|range| range.map(site).collect::<String>());
    // The pause has the count sent to the tracer more than once.
    let source =
        format!("#include <unistd.h>\nint main(void) {{ {first} usleep(200000); {second} }}");
    let scratch = app(&source, &["-O1"]);
    let notes = notes(&scratch, "jump");
    let [note] = &notes[..] else { panic!("{notes:?}") };
    assert!(note.starts_with("150 sites stopped their thread"), "{note}");
    let hits = shell(&scratch, "sdt-trace script --format jsonl -i run.trace").run().json_lines();
    assert_eq!(hits.iter().filter(|hit| hit["trapped"] == true).count(), 150);
}
