//! Stacks beside a breakdown, on a server that pgbench keeps busy.

use sdt_test_support::Run;

use super::{Cluster, SERVER, START, STOP};
use crate::common::trace;

/// A thousand queries. Their table is locked until a second after the first has begun to wait.
const WORK: &str = r#"
hold='touch "$PGHOST/locked"
for try in $(seq 300); do psql -XAtc "select 1 from pg_locks where not granted" | grep -q 1 && break; sleep 0.1; done
sleep 1'
psql -Xq -c begin -c 'lock table pgbench_accounts' -c "\! $(echo "$hold" | tr '\n' ';')" -c commit &
while [ ! -e "$PGHOST/locked" ] && kill -0 $!; do sleep 0.05; done
pgbench --select-only --no-vacuum --client 2 --transactions 500 >&2
wait"#;

pub(crate) fn by_default_a_breakdown_with_stacks_loses_nothing_and_finds_the_lock() {
    let cluster = Cluster::new();
    cluster.owner(&format!("{START}; pgbench -i -q; {STOP}")).run().exits(0);
    let steps = "-e postgresql:query__start -e postgresql:query__done";
    let mut delay =
        trace(&format!("delay {steps} --stack --breakdown --worst 2 --format json -x {SERVER} --"));
    let script = format!("{START}\n{WORK}\n{STOP}");
    let report = delay.args(cluster.as_owner(&script)).run().exits(0).json();
    assert_eq!(report["lost"], 0);
    let calls = &report["rows"][0]["calls"];
    assert!(calls.as_u64().unwrap() > 1000, "{report}");
    let stack = &report["stacks"][0];
    assert_eq!([&stack["calls"], &stack["stack_cut"]], [calls, &false.into()]);
    assert_eq!(stack["frames"][1]["name"], "PostgresMain", "{stack}");
    let parts = report["breakdown"]["parts"].as_array().unwrap();
    let lock = parts.iter().find(|part| part["name"] == "postgresql:lock__wait");
    assert!(lock.is_some_and(|part| part["percent"].as_f64().unwrap() > 50.0), "{parts:?}");
}
