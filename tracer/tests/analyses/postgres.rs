//! A scratch PostgreSQL cluster, on a Unix socket only.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use sdt_test_support::{Run, Scratch};
use serde_json::Value as Json;

use crate::common::{column, trace};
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
        let nobody = nobody.into_iter().filter(|_| nix::unistd::geteuid().is_root());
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

pub(crate) fn the_recipe_attaches_and_explains_the_slow_query() {
    let cluster = Cluster::new();
    let [record, queries, table, detail] = &recipe("PostgreSQL")[..] else {
        panic!("the recipe has four steps");
    };
    cluster.owner(START).run().exits(0);
    let mut record = cluster.0.shell(crate::common::SDT_TRACE, record);
    record.env("PGDATA", cluster.0.path("db/data")).stderr(Stdio::piped());
    let mut record = record.spawn().unwrap();
    // The file is made once everything is armed.
    let deadline = Instant::now() + Duration::from_secs(60);
    while !cluster.0.path("pg.trace").exists()
        && record.try_wait().unwrap().is_none()
        && Instant::now() < deadline
    {
        std::thread::sleep(Duration::from_millis(5));
    }
    let asked = cluster.owner(queries).run();
    cluster.owner(STOP).run().exits(0);
    let recorded = record.wait_with_output().unwrap();
    assert!(recorded.status.success(), "{}", String::from_utf8_lossy(&recorded.stderr));
    asked.exits(0);
    cluster
        .0
        .shell(crate::common::SDT_TRACE, table)
        .run()
        .exits(0)
        .says(&format!("\"{SLEEP}\""))
        .says("pg_class");
    let text = cluster.0.shell(crate::common::SDT_TRACE, detail).run().exits(0).stdout;
    let explained = text.split(" took ").find(|outlier| outlier.contains(SLEEP)).expect(&text);
    let waits = explained.lines().filter(|line| line.contains("epoll_wait("));
    let millis = |line: &str| line.strip_suffix(" ms)")?.rsplit_once('(')?.1.parse::<f64>().ok();
    assert!(waits.filter_map(millis).sum::<f64>() > 10.0, "{text}");
}
