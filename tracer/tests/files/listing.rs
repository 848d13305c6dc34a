//! `sdt-trace list` against readelf, nm and ldd.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sdt_test_support::debian::LIBSTDCXX;
use sdt_test_support::{Need, Run, Tests, test};
use serde_json::Value as Json;

use crate::readelf::{self, Note};
use crate::{GCC, SDT_H, scratch, sdt_trace, source, text};

const POSTGRES: &str = "/usr/lib/postgresql/15/bin/postgres";
const REAL_FILES: [(&str, &str); 3] =
    [("python", "/usr/bin/python3.11"), ("postgres", POSTGRES), ("libstdc++", LIBSTDCXX)];

pub(crate) fn tests() -> Vec<Tests> {
    let real = REAL_FILES.map(|(name, path)| {
        let body = move || check_real_file(Path::new(path));
        Tests::one(format!("the_list_agrees_with_readelf::{name}"), body).needs(Need::File(path))
    });
    let built = [
        test!(libs_follows_the_runpath_and_reports_a_missing_library),
        test!(funcs_agrees_with_nm),
        test!(a_process_lists_the_library_that_it_loaded_even_once_deleted),
    ];
    let built = built.map(|test| test.needs(GCC).needs(SDT_H));
    let libs = test!(libs_agrees_with_ldd).needs(Need::File(POSTGRES));
    real.into_iter().chain(built).chain([libs]).collect()
}

fn list(args: &[&str]) -> Vec<Json> {
    let mut json = sdt_trace(&["list", "--format=json"]).args(args).run().exits(0).json();
    serde_json::from_value(json["files"].take()).unwrap()
}

fn array(json: &Json) -> &[Json] {
    json.as_array().unwrap()
}

fn name(marker: &Json) -> String {
    format!("{}:{}", marker["provider"].as_str().unwrap(), marker["name"].as_str().unwrap())
}

/// Each site that `list` shows, with its marker's name.
pub(crate) fn sites(file: &Path) -> Vec<(String, Json)> {
    let files = list(&[text(file)]);
    (array(&files[0]["markers"]).iter())
        .flat_map(|marker| array(&marker["sites"]).iter().map(|site| (name(marker), site.clone())))
        .collect()
}

pub(crate) fn assert_agrees_with_readelf(file: &Path) {
    let argument = |arg: &Json| {
        let (class, bits) = arg["type"].as_str().unwrap().split_at(1);
        let sign = if class == "i" { "-" } else { "" };
        let float = if class == "f" { "f" } else { "" };
        let bytes = bits.parse::<u32>().unwrap() / 8;
        format!("{sign}{bytes}{float}@{}", arg["operand"].as_str().unwrap())
    };
    let note = |(marker, site): (String, Json)| Note {
        marker,
        address: site["address"].as_u64().unwrap(),
        semaphore: site["semaphore"].as_u64().unwrap_or(0),
        arguments: array(&site["args"]).iter().map(argument).collect::<Vec<_>>().join(" "),
    };
    let mut listed: Vec<Note> = sites(file).into_iter().map(note).collect();
    let mut expected = readelf::notes(file);
    assert!(!expected.is_empty(), "readelf finds no marker in {}", file.display());
    listed.sort();
    expected.sort();
    assert_eq!(listed, expected);
}

fn check_real_file(file: &Path) {
    assert_agrees_with_readelf(file);
    let bytes = std::fs::read(file).unwrap();
    for (marker, site) in sites(file) {
        let code = bytes[site["file_offset"].as_u64().unwrap() as usize];
        assert_eq!((code, site["nop"].as_bool()), (0x90, Some(true)), "{marker}");
    }
    let names: BTreeSet<_> =
        readelf::notes(file).iter().map(|note| format!("%{}", note.marker)).collect();
    let output = sdt_trace(&["list"]).arg(file).run().exits(0).stdout;
    let expected: Vec<_> = [format!("{}:", file.display())].into_iter().chain(names).collect();
    assert_eq!(output.lines().collect::<Vec<_>>(), expected);
}

fn real_path(path: &str) -> PathBuf {
    std::fs::canonicalize(path).unwrap()
}

fn paths(files: &[Json]) -> BTreeSet<PathBuf> {
    files.iter().map(|file| real_path(file["path"].as_str().unwrap())).collect()
}

fn libs_agrees_with_ldd() {
    let ldd = Command::new("ldd").arg(POSTGRES).run().exits(0).stdout;
    let loaded = ldd.split_whitespace().filter(|word| word.starts_with('/')).chain([POSTGRES]);
    let mut loaded: BTreeSet<PathBuf> = loaded.map(real_path).collect();
    assert_eq!(paths(&list(&["--libs", "--funcs", "-e", "fn:main", POSTGRES])), loaded);
    loaded.retain(|file| !readelf::notes(file).is_empty());
    assert!(loaded.len() > 1, "postgres links libstdc++, which has markers");
    assert_eq!(paths(&list(&["--libs", POSTGRES])), loaded);
}

fn library(name: &str) -> PathBuf {
    scratch().compile("gcc", source("linked.c"), &["-shared", "-fPIC"], name)
}

const MARKERS: &str = "%c:guarded\n%c:plain\n%c:variable\n";

fn libs_follows_the_runpath_and_reports_a_missing_library() {
    std::fs::create_dir(scratch().path("private")).unwrap();
    let library = library("private/libneeded.so");
    let flags = ["-DFIRE=fire_c", "-Lprivate", "-lneeded", "-Wl,-rpath,$ORIGIN/private"];
    let program = scratch().compile("gcc", source("main.c"), &flags, "needy");
    assert!(!sdt_trace(&["list"]).arg(&program).run().exits(0).stdout.contains('%'));
    let list = || sdt_trace(&["list", "--libs"]).arg(&program).run();
    list().exits(0).says(&format!("private/libneeded.so:\n{MARKERS}"));
    std::fs::remove_file(library).unwrap();
    list().exits(1).says("cannot find libneeded.so");
}

fn funcs_agrees_with_nm() {
    let library = library("libfunctions.so");
    let files = list(&["--funcs", text(&library)]);
    let listed: BTreeSet<_> = (array(&files[0]["functions"]).iter())
        .map(|f| (f["address"].as_u64().unwrap(), f["name"].as_str().unwrap().to_owned()))
        .collect();
    let code = readelf::symbols(&library).into_iter().filter(|symbol| "tT".contains(symbol.1));
    assert_eq!(listed, code.map(|(address, _, name)| (address, name)).collect());
    sdt_trace(&["list", "--funcs"]).arg(library).run().exits(0).says("\nfn:fire_c\n");
}

fn a_process_lists_the_library_that_it_loaded_even_once_deleted() {
    let library = library("libloaded.so");
    let mut loader =
        Command::new(scratch().compile("gcc", source("loader.c"), &["-ldl"], "loader"));
    let mut child =
        loader.arg(&library).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let list = || sdt_trace(&["list", "-p", &child.id().to_string()]).run();
    list().exits(0).says(&format!("libloaded.so:\n{MARKERS}"));

    // Only root may open a mapping that has no name. Anyone else must be told what is left out.
    std::fs::remove_file(library).unwrap();
    match list() {
        ran if ran.code == Some(0) => ran.says(MARKERS),
        ran => ran.exits(1).says("libloaded.so"),
    };
    drop(child.stdin.take());
    assert!(child.wait().unwrap().success());
}
