//! Writes the `bench` report in Go's benchmark format. Each run gives one line per row of spans.
//!
//! The command is part of the benchmark's name, because dashboards read only names. Compare
//! commands with `benchstat -col /command`.

use std::io::{self, Write};

use super::view::View;
use crate::analysis::metric::Metric;

const UNITS: [(Metric, &str); 5] = [
    (Metric::Avg, "ns/op"),
    (Metric::P50, "p50-ns"),
    (Metric::P95, "p95-ns"),
    (Metric::P99, "p99-ns"),
    (Metric::Max, "max-ns"),
];

pub(crate) fn write(out: &mut dyn Write, view: &View<'_>) -> io::Result<()> {
    if let Some(backend) = &view.quality.backend {
        writeln!(out, "backend: {backend}")?;
    }
    for (name, row) in &view.estimator.rounds.rows {
        let mut title =
            format!("BenchmarkSpan/start={}/end={}", encode(&name.start), encode(&name.end));
        for (key, value) in &name.fields {
            let text: String = serde_json::from_str(value).unwrap_or_else(|_| value.clone());
            title += &format!("/{}={}", encode(key), encode(&text));
        }
        for (at, command) in view.commands.iter().enumerate() {
            for (round, calls) in row.values(at, Metric::Calls) {
                write!(out, "{title}/command={} {calls}", encode(&command.label))?;
                for (metric, unit) in UNITS {
                    if let Some(value) = row.value(at, round, metric) {
                        write!(out, " {value} {unit}")?;
                    }
                }
                writeln!(out)?;
            }
        }
    }
    Ok(())
}

/// Percent-encodes `text`, since a space, `/`, `=` and a final `-N` are special in benchmark names.
fn encode(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.:".contains(&byte);
    let one = |byte: u8| {
        if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }
    };
    text.bytes().map(one).collect()
}
