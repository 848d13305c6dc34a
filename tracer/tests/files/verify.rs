//! Traces programs, and holds the hits against what each program printed (see `say.h`).

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use sdt_test_support::{Ran, Run};
use serde_json::{Value as Json, json};

use crate::{forms, readelf, scratch, sdt_trace, text};

/// A program to run, and the file that holds its markers.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub(crate) path: PathBuf,
    pub(crate) marked: PathBuf,
}

impl From<PathBuf> for Program {
    fn from(path: PathBuf) -> Self {
        Self { marked: path.clone(), path }
    }
}

pub(crate) struct Traced {
    backend: &'static str,
    programs: Vec<Program>,
    hits: Vec<Json>,
    pub(crate) ran: Ran,
}

/// Runs the programs one after another, in one capture, since starting one is what takes time.
pub(crate) fn trace(backend: &'static str, events: &[&str], programs: &[Program]) -> Traced {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let output = scratch().path(&format!("hits-{}", RUNS.fetch_add(1, Ordering::Relaxed)));
    let mut command = sdt_trace(&["script", "--format=jsonl", "--backend", backend]);
    command.arg("-o").arg(&output);
    command.args(events.iter().flat_map(|event| ["-e", event]));
    command.args(programs.iter().flat_map(|program| ["-x", text(&program.marked)]));
    let script = r#"for program; do echo next; "$program" || echo "0 failed $?"; done"#;
    command.args(["--", "sh", "-c", script, "sh"]);
    let ran = command.args(programs.iter().map(|program| &program.path)).run();
    let lines = std::fs::read_to_string(output).unwrap_or_else(|_| panic!("no output: {ran:#?}"));
    let lines = lines.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
    let hits = lines.filter(|line| line.get("event").is_some()).collect();
    Traced { backend, programs: programs.to_vec(), hits, ran }
}

impl Traced {
    /// Asserts that the hits are those that the programs printed, and that the run was complete.
    #[track_caller]
    pub(crate) fn agrees(self) -> Ran {
        self.agrees_on(|_| true).exits(0)
    }

    /// Asserts the same of the markers that `traced` picks, and that there is no other hit.
    #[track_caller]
    pub(crate) fn agrees_on(self, traced: impl Fn(&str) -> bool) -> Ran {
        let mut by_pid: BTreeMap<String, Vec<&Json>> = BTreeMap::new();
        for hit in &self.hits {
            by_pid.entry(hit["pid"].to_string()).or_default().push(hit);
        }
        let outputs: Vec<&str> = self.ran.stdout.split("next\n").skip(1).collect();
        assert_eq!(outputs.len(), self.programs.len(), "{:#?}", self.ran);
        let mut faults = Vec::new();
        for (program, output) in self.programs.iter().zip(outputs) {
            let lines = output.lines().map(|line| line.split(' ').collect::<Vec<_>>());
            let said: Vec<_> = lines.filter(|line| line[0] == "0" || traced(line[1])).collect();
            assert!(!said.is_empty(), "{} printed no hit", program.path.display());
            let hits = by_pid.remove(said[0][0]).unwrap_or_default();
            let found = self.differences(&program.marked, &said, &hits);
            faults.extend(found.iter().map(|fault| format!("{}: {fault}", program.path.display())));
        }
        faults.extend(by_pid.values().flatten().map(|hit| format!("nobody fired {hit}")));
        assert!(faults.is_empty(), "\n{}\n{}", faults.join("\n"), self.ran.stderr);
        self.ran
    }

    fn differences(&self, file: &Path, said: &[Vec<&str>], hits: &[&Json]) -> Vec<String> {
        let fired: Vec<&str> = said.iter().map(|line| line[1]).collect();
        let seen: Vec<&str> = hits.iter().map(|hit| hit["event"].as_str().unwrap()).collect();
        if fired != seen {
            return vec![format!("fired {fired:?}, but the hits are {seen:?}")];
        }
        let notes = std::cell::LazyCell::new(|| readelf::notes(file));
        let symbols = std::cell::LazyCell::new(|| readelf::symbols(file));
        let is_unique = |name: &str| symbols.iter().filter(|symbol| symbol.2 == name).count() == 1;
        let mut faults = Vec::new();
        for (line, hit) in said.iter().zip(hits) {
            let marker = line[1];
            let values = &line[2..];
            let args = hit["args"].as_object().unwrap();
            if args.len() != values.len() {
                faults.push(format!("{marker} had the values {values:?}, but the hit is {hit}"));
            }
            for (at, (got, value)) in args.values().zip(values).enumerate() {
                if *got == expected(value) {
                    continue;
                }
                let sites = notes.iter().filter(|note| note.marker == marker);
                let operands: Vec<&str> =
                    sites.filter_map(|note| split_arguments(&note.arguments).nth(at)).collect();
                let has_reason = got["unreadable"].as_str().is_some_and(|why| !why.is_empty());
                let excused = |operand: &&str| is_out_of_reach(operand, self.backend, is_unique);
                if !(has_reason && operands.iter().any(excused)) {
                    faults.push(format!("{marker} {operands:?} was {value}, but read as {got}"));
                }
            }
        }
        faults
    }
}

/// A printed value, as JSON Lines spell it.
fn expected(value: &str) -> Json {
    let bits = |hex| u64::from_str_radix(hex, 16).unwrap();
    match value.split_once(':') {
        Some(("str", text)) => json!(text),
        Some(("bytes", hex)) => json!({ "bytes": hex }),
        Some(("f32", hex)) => float(f32::from_bits(bits(hex) as u32)),
        Some(("f64", hex)) => float(f64::from_bits(bits(hex))),
        _ => serde_json::from_str(value).unwrap(),
    }
}

/// A number goes through text, as the tracer's has, since parsing it may round.
fn float(x: impl serde::Serialize + std::fmt::Debug) -> Json {
    match serde_json::from_str(&serde_json::to_string(&x).unwrap()).unwrap() {
        Json::Null => json!({ "float": format!("{x:?}") }),
        number => number,
    }
}

/// Whether *unreadable* is a right answer for `SIZE@OPERAND`.
fn is_out_of_reach(argument: &str, backend: &str, is_unique: impl Fn(&str) -> bool) -> bool {
    let (size, operand) = argument.split_once('@').unwrap();
    let size: i32 = size.trim_end_matches('f').parse().unwrap();
    let reach = forms::classify(operand);
    let for_anyone =
        (size.abs() > 8 && reach.is_register) || reach.symbol.is_some_and(|name| !is_unique(name));
    for_anyone || (backend == "perf" && reach.is_beyond_uprobes)
}

/// Splits at the spaces that are not inside brackets.
fn split_arguments(text: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    text.split(move |c: char| {
        is_inside = c == '[' || (is_inside && c != ']');
        c == ' ' && !is_inside
    })
}
