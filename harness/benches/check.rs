//! What `sdt-check` costs: a static check against `readelf`, a scenario over its bare command, and
//! ten times the markers or probes.

use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use sdt_test_support::bench::{self, Row, Unit, medians, seconds};
use sdt_test_support::debian::LIBJVM;
use sdt_test_support::{Need, Run, Scratch};

fn sdt_check(subcommand: &str, file: impl AsRef<Path>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sdt-check"));
    command.arg(subcommand).arg(file.as_ref());
    command
}

/// Builds a program that fires each of `count` markers once. Their names start with `prefix`, and
/// the statement `after` follows each.
fn many_markers(scratch: &Scratch, prefix: &str, after: &str, count: usize) -> PathBuf {
    let name = format!("{prefix}{count}");
    let site = |n: usize| {
        format!(
            "DTRACE_PROBE1(app, {prefix}{}_{}, argc); {after}\n",
            n / 2,
            ["start", "done"][n % 2]
        )
    };
    let sites: String = (0..count).map(site).collect();
    let source = format!(
        "#include <sys/sdt.h>\nvoid f(void) {{}}\nint main(int argc, char **argv) {{\n{sites}}}"
    );
    scratch.compile("gcc", scratch.write("many.c", source), &[], &name)
}

/// Runs `work`, and the processes that it starts, on one CPU. A stop costs three times as much when
/// the scheduler has put tracer and target on different CPUs, and it does so more in long runs.
fn on_one_cpu(work: impl FnOnce()) {
    let this_thread = Pid::from_raw(0);
    let all = sched_getaffinity(this_thread).unwrap();
    let mut one = CpuSet::new();
    one.set(sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(this_thread, &one).unwrap();
    work();
    sched_setaffinity(this_thread, &all).unwrap();
}

/// `init`, `run` and `diff` on ten times the markers, with a rule for each. With `are_traps`, each
/// site lies before an indirect jump, near which no code moves.
fn scaling(scratch: &Scratch, backend: &str, are_traps: bool) {
    const JUMP: &str = r#"asm volatile("lea 1f(%%rip), %%rax; jmp *%%rax; 1:" ::: "rax");"#;
    let (after, what) = if are_traps { (JUMP, "sites that stay traps") } else { ("", "markers") };
    let commands = |count: usize| {
        let program = many_markers(scratch, "old", after, count);
        let mut init = sdt_check("init", &program);
        init.args(["--backend", backend, "--"]).arg(&program);
        let contract = scratch.write(&format!("{count}.toml"), init.run().exits(0).stdout);
        let mut run = sdt_check("run", contract);
        run.args(["--backend", backend]);
        // Every marker is renamed, which is the most work.
        let mut diff = sdt_check("diff", &program);
        diff.arg(many_markers(scratch, "new", after, count)).args(["--allow", "removed"]);
        [init, run, diff]
    };
    let works = [
        Some(format!("`init` under {backend}")),
        Some(format!("`run` under {backend}")),
        (backend == "ptrace").then(|| "`diff`".to_owned()),
    ];
    for ((mut large, mut small), work) in
        commands(10_000).into_iter().zip(commands(1_000)).zip(works)
    {
        let Some(work) = work else { continue };
        let [large, small] = medians(5, [&mut || seconds(&mut large), &mut || seconds(&mut small)]);
        let row = Row::new(format!("10,000 {what}: {work}"), Unit::Seconds, large);
        row.against("a tenth", small).at_most(12.0).print();
    }
}

/// `docs` and a static check, on a provider file with ten times the probes, which the build has.
fn provider_scaling(scratch: &Scratch) {
    let contract = |count: usize| {
        let program = many_markers(scratch, "p", "", count);
        let probes: String = (0..count / 2)
            .map(|n| format!("probe p{n}_start(int a);\nprobe p{n}_done(int a);\n"))
            .collect();
        let provider =
            scratch.write(&format!("p{count}.d"), format!("provider app {{\n{probes}}};\n"));
        let text = format!("version = 1\nbinary = {program:?}\nprovider = {provider:?}\n");
        scratch.write(&format!("p{count}.toml"), text)
    };
    let [large, small] = [50_000, 5_000].map(contract);
    for words in [&["docs"][..], &["run", "--static-only"]] {
        let time = |contract: &Path| seconds(sdt_check(words[0], contract).args(&words[1..]));
        let [large, small] = medians(5, [&mut || time(&large), &mut || time(&small)]);
        let work = format!("50,000 probes in a provider file: `{}`", words.join(" "));
        Row::new(work, Unit::Seconds, large).against("a tenth", small).at_most(12.0).print();
    }
}

fn main() {
    let scratch = Scratch::default();
    on_one_cpu(|| {
        let [perf, jump] = [Need::Perf, Need::Jump].map(|need| [Need::SdtHeader, need]);
        bench::run("scaling-ptrace", &[Need::SdtHeader], || scaling(&scratch, "ptrace", false));
        bench::run("scaling-perf", &perf, || scaling(&scratch, "perf", false));
        bench::run("scaling-jump", &jump, || scaling(&scratch, "jump", false));
        let traps = [Need::SdtHeader, Need::Jump, Need::X86_64];
        bench::run("scaling-traps", &traps, || scaling(&scratch, "jump", true));
        bench::run("scaling-provider", &[Need::SdtHeader], || provider_scaling(&scratch));
    });
    bench::run("check-static", &[Need::File(LIBJVM), Need::Program("readelf")], || {
        let contract = scratch.write("jvm.toml", sdt_check("init", LIBJVM).run().exits(0).stdout);
        let mut readelf = || seconds(Command::new("readelf").args(["-n", LIBJVM]));
        let [ours, peer] =
            medians(21, [&mut || seconds(sdt_check("run", &contract)), &mut readelf]);
        // Twice the peer, or 20 ms, whichever is more.
        Row::new("Check libjvm.so against a contract, statically", Unit::Seconds, ours)
            .against("readelf -n", peer)
            .at_most(f64::max(2.0, 0.020 / peer))
            .print();
    });
    let source = "#include <sys/sdt.h>\nint main(void) { for (int n = 0; n < 10; n++) { \
                  DTRACE_PROBE1(demo, begin, n); DTRACE_PROBE1(demo, end, n); } }";
    for (backend, needs, target) in [("ptrace", &[][..], 0.05), ("perf", &[Need::Perf][..], 0.5)] {
        bench::run(&format!("check-{backend}"), needs, || {
            let demo = scratch.compile("gcc", scratch.write("demo.c", source), &[], "demo");
            let mut init = sdt_check("init", &demo);
            let contract =
                init.args(["--backend", "ptrace", "--"]).arg(&demo).run().exits(0).stdout;
            let contract = scratch.write("demo.toml", contract);
            let mut checked = || seconds(sdt_check("run", &contract).args(["--backend", backend]));
            let [checked, bare] = medians(9, [&mut checked, &mut || seconds(Command::new(&demo))]);
            let work = format!("Time that checking a scenario of 20 hits adds, under {backend}");
            Row::new(work, Unit::Seconds, checked - bare).at_most(target).print();
        });
    }
}
