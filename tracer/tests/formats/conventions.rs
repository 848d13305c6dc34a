use std::fs;
use std::process::Command;

use sdt_test_support::{Need, Run, Scratch, Tests, test};

use crate::{SDT_TRACE, numbered, sdt_trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(every_subcommand_has_examples_and_a_man_page),
        test!(bash_completes_without_the_bash_completion_package),
        test!(fish_completes).needs(Need::Program("fish")),
        test!(zsh_loads_its_completion).needs(Need::Program("zsh")),
        test!(colour_needs_a_terminal_and_no_no_color).needs(Need::Program("script")),
        test!(a_closed_pipe_ends_the_command_quietly),
        test!(a_file_that_is_not_elf_gets_its_cause_and_a_remedy),
    ]
}

fn shell(program: &str, scratch: &Scratch, script: &str) -> Command {
    let mut command = Command::new(program);
    command.args(["-c", script]).env("TRACE", SDT_TRACE).env("HOME", scratch.dir());
    command.current_dir(scratch.dir());
    command
}

fn every_subcommand_has_examples_and_a_man_page() {
    let scratch = Scratch::default();
    sdt_trace(&scratch, &["man", "pages"]).exits(0);
    let help = sdt_trace(&scratch, &["--help"]).exits(0).says("Examples:").stdout;
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let names = listed.lines().filter_map(|line| line.split_whitespace().next());
    let names: Vec<&str> = names.filter(|&name| name != "help").collect();
    assert!(names.contains(&"record"), "{help}");
    for name in names {
        let help = sdt_trace(&scratch, &[name, "--help"]).exits(0).stdout;
        let examples = help.split_once("Examples:").unwrap_or_default().1;
        assert!(examples.contains(&format!("sdt-trace {name}")), "{help}");
        let page = fs::read_to_string(scratch.path(&format!("pages/sdt-trace-{name}.1"))).unwrap();
        assert!(page.contains(".SH SYNOPSIS") && page.contains("Examples:"), "{page}");
    }
}

fn bash_completes_without_the_bash_completion_package() {
    let script = r#"source <("$TRACE" completions bash)
        function=$(complete -p sdt-trace | sed 's/.* -F \([^ ]*\) .*/\1/')
        try() {
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            "$function" sdt-trace "${@: -1}" "${@: -2:1}"
            echo "${COMPREPLY[*]}"
        }
        try sdt-trace rec; try sdt-trace record --back; try sdt-trace record --backend pt"#;
    let ran = shell("bash", &Scratch::default(), script).run().exits(0);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("record\n--backend\nptrace\n", ""));
}

fn fish_completes() {
    let script = "$TRACE completions fish | source; complete -C 'sdt-trace record --backend pt'";
    let scratch = Scratch::default();
    // Without this file, fish 3 starts a process that indexes every man page.
    fs::create_dir_all(scratch.path(".local/share/fish/generated_completions")).unwrap();
    let ran = shell("fish", &scratch, script).run().exits(0);
    assert!(ran.stdout.starts_with("ptrace\t"), "{ran:?}");
}

fn zsh_loads_its_completion() {
    let script = r#"compdef() { echo "$2 by $1" }
        source <($TRACE completions zsh); functions _sdt-trace"#;
    let ran = shell("zsh", &Scratch::default(), script).run().exits(0);
    assert_eq!(ran.says("sdt-trace by _sdt-trace").says("--backend").stderr, "");
}

fn colour_needs_a_terminal_and_no_no_color() {
    let scratch = Scratch::default();
    let coloured = |script: &str| {
        let mut command = shell("sh", &scratch, script);
        command.env("TERM", "xterm").env("SHELL", "/bin/sh");
        let ran = command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE").run();
        ran.exits(0).says("record").stdout.contains('\x1b')
    };
    assert!(coloured(r#"script -qec '"$TRACE" --help' /dev/null"#));
    assert!(!coloured(r#"NO_COLOR=1 script -qec '"$TRACE" --help' /dev/null"#));
    assert!(!coloured(r#""$TRACE" --help"#));
}

fn a_closed_pipe_ends_the_command_quietly() {
    let scratch = Scratch::default();
    scratch.write("events", numbered(100));
    let commands: [&[&str]; 6] = [
        &["script", "-i", "events"],
        &["script", "-i", "events", "--format", "jsonl"],
        &["record", "-i", "events", "-o", "-"],
        &["list", "--funcs", "/bin/bash"],
        &["completions", "bash"],
        &["--help"],
    ];
    for args in commands {
        // Shutting it down holds even if another test's fork has a copy of the reading end.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        ours.shutdown(std::net::Shutdown::Read).unwrap();
        let mut command = Command::new(SDT_TRACE);
        command.args(args).current_dir(scratch.dir()).stdout(std::os::fd::OwnedFd::from(theirs));
        assert_eq!(command.run().exits(0).stderr, "", "{args:?}");
    }
}

fn a_file_that_is_not_elf_gets_its_cause_and_a_remedy() {
    let scratch = Scratch::default();
    scratch.write("notes.txt", "hello");
    scratch.write("cut", &fs::read("/bin/bash").unwrap()[..5000]);
    Command::new("mkfifo").arg(scratch.path("fifo")).run().exits(0);
    for (file, cause) in [
        ("notes.txt", "not an ELF file"),
        ("cut", "is damaged"),
        ("fifo", "not a regular file"),
        (".", "not a regular file"),
    ] {
        sdt_trace(&scratch, &["list", file]).exits(2).says(file).says(cause).says("help:");
    }
}
