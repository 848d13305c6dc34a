//! The reports, and what a command is expected to do in a shell.

use std::fs;
use std::process::Command;

use sdt_test_support::{Need, Run, Scratch, Tests, fixture, test};

use crate::{SDT_CHECK, findings, run, sdt_check, shop};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(each_format_tells_the_same_failure).needs(Need::Namespaces),
        test!(each_subcommand_has_examples_a_man_page_and_completion),
        test!(colour_is_only_for_a_terminal_that_wants_it).needs(Need::Program("script")),
        test!(a_closed_pipe_is_quiet_and_keeps_the_verdict),
        test!(a_report_file_is_replaced_only_by_a_whole_one),
    ]
}

fn each_format_tells_the_same_failure() {
    let scratch = shop();
    let good = fs::read_to_string(fixture("c/check/shop.toml")).unwrap();
    let skipped = "[[scenario]]\nname = 'skipped'\nsetup = ['false']\nskip_exit = 1";
    scratch.write("shop.toml", format!("binary = 'shop'\n{good}{skipped}\n"));
    let check = |mut command: Command| {
        command.current_dir(scratch.dir()).env("SHOP_FAULT", "wrong-text").run().exits(1)
    };
    let with_format = |format: &str| {
        let mut command = sdt_check("run", "shop.toml");
        command.args(["--backend=ptrace", "--format", format]);
        check(command).stdout
    };
    insta::with_settings!({ filters => [(r"0x[0-9a-f]+", "[address]")] }, {
        insta::assert_snapshot!("failure", with_format("text"));
    });
    let finding = &findings(&check(run("shop.toml", "ptrace")))[0];
    let line = good.lines().position(|line| line.contains("some =")).unwrap() + 2;
    assert_eq!((&finding["code"], &finding["line"]), (&"no-such-hit".into(), &line.into()));
    let junit = with_format("junit");
    let xml = roxmltree::Document::parse(&junit).unwrap();
    let types = |tag: &str| {
        let nodes = xml.descendants().filter(|node| node.has_tag_name(tag));
        nodes.map(|node| node.attribute("type").unwrap()).collect::<Vec<_>>()
    };
    assert_eq!([types("failure"), types("skipped")], [["no-such-hit"], ["skip-exit"]]);
}

fn each_subcommand_has_examples_a_man_page_and_completion() {
    let scratch = Scratch::default();
    sdt_check("man", scratch.dir()).run().exits(0);
    for name in ["run", "init", "lint", "diff", "docs"] {
        sdt_check(name, "--help")
            .run()
            .exits(0)
            .says("Example")
            .says(&format!("  sdt-check {name} "));
        assert!(scratch.path(&format!("sdt-check-{name}.1")).exists());
    }
    let script = r#"source <("$0" completions bash); COMP_WORDS=(sdt-check run --stat); COMP_CWORD=2
        $(complete -p sdt-check | sed 's/.*-F \([^ ]*\).*/\1/') sdt-check --stat run; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        Command::new("bash").args(["-c", script, SDT_CHECK]).run().stdout,
        "--static-only\n"
    );
    for shell in ["zsh", "fish"] {
        sdt_check("completions", shell).run().exits(0).says("static-only");
    }
}

fn colour_is_only_for_a_terminal_that_wants_it() {
    let is_coloured = |line: &str, no_color: &str| {
        let mut script = Command::new("script");
        script.args(["-qec", line, "/dev/null"]).env("CHECK", SDT_CHECK).env("SHELL", "/bin/sh");
        script
            .env("TERM", "xterm")
            .env("NO_COLOR", no_color)
            .run()
            .says("broken")
            .stdout
            .contains('\x1b')
    };
    assert!(is_coloured(r#""$CHECK" lint sh"#, ""));
    assert!(!is_coloured(r#""$CHECK" lint sh"#, "1"));
    assert!(!is_coloured(r#""$CHECK" lint sh | cat"#, ""));
}

fn a_closed_pipe_is_quiet_and_keeps_the_verdict() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(sdt_check("lint", "sh").stdout(writer).run().exits(1).stderr, "");
}

fn a_report_file_is_replaced_only_by_a_whole_one() {
    let scratch = Scratch::default();
    let report = scratch.write("report", "old");
    sdt_check("lint", "sh").args(["./none", "-o"]).arg(&report).run().exits(2);
    assert_eq!(fs::read_to_string(&report).unwrap(), "old");
    sdt_check("lint", "sh").arg("-o").arg(&report).run().exits(1);
    assert!(fs::read_to_string(&report).unwrap().contains("no-markers"));
    assert_eq!(fs::read_dir(scratch.dir()).unwrap().count(), 1);
    sdt_check("lint", "sh").args(["-o", "/dev/full"]).run().exits(2).says("No space left");
}
