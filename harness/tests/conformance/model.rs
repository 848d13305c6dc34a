//! Random contracts over a program whose hits are known, against a model of what they mean.

use fastrand::Rng;
use sdt_test_support::{Run, Scratch, Tests, on_backends, rounds};

use crate::run_text;
use crate::words::{self, HEAD, MARKERS};

pub(crate) fn tests() -> Vec<Tests> {
    vec![on_backends!(no_contract_holds_unless_the_model_agrees)]
}

/// A step of `words.c` that fires a marker, and its number.
type Hit = (char, u8);

fn name(step: char) -> &'static str {
    match step {
        's' => "t:start",
        't' => "t:tls-start",
        'd' => "t:done",
        'D' => "t:dep",
        'p' => "t:phase",
        _ => "t:key",
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Truth {
    Holds,
    Broken,
    /// Something that the contract states could not be checked as it was called.
    Unchecked,
}

enum Body {
    /// The hits of `step`, or those with `only` that number, come `count` times and are never `not`.
    Expect {
        step: char,
        only: Option<u8>,
        count: Option<usize>,
        not: Option<u8>,
    },
    /// `t:key` never has the text `${KEY}`.
    NoKey,
    /// By number, from `t:start` or, `with_tls`, from `t:tls-start` too.
    Pair {
        with_tls: bool,
    },
    Order(char, char),
}

/// `Some(None)` is an `xfail` with no code.
type Xfail = Option<Option<&'static str>>;

struct Rule {
    body: Body,
    needs_tls: bool,
    alone: bool,
    xfail: Xfail,
}

struct Case {
    startup: Option<Vec<Hit>>,
    steps: Vec<Hit>,
    from: Option<u8>,
    until: Option<u8>,
    rules: Vec<Rule>,
    xfail: Xfail,
    /// Whether the stored snapshot is the true one.
    snapshot: Option<bool>,
    has_tls: bool,
    /// The name that `-D` gives the value 1.
    define: Option<&'static str>,
}

fn sometimes<T>(rng: &mut Rng, one_in: u8, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..one_in) == 0).then(|| make(rng))
}

fn steps(rng: &mut Rng) -> Vec<Hit> {
    let mut steps = Vec::new();
    for _ in 0..rng.usize(1..7) {
        let n = rng.u8(1..3);
        let choices = ["sd", "sd", "td", "s", "d", "D", "D", "p", "p", "k"];
        steps.extend(rng.choice(choices).unwrap().chars().map(|step| (step, n)));
    }
    steps
}

fn xfail(rng: &mut Rng) -> Option<&'static str> {
    let codes = ["never-fired", "wrong-count", "wrong-value", "wrong-order", "not-alone"];
    rng.bool().then(|| rng.choice(codes).unwrap())
}

fn rule(rng: &mut Rng) -> Rule {
    let step = rng.choice("sdDDpt".chars().collect::<Vec<_>>()).unwrap();
    let count = sometimes(rng, 3, |rng| rng.usize(..3));
    let body = match rng.u8(..8) {
        0 => Body::NoKey,
        1 | 2 => Body::Pair { with_tls: rng.bool() },
        3 => Body::Order('s', rng.choice(['d', 'D']).unwrap()),
        _ => Body::Expect {
            step,
            only: sometimes(rng, 3, |rng| rng.u8(1..3)),
            not: sometimes(rng, 3, |rng| rng.u8(1..4)).filter(|_| count != Some(0)),
            count,
        },
    };
    Rule {
        body,
        needs_tls: rng.u8(..6) == 0,
        alone: rng.u8(..3) == 0,
        xfail: sometimes(rng, 5, xfail),
    }
}

impl Case {
    fn new(rng: &mut Rng) -> Self {
        let rules: Vec<Rule> = (0..rng.usize(1..3)).map(|_| rule(rng)).collect();
        let has_variable = rules.iter().any(|rule| matches!(rule.body, Body::NoKey));
        let defines = [Some("KEY"), Some("KEY"), Some("key"), None];
        Self {
            startup: sometimes(rng, 3, steps),
            steps: steps(rng),
            from: sometimes(rng, 6, |rng| rng.u8(1..3)),
            until: sometimes(rng, 6, |rng| rng.u8(1..3)),
            xfail: sometimes(rng, 8, xfail),
            snapshot: sometimes(rng, 4, |rng| rng.u8(..3) > 0),
            has_tls: rng.bool(),
            define: if has_variable { rng.choice(defines).unwrap() } else { None },
            rules,
        }
    }

    /// The hits of a server's start-up, and those that are judged. `None` if the window is not found.
    fn hits(&self, is_start_armed: bool) -> Option<(Vec<Hit>, Vec<Hit>)> {
        let fires = |hit: &Hit| (hit.0 != 'D' || is_start_armed) && (hit.0 != 't' || self.has_tls);
        let mut startup: Vec<Hit> = self.startup.iter().flatten().copied().filter(fires).collect();
        let mut hits: Vec<Hit> = self.steps.iter().copied().filter(fires).collect();
        if let Some(n) = self.from {
            startup.clear();
            hits.drain(..=hits.iter().position(|&hit| hit == ('p', n))?);
        }
        if let Some(n) = self.until {
            hits.truncate(hits.iter().position(|&hit| hit == ('p', n))?);
        }
        Some((startup, hits))
    }

    fn applies(&self, rule: &Rule) -> bool {
        self.has_tls || !(rule.needs_tls || matches!(rule.body, Body::Expect { step: 't', .. }))
    }

    fn truth(&self) -> Truth {
        let is_unset = |rule: &Rule| matches!(rule.body, Body::NoKey) && self.applies(rule);
        if self.define == Some("key") || (self.define.is_none() && self.rules.iter().any(is_unset))
        {
            return Truth::Unchecked;
        }
        let mut failures = Vec::new();
        if let Some((startup, hits)) = self.hits(true) {
            for rule in self.rules.iter().filter(|rule| self.applies(rule)) {
                let mut own = rule.body.failures(&startup, &hits);
                let is_start_armed = !matches!(rule.body, Body::Expect { step: 'D', .. });
                let (startup, hits) = self.hits(is_start_armed).unwrap();
                if rule.alone && own.is_empty() && !rule.body.failures(&startup, &hits).is_empty() {
                    own.push("not-alone");
                }
                failures.extend(beyond(rule.xfail, own));
            }
            failures.extend((self.snapshot == Some(false)).then_some("wrong-snapshot"));
        } else {
            failures.push("no-window");
        }
        if beyond(self.xfail, failures).is_empty() { Truth::Holds } else { Truth::Broken }
    }

    fn is_plain(&self) -> bool {
        self.xfail.is_none() && self.rules.iter().all(|rule| rule.xfail.is_none())
    }

    fn contract(&self) -> String {
        let spell =
            |hits: &[Hit]| hits.iter().map(|(step, n)| format!("{step}{n} ")).collect::<String>();
        let mut text = format!(
            "{HEAD}{MARKERS}'t:tls-start' = {{ args = ['n'], when = 'tls' }}\n[[scenario]]\nname = 'a'\n"
        );
        text += &match &self.startup {
            None => words::args(&spell(&self.steps)),
            Some(startup) => {
                let args = words::args(&format!("{} R {} W", spell(startup), spell(&self.steps)));
                format!("server = {{ {args}, ready.stdout = 'up' }}")
            }
        };
        for (key, phase) in [("from", self.from), ("until", self.until)] {
            text.extend(
                phase.map(|n| format!("\n{key} = {{ marker = 't:phase', where.n = {n} }}")),
            );
        }
        text.extend(self.snapshot.map(|_| "\nsnapshot = { path = 'a.snap', where.n.not = 2 }"));
        text += &spell_xfail(self.xfail);
        for rule in &self.rules {
            text += &rule.body.spell();
            text.extend(rule.needs_tls.then_some("\nwhen = 'tls'"));
            text.extend(rule.alone.then_some("\nalone = true"));
            text += &spell_xfail(rule.xfail);
        }
        text
    }

    fn stored_snapshot(&self) -> String {
        let mut text = String::new();
        for (step, n) in self.hits(true).unwrap_or_default().1 {
            match (step, n) {
                ('k', _) => text += &format!("[1] t:key text=\"{n}\"\n"),
                (_, 2) => {}
                _ => text += &format!("[1] {} n={n}\n", name(step).replace('-', "__")),
            }
        }
        text.extend((self.snapshot == Some(false)).then_some("[1] t:done n=1\n"));
        text + "exited with status 0\n"
    }
}

/// The `failures` that `xfail` leaves.
fn beyond(xfail: Xfail, mut failures: Vec<&'static str>) -> Vec<&'static str> {
    let Some(code) = xfail else { return failures };
    let before = failures.len();
    failures.retain(|&failure| code.is_some_and(|code| code != failure));
    if before == 0 { vec!["unexpected-pass"] } else { failures }
}

fn spell_xfail(xfail: Xfail) -> String {
    match xfail {
        None => String::new(),
        Some(None) => "\nxfail = 'r'".to_owned(),
        Some(Some(code)) => format!("\nxfail = {{ code = '{code}', reason = 'r' }}"),
    }
}

impl Body {
    fn failures(&self, startup: &[Hit], hits: &[Hit]) -> Vec<&'static str> {
        let first = |step: char| hits.iter().position(|hit| hit.0 == step);
        let faults = match *self {
            Self::Expect { step, only, count, not } => {
                let own =
                    || hits.iter().filter(|hit| hit.0 == step && only.is_none_or(|n| n == hit.1));
                let seen = own().count();
                let code = if seen == 0 { "never-fired" } else { "wrong-count" };
                vec![
                    (code, count.map_or(seen == 0, |count| count != seen)),
                    ("wrong-value", own().any(|hit| Some(hit.1) == not)),
                ]
            }
            Self::NoKey => vec![("wrong-count", hits.contains(&('k', 1)))],
            Self::Order(one, other) => {
                vec![("wrong-order", first(one).is_none() || first(other) < first(one))]
            }
            Self::Pair { with_tls } => {
                // Each open start, and whether it is judged.
                let mut open: Vec<(u8, bool)> = Vec::new();
                let (mut pairs, mut lone_ends) = (0, 0);
                for (at, &(step, n)) in startup.iter().chain(hits).enumerate() {
                    let is_judged = at >= startup.len();
                    if step == 's' || (step == 't' && with_tls) {
                        open.push((n, is_judged));
                    } else if step == 'd' {
                        match open.iter().rposition(|start| start.0 == n) {
                            Some(start) => pairs += u32::from(open.remove(start).1),
                            None => lone_ends += u32::from(is_judged),
                        }
                    }
                }
                let has_lone_start = open.iter().any(|start| start.1);
                vec![
                    ("unpaired-start", has_lone_start),
                    ("unpaired-end", lone_ends > 0),
                    ("wrong-count", pairs == 0 && lone_ends == 0 && !has_lone_start),
                ]
            }
        };
        faults.into_iter().filter(|fault| fault.1).map(|fault| fault.0).collect()
    }

    fn spell(&self) -> String {
        match *self {
            Self::Expect { step, only, count, not } => {
                let mut text = format!("\n[[scenario.expect]]\nmarker = '{}'", name(step));
                text.extend(only.map(|n| format!("\nwhere.n = {n}")));
                text.extend(count.map(|n| format!("\ncount = {n}")));
                text.extend(not.map(|n| format!("\nargs.n.not = {n}")));
                text
            }
            Self::NoKey => {
                "\n[[scenario.expect]]\nmarker = 't:key'\nwhere.text = '${KEY}'\ncount = 0".into()
            }
            Self::Pair { with_tls } => {
                let tls = if with_tls { ", 't:tls__start'" } else { "" };
                format!("\n[[scenario.pair]]\nstart = ['t:start'{tls}]\nend = 't:done'\nkey = 'n'")
            }
            Self::Order(one, other) => {
                format!("\n[[scenario.order]]\nmarkers = ['{}', '{}']", name(one), name(other))
            }
        }
    }
}

fn verdict(scratch: &Scratch, case: &Case, backend: &str) -> (Truth, String) {
    scratch.write("a.snap", case.stored_snapshot());
    let mut command = run_text(scratch, &case.contract(), backend);
    command.args(case.has_tls.then_some("--flavor=tls"));
    let ran = command.args(case.define.map(|name| format!("-D{name}=1"))).run();
    let verdict = match ran.code {
        Some(0) => Truth::Holds,
        Some(1) => Truth::Broken,
        Some(2) => Truth::Unchecked,
        _ => panic!("{ran:#?}"),
    };
    (verdict, format!("{}\n{ran:#?}", case.contract()))
}

fn no_contract_holds_unless_the_model_agrees(backend: &str) {
    let scratch = words::build();
    let mut seen = Vec::new();
    // Arming takes longest under perf.
    let (first, cases) = match backend {
        "perf" => (0, rounds(30, 500)),
        "ptrace" => (10_000, rounds(150, 3000)),
        _ => (20_000, rounds(80, 3000)),
    };
    for seed in first..first + cases as u64 {
        let case = Case::new(&mut Rng::with_seed(seed));
        let truth = case.truth();
        let (verdict, shown) = verdict(&scratch, &case, backend);
        let is_allowed = verdict == truth || (verdict == Truth::Unchecked && !case.is_plain());
        assert!(is_allowed, "seed {seed}: {verdict:?} for {truth:?}\n{shown}");
        seen.push(verdict);
    }
    for verdict in [Truth::Holds, Truth::Broken] {
        assert!(seen.iter().filter(|&&it| it == verdict).count() * 8 > cases, "{seen:?}");
    }
}
