//! A time namespace changes no verdict.

use std::process::Command;

use sdt_test_support::{Need, Run, Tests, on_backends};

use crate::{SDT_CHECK, app, codes_of};

pub(crate) fn tests() -> Vec<Tests> {
    vec![on_backends!(hits_are_judged_whatever_the_clocks_offset).needs(Need::TimeNamespace)]
}

/// As a server, it fires `app:boot` well before it is ready, and `app:hit` when its client asks.
const APP: &str = r#"#include <stdio.h>
    #include <unistd.h>
    int main(int count, char **words) {
        if (count > 1) {
            DTRACE_PROBE(app, boot);
            usleep(100000);
            fclose(fopen("ready", "w"));
            while (access("asked", F_OK)) usleep(1000);
        }
        DTRACE_PROBE(app, hit);
        fclose(fopen("answered", "w"));
        if (count > 1) pause();
    }"#;

const CONTRACT: &str = r#"version = 1
binary = "app"
markers = { "app:boot" = {}, "app:hit" = {} }

[[scenario]]
name = "once"
expect = [{ marker = "app:hit", count = 1 }]

[[scenario]]
name = "never"
expect = [{ marker = "app:hit", count = 0 }]

[[scenario]]
name = "served"
server = { args = ["serve"], ready = { path = "ready" } }
command = ["sh", "-c", "sleep 0.1; : >asked; until test -e answered; do sleep 0.01; done"]
expect = [{ marker = "app:boot", count = 0 }, { marker = "app:hit", count = 1 }]
"#;

fn hits_are_judged_whatever_the_clocks_offset(backend: &str) {
    let scratch = app(APP, &[]);
    let contract = scratch.write("c.toml", CONTRACT);
    for offset in ["--monotonic=1000", "--monotonic=-2"] {
        let mut command = Command::new("unshare");
        command.args(["--time", offset, "--fork", SDT_CHECK, "run"]).arg(&contract);
        let ran = command.args(["--backend", backend, "--format", "json"]).run().exits(1);
        let codes = ["once", "never", "served"].map(|scenario| codes_of(&ran, scenario));
        assert_eq!(codes, ["", "wrong-count", ""], "{offset}: {ran:?}");
    }
}
