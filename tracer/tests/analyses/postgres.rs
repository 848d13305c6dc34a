//! A scratch PostgreSQL cluster, on a Unix socket only.

pub(crate) mod stacks;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use sdt_test_support::{Run, Scratch};
use serde_json::Value as Json;

use crate::common::{SDT_TRACE, column, trace};
use crate::pages::recipe;

pub(crate) const SERVER: &str = "/usr/lib/postgresql/15/bin/postgres";
const START: &str = r#"pg_ctl -s -w -l "$PGHOST/log" -o "-h '' -k $PGHOST -F" start"#;
const STOP: &str = "pg_ctl -s -w -m fast stop";

struct Cluster(Scratch);

impl Cluster {
    fn new() -> Self {
        let cluster = Self(Scratch::default());
        fs::create_dir(cluster.0.path("db")).unwrap();
        fs::set_permissions(cluster.0.path("db"), Permissions::from_mode(0o777)).unwrap();
        cluster.owner("initdb --no-sync --no-locale -A trust -U test").run().exits(0);
        cluster
    }

    /// The words that run `script` as the cluster's owner, who must not be root.
    fn as_owner(&self, script: &str) -> Vec<String> {
        let nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
        let nobody = if nix::unistd::geteuid().is_root() { nobody.to_vec() } else { Vec::new() };
        let nobody = nobody.into_iter();
        let bin = SERVER.trim_end_matches("/postgres");
        let db = self.0.path("db");
        let db = db.display();
        let variables = [
            format!("PATH={bin}:/usr/bin:/bin"),
            format!("PGHOST={db}"),
            format!("PGDATA={db}/data"),
        ];
        let rest = ["PGUSER=test", "PGDATABASE=postgres", "sh", "-ec", script];
        let env = nobody.chain(["env", "-i", "-C", "/"]).map(str::to_owned);
        env.chain(variables).chain(rest.map(str::to_owned)).collect()
    }

    fn owner(&self, script: &str) -> Command {
        let words = self.as_owner(script);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    }

    /// Runs `tracing`, which attaches and makes `pg.trace`, while the owner runs `work`. Stopping
    /// the server then ends it. Returns what it printed.
    fn trace_during(&self, tracing: &str, work: &str) -> String {
        let mut tracing = self.0.shell(SDT_TRACE, &format!("exec 2>&1; {tracing}"));
        let mut tracing =
            tracing.env("PGDATA", self.0.path("db/data")).stdout(Stdio::piped()).spawn().unwrap();
        // The file is made once everything is armed.
        let deadline = Instant::now() + Duration::from_secs(60);
        while !self.0.path("pg.trace").exists()
            && tracing.try_wait().unwrap().is_none()
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        let worked = self.owner(work).run();
        self.owner(STOP).run().exits(0);
        let traced = tracing.wait_with_output().unwrap();
        let text = String::from_utf8_lossy(&traced.stdout).into_owned();
        assert!(traced.status.success(), "{text}");
        worked.exits(0);
        text
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.0.path("db/data/postmaster.pid").exists() {
            self.owner("pg_ctl -s -w -m immediate stop").run();
        }
    }
}

const SLEEP: &str = "select pg_sleep(0.05)";

pub(crate) fn each_query_has_its_text_and_its_time(backend: &str) {
    let cluster = Cluster::new();
    let asked = [r"\timing", "select 1", "select 1/0", SLEEP, SLEEP, SLEEP, "select 1"];
    let queries = format!("psql -X -o /dev/null -c '{}'", asked.join("' -c '"));
    let steps = "-e postgresql:query__start(query:str) -e postgresql:query__done --by query";
    let mut delay = trace(&format!(
        "delay {steps} --sort calls --format json --backend {backend} -x {SERVER} --"
    ));
    let ran = delay.args(cluster.as_owner(&format!("{START}; {queries}; {STOP}"))).run().exits(0);
    let report = ran.json();
    assert_eq!(column(&report["rows"], "query"), Json::from([SLEEP, "select 1"]));
    assert_eq!(column(&report["rows"], "calls"), Json::from([3, 2]));
    // The query that fails never gets to its end.
    assert_eq!([&report["unpaired_starts"], &report["unpaired_ends"]], [1, 0]);
    // Each span holds the sleep, and lies inside the time that the client waited.
    let millis = |line: &str| line.strip_prefix("Time: ")?.split(' ').next()?.parse().ok();
    let waited: Vec<f64> = ran.stdout.lines().filter_map(millis).collect();
    let span = |key: &str| report["rows"][0][key].as_f64().unwrap() / 1e6;
    assert!(span("min_ns") >= 49.99, "{report}");
    assert!(span("total_ns") <= waited[2..5].iter().sum(), "{}", ran.stdout);
}

pub(crate) fn normalized_queries_of_pgbench_are_seven_rows() {
    let cluster = Cluster::new();
    cluster.owner(&format!("{START}; pgbench -i -q")).run().exits(0);
    let events = "-e 'postgresql:query__start(query: str)' -e postgresql:query__done";
    let record =
        format!(r#"sdt-trace record {events} -o pg.trace -p $(head -1 "$PGDATA/postmaster.pid")"#);
    cluster.trace_during(&record, "pgbench -n -t 100");
    let calls = |flags: &str| -> Vec<Json> {
        let delay =
            format!("sdt-trace delay {events} --by query {flags} --format json -i pg.trace");
        let rows = &cluster.0.shell(SDT_TRACE, &delay).run().exits(0).json()["rows"];
        rows.as_array().unwrap().iter().map(|row| row["calls"].clone()).collect()
    };
    assert!(calls("").len() > 400);
    // Before its transactions, pgbench asks once for the scale and once for the partitions.
    assert_eq!(calls("--normalize --sort calls"), [100, 100, 100, 100, 100, 100, 100, 1, 1]);
}

pub(crate) fn the_recipe_attaches_and_explains_the_slow_query() {
    let cluster = Cluster::new();
    let [record, queries, table, detail] = &recipe("PostgreSQL: latency")[..] else {
        panic!("the recipe has four steps");
    };
    cluster.owner(START).run().exits(0);
    cluster.trace_during(record, queries);
    cluster.0.shell(SDT_TRACE, table).run().exits(0).says(&format!("\"{SLEEP}\"")).says("pg_class");
    let text = cluster.0.shell(SDT_TRACE, detail).run().exits(0).stdout;
    let explained = text.split(" took ").find(|outlier| outlier.contains(SLEEP)).expect(&text);
    let waits = explained.lines().filter(|line| line.contains("epoll_wait("));
    let millis = |line: &str| line.strip_suffix(" ms)")?.rsplit_once('(')?.1.parse::<f64>().ok();
    assert!(waits.filter_map(millis).sum::<f64>() > 10.0, "{text}");
}

pub(crate) fn two_commands_lead_from_slow_queries_to_the_locked_table() {
    let cluster = Cluster::new();
    let [why, work, which] = &recipe("PostgreSQL: why")[..] else {
        panic!("the recipe has three steps");
    };
    let setup = "pgbench -i -q; psql -XAtc \"select 'pgbench_accounts'::regclass::oid\"";
    let table = cluster.owner(&format!("{START}; {setup}")).run().exits(0).stdout;
    let first = cluster.trace_during(why, work);
    let second = cluster.0.shell(SDT_TRACE, &format!("exec 2>&1; {which}")).run().exits(0).stdout;
    let both = format!("{first}{second}");
    println!("{both}");
    assert!(both.lines().count() < 40, "{both}");
    let words = |start: &str| -> Vec<&str> {
        both.lines().find(|line| line.starts_with(start)).expect(&both).split_whitespace().collect()
    };
    let cause = words("marker ");
    assert_eq!(cause[1], "postgresql:lock__wait", "{both}");
    assert!(cause[2].trim_end_matches('%').parse::<f64>().unwrap() > 50.0, "{both}");
    assert_eq!(words("postgresql:lock__wait__start => ")[3], table.trim(), "{both}");
}

pub(crate) fn bench_compares_scripts_that_start_the_server_and_pgbench() {
    let cluster = Cluster::new();
    let script = |name: &str, rows: u32| {
        let query = format!("select count(*) from generate_series(1, {rows})");
        let query = cluster.0.write(&format!("{name}.sql"), query);
        let client = format!("pgbench -n -t 20 -f {}", query.display());
        cluster.0.write_executable(name, format!("#!/bin/sh -e\n{START}\n{client}\n{STOP}\n"))
    };
    let [old, new] = [script("old", 1_000), script("new", 30_000)];
    // A copy, since the owner may be unable to reach the build directory.
    Command::new("cp").arg(SDT_TRACE).arg(cluster.0.dir()).run().exits(0);
    let steps = "-e postgresql:query__start -e postgresql:query__done";
    let bench = format!(
        "{} bench {steps} --runs 7 --warmup 0 --fail-if 'p50 > +50%' --format json {} {}",
        cluster.0.path("sdt-trace").display(),
        old.display(),
        new.display(),
    );
    let report = cluster.owner(&bench).run().exits(3).json();
    assert_eq!(report["backend"], "jump");
    for result in report["rows"][0]["results"].as_array().unwrap() {
        assert_eq!(result["runs"]["calls"], Json::from([20; 7]));
    }
}
