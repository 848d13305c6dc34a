//! Contracts as people write and save them, and text that is out to do harm.

use std::fs;

use sdt_test_support::{Need, Run, Scratch, Tests, fixture, test};

use crate::lint::{BASE, note, with_notes};
use crate::{sdt_check, shop};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(each_mistake_gives_its_place_and_remedy),
        test!(a_file_that_cannot_be_used_gives_cause_and_remedy),
        test!(the_way_a_contract_was_saved_changes_nothing).needs(Need::Namespaces),
        test!(no_cut_or_damaged_contract_makes_it_panic),
        test!(hostile_text_stays_text),
    ]
}

fn each_mistake_gives_its_place_and_remedy() {
    let scratch = Scratch::default();
    let head = "version = 1\n[markers]\n'app:start'.args = ['id: i32']\n";
    let scenario = |keys: &str| format!("{head}[[scenario]]\nname = 'a'\n{keys}");
    let expect =
        |keys: &str| scenario(&format!("[[scenario.expect]]\nmarker = 'app:start'\n{keys}"));
    let mistakes = [
        String::new(),
        "version = 2\nfuture = 1".to_owned(),
        "version = 1".to_owned(),
        "version = 1\n[markers.app:start]".to_owned(),
        format!("x = {}", "[".repeat(100_000)),
        format!("{head}'app:end'.args = ['i32']"),
        format!("{head}'app:end'.args = ['id: int']"),
        format!("{head}'app:end' = {{ absent = true, args = [] }}"),
        format!("{head}[scenario]\nname = 'a'"),
        scenario("timeot = '1s'"),
        scenario("timeout = 10"),
        scenario("exit = 'SIGABORT'"),
        scenario("command = 'make check'"),
        scenario("[[scenario]]\nname = 'a'"),
        scenario("[[scenario.expect]]\nmarker = 'app:strat'"),
        scenario("[[scenario.pair]]\nstart = 'app:start'"),
        expect("cuont = 1"),
        expect("count = { min = 3, max = 1 }"),
        expect("args = { ix = 1 }"),
        expect("args = { id = '1' }"),
        expect("args = { id = {} }"),
        format!("{head}'app:end'.args = ['key: str[len]']"),
        format!("provider = '${{src}}/probes.d'\n{head}"),
        scenario("when = 'a b'"),
        scenario("xfail = true"),
        scenario("server = { args = [] }"),
        scenario("server.ready = { port = 80, path = 's' }"),
        scenario("server.ready.marker = 'app:start'\nsame_untraced = true"),
        scenario("skip_exit = 0"),
        scenario("snapshot = 'c.toml'"),
        scenario("snapshot = { path = 'a.snap', hide = ['ix'] }"),
        scenario("from = { marker = 'app:start', where = { id = 0.5 } }"),
    ];
    let said = mistakes.map(|text| {
        scratch.write("c.toml", text);
        sdt_check("run", "c.toml").current_dir(scratch.dir()).run().exits(2).stderr
    });
    insta::assert_snapshot!("mistakes", said.concat());
}

fn a_file_that_cannot_be_used_gives_cause_and_remedy() {
    let scratch = shop();
    let contract = fixture("c/check/shop.toml");
    sdt_check("run", scratch.path("none.toml")).run().exits(2).says("No such file").says("help:");
    sdt_check("run", scratch.path("shop")).run().exits(2).says("not a contract").says("help:");
    sdt_check("run", "/dev/zero").run().exits(2).says("larger than the limit");
    sdt_check("run", &contract).run().exits(2).says("names no binary").says("--binary");
    sdt_check("run", &contract).args(["--binary", "./none"]).run().exits(2).says("build it first");
    sdt_check("lint", &contract).run().exits(2).says("not an ELF file").says("help:");
    let check = |keys: &str| {
        let text = format!("version = 1\nbinary = 'shop'\n{keys}");
        let mut command = sdt_check("run", scratch.write("c.toml", text));
        command.arg("--backend=ptrace").run()
    };
    check("markers.'shop:opne' = {}").exits(1).says("the file has `shop:open`");
    let scenario = "markers.'shop:open' = {}\n[[scenario]]\nname = 'a'";
    check(&format!("{scenario}\ncommand = ['no-such-program']")).exits(2).says("not on PATH");
    check(&format!("{scenario}\nsetup = ['sh', '-c', 'echo why >&2; exit 4']"))
        .exits(2)
        .says("status 4: why");
}

fn the_way_a_contract_was_saved_changes_nothing() {
    let scratch = shop();
    // With a failure, so that the quoted line and its place are compared too.
    let clean = "version = 1\nbinary = 'shop'\n# Crème brûlée\n\
                 markers.'shop:order_start'.args = ['numéro: i32', '_', '_', 'item: str']\n\
                 [[scenario]]\nname = 'thé'\nstdout = '''\n3 orders\n'''\n\
                 expect = [{ marker = 'shop:order_start', some.item = 'café', args.'numéro'.max = 2 }]\n";
    let report = |bytes: &[u8]| {
        scratch.write("c.toml", bytes);
        sdt_check("run", "c.toml")
            .arg("--backend=ptrace")
            .current_dir(scratch.dir())
            .run()
            .exits(1)
            .stdout
    };
    let expected = report(clean.as_bytes());
    assert!(expected.contains("1 check failed") && expected.contains("c.toml:10:67"), "{expected}");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for saved in [&windows, clean.trim_end(), &format!("{clean}\n \n")] {
        assert_eq!(report(saved.as_bytes()), expected);
    }
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    sdt_check("run", scratch.write("c.toml", wide)).run().exits(2).says("save it as UTF-8");
}

fn no_cut_or_damaged_contract_makes_it_panic() {
    let scratch = Scratch::default();
    let whole = fs::read_to_string(fixture("compat/v1.toml")).unwrap();
    let lines: Vec<&str> = whole.lines().collect();
    let mut reports = 0;
    let mut errors = 0;
    for (at, line) in lines.iter().enumerate() {
        let key = line.split('=').next().unwrap();
        for damage in ["", &line[..line.len() / 2], &format!("{key}= []"), &format!("{key}= {{}}")]
        {
            let text = [&lines[..at], &[damage], &lines[at + 1..]].concat().join("\n");
            let checker = sdt_harness::Checker::new(scratch.write("c.toml", text));
            match checker.binary("/bin/sh").static_only(true).run() {
                Ok(report) => reports += usize::from(report.to_string().contains("no-markers")),
                Err(error) => errors += usize::from(error.cause().contains("c.toml:")),
            }
        }
    }
    assert_eq!(reports + errors, lines.len() * 4);
}

fn hostile_text_stays_text() {
    const HOSTILE: &str = "=\"'\n\x1b[2J\u{9b}\u{202e}\u{ffff}<script>]]>&\\";
    let text: String = HOSTILE.bytes().map(|byte| format!("\\{byte:o}")).collect();
    let fire = format!("const char *s = \"{text}\"; DTRACE_PROBE1(app, say, s);");
    let scratch = with_notes(&(note("1b", BASE, "0", HOSTILE, "-4@$1") + &fire));
    let app = scratch.path("app");
    let drafted = sdt_check("init", &app)
        .args(["--backend=ptrace", "--exact-counts", "--"])
        .arg(&app)
        .run()
        .exits(0)
        .stdout;
    let broken = drafted
        .replace("arg1: ptr", "s: str")
        .replace("count = 1", "count = 2")
        .replace("first run", "\\u001b[2J<")
        + "[[scenario.expect]]\nmarker = 'app:say'\nargs.s = '\u{9b}\u{202e}'\n";
    let contract = scratch.write("c.toml", broken);
    let is_inert = |text: &str| {
        !text.contains(['\x1b', '\u{9b}', '\u{202e}', '\u{ffff}']) && !text.contains("\n[2J")
    };
    assert!(is_inert(&drafted));
    let mut commands =
        [sdt_check("run", contract), sdt_check("lint", &app), sdt_check("diff", &app)];
    commands[0].arg("--backend=ptrace");
    commands[2].arg("/bin/sh");
    for command in commands {
        let [text, json, junit] = ["text", "json", "junit"].map(|format| {
            let mut with_format = std::process::Command::new(command.get_program());
            with_format.args(command.get_args()).args(["--format", format]).run()
        });
        for ran in [&text, &json, &junit] {
            assert!(is_inert(&ran.stdout) && ran.stderr.is_empty(), "{ran:#?}");
        }
        assert!(text.stdout.contains(r"\n\x1b[2J\u{9b}"), "{}", text.stdout);
        assert!(
            crate::findings(&json)
                .iter()
                .any(|found| found["message"].as_str().unwrap().contains(HOSTILE))
        );
        let xml = roxmltree::Document::parse(&junit.stdout).unwrap();
        assert!(
            xml.descendants()
                .any(|node| node.attribute("name").is_some_and(|name| name.contains("<script>")))
        );
    }
}
