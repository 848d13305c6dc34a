//! A golden snapshot of every report, from the fixed recording.

use std::fs;
use std::process::Command;

use sdt_test_support::{Run, Scratch, Tests, fixture};

use crate::common::on_shop;

const CHAIN: &str = "-e shop:begin -e shop:query -e shop:done,shop:failed";
const QUERY: &str = "-e shop:query -e shop:done,shop:failed -k id";
const BUFFERS: &str = "-e shop:take -e shop:give -k buffer";

fn snapshot(name: &str, command: &str, text: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.bind(|| insta::assert_snapshot!(name, text, command));
}

pub(crate) fn golden() -> impl Iterator<Item = Tests> {
    let detail = "--than 3ms --detail --context shop:* --same thread --hide 5us --before 1ms";
    let reports = [
        ("delay", format!("delay {CHAIN}")),
        ("delay_json", format!("delay {CHAIN} --format json")),
        ("delay_csv", format!("delay {QUERY} --by text --than 1ms --format csv")),
        ("delay_cycle", "delay -e shop:begin -e shop:done --cycle --sort p50".to_owned()),
        ("delay_perins", "delay -e shop:begin -e shop:done --perins".to_owned()),
        ("delay_interval", format!("delay {QUERY} --interval 50ms")),
        ("delay_interval_csv", format!("delay {QUERY} --interval 50ms --format csv")),
        ("delay_outliers", format!("delay {QUERY} --than 1ms --lower 45us")),
        ("delay_detail", format!("delay {QUERY} {detail} --after 3ms")),
        ("delay_detail_json", format!("delay {QUERY} {detail} --hist --top 1 --format json")),
        ("delay_hist", "delay -e shop:query -e shop:done --by text --hist".to_owned()),
        ("count", "count".to_owned()),
        ("count_json", "count -e shop:take --sum size --hist size --format json".to_owned()),
        ("count_csv", "count -e shop:query --by text --interval 50ms --format csv".to_owned()),
        ("pair", format!("pair {CHAIN}")),
        ("pair_json", format!("pair {CHAIN} --format json")),
        ("pair_csv", format!("pair {CHAIN} --format csv")),
        ("alloc", format!("alloc {BUFFERS}")),
        ("alloc_json", format!("alloc {BUFFERS} --format json")),
        ("alloc_csv", format!("alloc {BUFFERS} --format csv")),
        ("alloc_folded", format!("alloc {BUFFERS} --sort allocated --format folded")),
        ("script", "script -e shop:failed,shop:lock_*".to_owned()),
        ("script_jsonl", "script -e shop:failed --format jsonl".to_owned()),
        ("script_chrome", "script -e shop:failed,shop:lock_* --format chrome".to_owned()),
        ("script_folded", "script --format folded".to_owned()),
    ];
    reports.into_iter().map(|(name, command)| {
        Tests::one(format!("reports::{name}"), move || {
            let mut text = on_shop(&command).stdout;
            if name.ends_with("_json") {
                text = format!("{:#}", serde_json::from_str::<serde_json::Value>(&text).unwrap());
            }
            snapshot(name, &command, &text);
        })
    })
}

pub(crate) fn heatmap() {
    let scratch = Scratch::default();
    let command = format!("delay {QUERY} --heatmap");
    let path = scratch.path("map.svg");
    on_shop(&format!("{command} {}", path.display()));
    snapshot("heatmap", &command, &fs::read_to_string(path).unwrap());
}

pub(crate) fn the_fixed_recording_is_what_its_script_writes() {
    let made =
        Command::new("/usr/bin/python3.11").arg(fixture("recordings/shop.py")).run().exits(0);
    assert_eq!(made.stdout, fs::read_to_string(fixture("recordings/shop.jsonl")).unwrap());
}
