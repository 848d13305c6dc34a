//! `examples/slow_callers.rs`, run as its comment says.

use std::process::Command;

use sdt_test_support::{Run, Scratch, workspace};

const PROGRAM: &str = "
    #include <sys/sdt.h>
    void load(void) { DTRACE_PROBE(app, begin); DTRACE_PROBE(app, end); }
    void store(void) { DTRACE_PROBE(app, begin); DTRACE_PROBE(app, end); }
    int main(int count, char **words) {
        load(), load(), store();
        if (count > 1) DTRACE_PROBE(app, abort);
    }";

pub(crate) fn an_analysis_of_ones_own_names_functions_and_marks_its_gap() {
    let scratch = Scratch::default();
    let app = scratch.compile("gcc", scratch.write("app.c", PROGRAM), &[], "app");
    let mut example = Command::new(env!("CARGO"));
    example.current_dir(workspace()).args(["run", "--quiet", "--example", "slow_callers", "--"]);
    example.args(["app:begin", "app:end", "app:abort"]).arg(app);
    let stdout = example.run().exits(0).stdout;
    let rows: Vec<&str> = stdout.lines().map(|line| line.split(',').next().unwrap()).collect();
    assert_eq!(rows, [r#""load": 2 spans"#, r#""store": 1 spans"#]);
    example.arg("abort").run().exits(1).says("1 spans were aborted");
}
