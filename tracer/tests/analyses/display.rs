//! How reports look: tables in a terminal, and the page in a browser.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;

use sdt_test_support::{Need, Run, Scratch, Tests, fixture, rounds, test};
use sdt_tracer::{Context, Event, Nanos, Recorder, Sink, Value};
use serde_json::json;

use crate::common::{SDT_TRACE, feed, hit, trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_table_fits_its_terminal_and_keeps_its_numbers_whole).needs(Need::Program("script")),
        test!(a_browser_shows_traced_text_as_text)
            .needs(Need::Program("chromium"))
            .needs(Need::Namespaces),
        test!(the_page_stays_small_however_many_spans_and_rows_there_are),
    ]
}

/// What `sdt-trace ARGS` prints in a terminal of `columns`.
pub(crate) fn in_terminal(columns: usize, args: &str) -> String {
    let line = format!("stty cols {columns} rows 50; {SDT_TRACE} {args} 2>/dev/null");
    let mut script = Command::new("script");
    script.args(["-qc", &line, "/dev/null"]).env("SHELL", "/bin/sh").run().stdout.replace('\r', "")
}

fn a_table_fits_its_terminal_and_keeps_its_numbers_whole() {
    let shop = fixture("recordings/shop.jsonl");
    let args = format!("delay -e shop:query -e shop:done --by text,@tid -i {}", shop.display());
    let piped = trace(&args).run().exits(1).stdout;
    assert_eq!(in_terminal(80, &format!("{args} --wide")), piped);
    let is_number = |word: &&str| word.parse::<f64>().is_ok();
    for columns in [60, 80, 120, 200] {
        let text = in_terminal(columns, &args);
        assert!(text.lines().all(|line| line.chars().count() <= columns), "{text}");
        assert!(text.starts_with("shop:query => shop:done\ntext "), "{text}");
        assert_eq!(text.contains("--wide also shows"), columns < 200, "{text}");
        assert!(text.contains(" p99"), "{text}");
        for (fitted, whole) in text.lines().skip(2).zip(piped.lines().skip(1)).take(5) {
            let mut all = whole.split(' ').filter(is_number);
            assert!(
                fitted.split(' ').filter(is_number).all(|it| all.any(|other| other == it)),
                "{text}"
            );
        }
    }
}

fn a_browser_shows_traced_text_as_text() {
    const ATTACK: &str =
        r#"</script></pre></title>"'><script>document.title='ran'</script><img src=x>"#;
    let scratch = Scratch::default();
    let page = scratch.path("page.html");
    let mut events = [hit(1, ATTACK, 1, json!({ "text": ATTACK })), hit(900, "b", 1, json!({}))];
    let long = format!("{}end", "select a, b from t ".repeat(100));
    events[0]["args"]["long"] = json!(long);
    events[0]["comm"] = json!(ATTACK);
    let mut delay = trace("delay -e t:<* -e t:b --by text,@comm,long --detail --format html -o");
    feed(delay.arg(&page), &events).exits(0);

    // The probe runs last, and puts what the browser made of the page in its place.
    let probe = "<script>document.documentElement.textContent = JSON.stringify({
        ran: document.title == 'ran',
        elements: document.querySelectorAll('script, img, [src], [href]').length,
        headings: [...document.querySelectorAll('h2')].map(it => it.innerText),
        long: document.querySelectorAll('td')[2].innerText,
        clipped: [...document.querySelectorAll('table, td, :has(> table)')]
            .filter(it => it.scrollWidth > it.clientWidth + 1).length,
        comm: [...document.querySelectorAll('td')[1].innerText].map(it => it.charCodeAt(0)),
    })</script>";
    File::options().append(true).open(&page).unwrap().write_all(probe.as_bytes()).unwrap();
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--disable-gpu", "--disable-background-networking"]);
    // Chromium has no sandbox for root, and will not start unless it is told so.
    if Need::Root.missing().is_none() {
        browser.arg("--no-sandbox");
    }
    browser.arg("--window-size=1500,900");
    browser.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--dump-dom"]);
    browser.arg(format!("--user-data-dir={}", scratch.path("profile").display())).arg(&page);
    let dom = browser.env("HOME", scratch.dir()).env("TMPDIR", scratch.dir()).run().exits(0).stdout;
    let seen = &dom[dom.find('{').expect(&dom)..=dom.rfind('}').unwrap()];
    let expected = json!({
        "ran": false,
        "elements": 1,
        "headings": ["Latency", "Histograms", "Over time", "Worst spans"],
        "long": format!("{long:?}"),
        "clipped": 0,
        "comm": ATTACK.as_bytes(),
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(seen).unwrap(), expected);
}

fn the_page_stays_small_however_many_spans_and_rows_there_are() {
    let scratch = Scratch::default();
    let sample = [hit(0, "a", 1, json!({ "text": "" })), hit(0, "b", 1, json!({}))];
    let mut hits = Vec::new();
    let mut keep = |_: &Context, event: &Event| {
        hits.push(event.clone());
        Ok(())
    };
    let cx = sdt_tracer::read(
        scratch.write("sample", format!("{}\n{}", sample[0], sample[1])),
        &mut keep,
    )
    .unwrap();
    let [start, end] = &mut hits[..] else { panic!("the sample has two hits") };
    let file = BufWriter::new(File::create(scratch.path("spans")).unwrap());
    let mut recorder = Recorder::new(file).unwrap();
    let spans = rounds(100_000, 10_000_000) as u64;
    for number in 0..spans {
        // Long values that need escaping, and lengths that fill every cell of the heatmap.
        let length = if number % 1000 == 0 { 3000 } else { 3 };
        start.args.clear();
        start
            .args
            .push(Value::Str(format!("{}{}", number / 1000 % 500, "<&".repeat(length)).as_bytes()));
        start.time = Nanos(number << 31);
        end.time = Nanos(start.time.0 + 1.24_f64.powi((number % 97) as i32) as u64);
        recorder.event(&cx, start).unwrap();
        recorder.event(&cx, end).unwrap();
    }
    recorder.finish(&cx).unwrap().flush().unwrap();
    let mut delay =
        trace("delay -e t:a -e t:b --by text --worst 1000 --detail --format html -o page -i spans");
    delay.current_dir(scratch.dir()).run().exits(0);
    let page = fs::read_to_string(scratch.path("page")).unwrap();
    println!("{spans} spans make a page of {} bytes", page.len());
    assert!(page.contains(&format!("{spans} spans")) && page.len() < 5_000_000, "{}", page.len());
}
