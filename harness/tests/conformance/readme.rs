//! The README's commands work, and print what it shows.

use std::process::Command;

use sdt_test_support::{Need, Page, Ran, Run, Scratch, Tests, test, workspace};

use crate::SDT_CHECK;

const PYTHON: Need = Need::File("/usr/bin/python3.11");

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(the_first_command_prints_what_the_readme_shows).needs(Need::Perf),
        test!(the_readme_s_finding_is_real).needs(PYTHON),
        test!(every_link_in_the_manual_leads_somewhere),
    ]
}

#[track_caller]
fn assert_shows(ran: &Ran, shown: &str) {
    let mut printed = ran.stdout.lines();
    for line in shown.lines().filter(|&line| line != "…") {
        assert!(printed.any(|it| it == line), "no line {line:?} in\n{}", ran.stdout);
    }
}

fn the_first_command_prints_what_the_readme_shows() {
    let readme = Page::open("README.md");
    let commands = &readme.blocks("sh")[0];
    let (_, args) = commands.lines().next().unwrap().split_once(" -- ").unwrap();
    let ran = Command::new(SDT_CHECK).args(args.split(' ')).current_dir(workspace()).run();
    assert_shows(&ran.exits(0), &readme.blocks("text")[0]);
}

fn the_readme_s_finding_is_real() {
    for (command, shown) in Page::open("README.md").examples() {
        assert_shows(&Scratch::checkout().shell(SDT_CHECK, &command).run().exits(1), &shown);
    }
}

fn every_link_in_the_manual_leads_somewhere() {
    let pages = workspace().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let anchor = |line: &str| {
        let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        Some(heading.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', ""))
    };
    for page in pages.chain([workspace().join("README.md")]) {
        for rest in std::fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = std::fs::read_to_string(&target).unwrap_or_default();
            let has_part = part.is_empty() || text.lines().filter_map(anchor).any(|it| it == part);
            assert!(target.exists() && has_part, "{link} in {page:?}");
        }
    }
}
