//! Runs the commands in the manual, as they stand there.

use sdt_test_support::{Page, Run, Scratch};

use crate::common::SDT_TRACE;

pub(crate) fn recipe(heading: &str) -> Vec<String> {
    Page::open("docs/recipes.md").section(heading).blocks("sh")
}

pub(crate) fn the_examples_in_the_manual_print_what_it_shows() {
    let scratch = Scratch::checkout();
    let pages = ["latency", "count", "causes"].map(|it| Page::open(&format!("docs/{it}.md")));
    for (command, shown) in pages.iter().flat_map(Page::examples) {
        assert_eq!(scratch.shell(SDT_TRACE, &command).run().exits(1).stdout, shown, "{command}");
    }
}

pub(crate) fn the_leak_recipe_finds_the_stack_and_the_exact_bytes() {
    let ran = Scratch::checkout().shell(SDT_TRACE, &recipe("A leak").concat()).run().exits(0);
    let leaked = ran.stderr.lines().find_map(|line| line.strip_prefix("leaked ")).unwrap();
    let stack = ran.stdout.split(&format!("\n{leaked} in 10 objects still held (100.0%)\n")).nth(1);
    let frames =
        stack.expect(&ran.stdout).lines().filter_map(|line| line.split_whitespace().next());
    assert_eq!(frames.take(4).collect::<Vec<_>>(), ["malloc", "copy_name", "open_session", "main"]);
    ran.says("leak.c:13");
}

pub(crate) fn the_python_recipe_counts_every_collection_by_generation(backend: &str) {
    let script = recipe("Python").concat();
    let script = script.replace("sdt-trace delay", &format!("sdt-trace delay --backend {backend}"));
    let ran = Scratch::checkout().shell(SDT_TRACE, &script).run().exits(0);
    let counted = ran.stderr.lines().find(|line| line.starts_with(char::is_numeric)).unwrap();
    let mut rows: Vec<Vec<&str>> = (ran.stdout.lines())
        .filter_map(|line| line.strip_prefix("python:gc__start => python:gc__done"))
        .map(|row| row.split_whitespace().take(2).collect())
        .collect();
    rows.sort();
    let expected = ["0", "1", "2"].into_iter().zip(counted.split(' '));
    assert_eq!(rows, expected.map(|(generation, count)| [generation, count]).collect::<Vec<_>>());
    assert!(!ran.stdout.contains("unpaired"), "{}", ran.stdout);
}

pub(crate) fn the_jvm_recipe_times_each_pause() {
    let ran = Scratch::checkout().shell(SDT_TRACE, &recipe("The JVM").concat()).run().exits(0);
    let row = ran.stdout.lines().find(|line| line.contains("\"G1CollectFull\""));
    let mut cells = row.expect(&ran.stdout).split_whitespace();
    assert_eq!(cells.nth(4), Some("3"), "{}", ran.stdout);
}

pub(crate) fn the_ruby_recipe_counts_calls_only_with_a_tracepoint() {
    let script = recipe("Ruby").concat();
    let calls = |script: &str| {
        let ran = Scratch::checkout().shell(SDT_TRACE, script).run();
        let row = ran.stdout.lines().find(|line| line.contains("\"fib\""))?;
        row.split_whitespace().nth(4).map(str::to_owned)
    };
    assert_eq!(calls(&script).as_deref(), Some("177"));
    assert_eq!(calls(&script.replace("TracePoint.new {}.enable", "")), None);
}
