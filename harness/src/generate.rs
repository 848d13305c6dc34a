//! Writes a contract that passes today.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Component, Path, PathBuf};

use nix::sys::signal::Signal;
use sdt_tracer::internal::{During, is_same_file, safe};
use sdt_tracer::{Backend, ElfFile, Error, Launch, Result, Site, Status};

use crate::contract::{Contract, Source, VERSION};
use crate::files::{self, Files};
use crate::lint;
use crate::report::{Code, Verdict};
use crate::rules::{program, statics};
use crate::sandbox::Observed;
use crate::scenario::Runner;

/// A count is written down only if this many runs agree on it.
const RUNS: usize = 3;

/// The words by which projects tell the two markers of a span apart.
const OPENERS: [&str; 4] = ["start", "begin", "enter", "entry"];
const CLOSERS: [&str; 7] = ["done", "end", "return", "exit", "stop", "finish", "leave"];

/// `text` as a TOML string, with control characters escaped.
fn string(text: &str) -> String {
    let escaped = text.chars().map(|c| match c.to_string() {
        plain if matches!(c, '"' | '\\') => format!("\\{plain}"),
        plain if safe(&plain) == plain => plain,
        _ => format!("\\u{:04x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| string(item.as_ref())).collect();
    format!("[{}]", items.join(", "))
}

/// How a contract in `directory` names the existing file `path`.
fn relative(path: &Path, directory: &Path) -> Result<String> {
    let mut named = path.to_owned();
    if path.is_relative() {
        // The last part stays as it is, since a link such as `libfoo.so` outlives its target.
        let (parent, name) = path.parent().zip(path.file_name()).unwrap_or((path, "".as_ref()));
        let whole = fs::canonicalize(Path::new(".").join(parent))?.join(name);
        let common =
            whole.components().zip(directory.components()).take_while(|(a, b)| a == b).count();
        let up = directory.components().skip(common).map(|_| Component::ParentDir);
        named = up.chain(whole.components().skip(common)).collect();
    }
    named.into_os_string().into_string().map_err(|_| {
        Error::new(format!("a contract cannot name {}, which is not UTF-8", path.display()))
    })
}

/// The contract for `binary`, to be saved in `directory`. With a command, it has a scenario.
pub(crate) fn contract(
    binary: &Path,
    command: &[String],
    directory: &Path,
    backend: Backend,
) -> Result<String> {
    let directory = fs::canonicalize(Path::new(".").join(directory))
        .during(|| format!("cannot write in {}", directory.display()))?;
    let found = files::locate(binary, Path::new(""))?;
    let files = Files::open(std::slice::from_ref(&found))?;
    let file = files.binary();
    if let Some(finding) = lint::no_markers(file) {
        let remedy = "build with markers turned on; if they are in a library, name that file";
        return Err(Error::new(finding.message).with_remedy(remedy));
    }
    let name =
        if found == binary { relative(binary, &directory)? } else { binary.display().to_string() };
    let mut text = format!(
        "# Check it with `sdt-check run`. Give the arguments names of your own, and pointers the type\n\
         # ptr, str or bytes[N].\n\
         version = {VERSION}\nbinary = {}\n",
        string(&name)
    );
    if can_be_exhaustive(&files) {
        text += "exhaustive = true\n";
    }
    for marker in file.markers().iter() {
        text += &entry(file, &marker.sites);
    }
    if command.is_empty() {
        return Ok(text);
    }
    text += &scenario_head(command, file, &directory)?;
    Ok(Trial::run(&text, &files, directory, backend)?
        .into_iter()
        .fold(text, |text, part| text + &part))
}

/// Whether listing the binary's own markers lists all that `exhaustive` would ask for.
fn can_be_exhaustive(files: &Files) -> bool {
    let ours: BTreeSet<&str> = files.binary().sites().iter().map(|site| &*site.provider).collect();
    let mut linked = files.all[1..].iter().flat_map(ElfFile::sites);
    files.missing.is_empty() && !linked.any(|site| ours.contains(&*site.provider))
}

fn entry(file: &ElfFile, sites: &[&Site]) -> String {
    let mut text = format!("\n[markers.{}]\n", string(&sites[0].marker()));
    let first = &sites[0].args;
    if sites.iter().any(|site| lint::signature(site) != lint::signature(sites[0])) {
        let _ = writeln!(text, "# Its sites disagree: {}.", lint::signatures(sites));
    }
    if sites.iter().all(|site| site.args.len() == first.len()) {
        let args = first.iter().enumerate().map(|(at, arg)| {
            let can_be_written = arg.ty.to_string().parse::<sdt_tracer::Type>().is_ok();
            match can_be_written && sites.iter().all(|site| site.args[at].ty == arg.ty) {
                true => format!("arg{}: {}", at + 1, arg.ty),
                false => format!("arg{}", at + 1),
            }
        });
        let _ = writeln!(text, "args = {}", list(args));
    }
    let faults = lint::faults(file, sites).into_iter().chain(lint::no_base(file, sites));
    let allow: Vec<Code> =
        faults.map(|fault| fault.code).filter(|code| Code::ALLOWABLE.contains(code)).collect();
    if !allow.is_empty() {
        let allow = list(allow.into_iter().map(Code::name));
        let _ = writeln!(text, "allow = {allow}  # `sdt-check lint` says how to fix it");
    }
    text
}

fn scenario_head(command: &[String], file: &ElfFile, directory: &Path) -> Result<String> {
    // The scenario runs in a scratch directory, where relative paths would lead nowhere.
    let anchored = |word: &String| {
        let path = Path::new(word);
        match path.is_relative() && word.contains(['/', '.']) && path.exists() {
            true => relative(path, directory).map(|path| format!("${{SDT_CONTRACT_DIR}}/{path}")),
            false => Ok(word.clone()),
        }
    };
    let words: Vec<String> = command.iter().map(anchored).collect::<Result<_>>()?;
    let line = match is_same_file(&Launch::new(&command[0]).program()?, file.path()) {
        true => format!("args = {}", list(&words[1..])),
        false => format!("command = {}", list(&words)),
    };
    Ok(format!("\n[[scenario]]\nname = \"first run\"\n{line}\n"))
}

/// A few runs of the scenario, against which candidate rules are tried.
struct Trial<'a> {
    head: &'a str,
    runner: Runner<'a>,
    runs: Vec<Observed>,
}

fn parse(text: String) -> Result<Contract> {
    Contract::parse(&Source { path: PathBuf::from("the new contract"), text })
}

impl Trial<'_> {
    /// What to append to `head`, which ends in a scenario with no rules.
    fn run(head: &str, files: &Files, directory: PathBuf, backend: Backend) -> Result<Vec<String>> {
        let contract = parse(head.to_owned())?;
        let rows = statics::check(&contract, files).rows;
        let runner = Runner {
            rules: &contract.markers,
            rows: &rows,
            files,
            directory,
            backend,
            buffer: None,
        };
        let runs = (0..RUNS).map(|_| runner.trace(&contract.scenarios[0], backend));
        let trial = Trial { head, runs: runs.collect::<Result<_>>()?, runner };
        let mut parts = Vec::from_iter(trial.exit()?);
        let fired = trial.expects(&mut parts)?;
        parts.extend(trial.pairs(&fired)?);
        Ok(parts)
    }

    fn exit(&self) -> Result<Option<String>> {
        let first = &self.runs[0];
        if let Some(gap) = self.runs.iter().flat_map(|run| &run.gaps).next() {
            return Err(Error::new(format!("events are missing: {gap}"))
                .with_remedy("name a command that does less, or use --backend ptrace"));
        }
        let steady = self.runs.iter().all(|run| run.status() == first.status());
        match first.status().filter(|_| steady) {
            Some(Status::Exited(0)) => Ok(None),
            Some(Status::Exited(code)) => Ok(Some(format!("exit = {code}\n"))),
            Some(Status::Killed(signal)) => {
                Ok(Some(format!("exit = \"{}\"\n", Signal::try_from(signal)?)))
            }
            None => {
                let endings: Vec<String> = self.runs.iter().map(program::ending).collect();
                Err(Error::new(format!("the command {}", endings.join(", then ")))
                    .with_remedy("name a command that ends by itself, in the same way each time"))
            }
        }
    }

    /// Adds an `expect` for each marker that fired in every run, and returns their names.
    fn expects(&self, parts: &mut Vec<String>) -> Result<Vec<&str>> {
        let facts: Vec<_> = self.runs.iter().map(|run| self.runner.facts(run)).collect();
        let mut fired = Vec::new();
        for (id, rule) in self.runner.rules.iter() {
            let counts: Vec<usize> = facts.iter().map(|facts| facts.hits[id].len()).collect();
            if counts.contains(&0) {
                continue;
            }
            parts.push(format!("\n[[scenario.expect]]\nmarker = {}\n", string(&rule.name)));
            parts.extend((counts == [counts[0]; RUNS]).then(|| format!("count = {}\n", counts[0])));
            fired.push(&*rule.name);
        }
        if fired.is_empty() {
            let ending = program::ending(&self.runs[0]);
            let words = self.runs[0].stderr.tail().join(" | ");
            return Err(Error::new(format!("the command fired no marker, and {ending}: {words}"))
                .with_remedy(
                    "it runs in an empty directory and with no network: give it whole paths",
                ));
        }
        Ok(fired)
    }

    /// A `pair` for markers that are named like one, and paired in every run.
    fn pairs(&self, fired: &[&str]) -> Result<Vec<String>> {
        let mut candidates = Vec::new();
        for &start in fired {
            let stems = OPENERS.iter().filter_map(|opener| start.strip_suffix(opener));
            let ends = stems.flat_map(|stem| CLOSERS.map(|closer| format!("{stem}{closer}")));
            candidates.extend(ends.filter(|end| fired.contains(&&**end)).map(|end| {
                format!("\n[[scenario.pair]]\nstart = {}\nend = {}\n", string(start), string(&end))
            }));
        }
        // A pair with no other keys makes one check, so the checks line up with the candidates.
        let contract = parse(format!("{}{}", self.head, candidates.concat()))?;
        let checks: Vec<_> = self
            .runs
            .iter()
            .map(|run| contract.scenarios[0].check_hits(&self.runner.facts(run)))
            .collect();
        let holds = |at: usize| checks.iter().all(|checks| checks[at].verdict() == Verdict::Passed);
        Ok((0..).zip(candidates).filter_map(|(at, pair)| holds(at).then_some(pair)).collect())
    }
}
