use sdt_test_support::{Tests, test};

use crate::{script, times};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(each_spelling_and_filter_picks_the_right_hits),
        test!(names_types_and_aliases_reach_the_output),
        test!(a_filter_that_cannot_judge_a_hit_makes_the_result_incomplete),
        test!(lengths_fields_and_null_apply_to_json_lines),
        test!(a_bad_event_gets_its_cause_and_a_remedy),
    ]
}

const EVENTS: &str = r#"
{"time":1,"event":"db:query","tid":7,"args":{"rows":-1,"text":"select 1","cost":0.1}}
{"time":2,"event":"db:query","tid":8,"args":{"rows":16,"text":"update \"t\", u","cost":2.5}}
{"time":3,"event":"db:done","tid":8}
{"time":4,"event":"fn:malloc","tid":7,"args":[18446744073709551615]}
{"time":5,"event":"tp:sched:sched_switch","tid":7}
"#;

fn each_spelling_and_filter_picks_the_right_hits() {
    let cases: &[(&str, &[u64])] = &[
        ("db:query", &[1, 2]),
        ("%db:query", &[1, 2]),
        ("sdt_db:query", &[1, 2]),
        ("%sdt_db:*", &[1, 2, 3]),
        ("db:d?ne, fn:malloc", &[3, 4]),
        ("\"db:done\"", &[3]),
        ("tp:sched:*", &[5]),
        ("sched:sched_switch", &[5]),
        ("db:query if rows == -1", &[1]),
        ("db:query if rows != -1", &[2]),
        ("db:query if rows >= 0x10 && cost < 3", &[2]),
        ("db:query if rows > 16", &[]),
        ("db:query if cost <= 0.1", &[1]),
        ("db:query(n) if n < 0", &[1]),
        ("db:query if arg2 == 'select 1'", &[1]),
        (r#"db:query if text == "update \"t\", u""#, &[2]),
        ("db:query if text ~ 'sel*'", &[1]),
        ("db:* if @tid == 8", &[2, 3]),
        ("fn:malloc(size) if size > 18_446_744_073_709_551_614", &[4]),
    ];
    for (event, expected) in cases {
        assert_eq!(times(&script(EVENTS, &["-e", event]).exits(0)), *expected, "{event}");
    }
}

fn names_types_and_aliases_reach_the_output() {
    let event = "db:query(n: u8, _, price) if n == 255 as failed";
    let hit = script(EVENTS, &["-e", event]).exits(0).json();
    assert_eq!(hit["event"], "failed");
    assert_eq!(hit["args"].to_string(), r#"{"n":255,"text":"select 1","price":0.1}"#);
}

fn a_filter_that_cannot_judge_a_hit_makes_the_result_incomplete() {
    let input = r#"{"time":1,"event":"a:b","args":{"n":{"unreadable":"gone"}}}
                   {"time":2,"event":"a:b","args":{"n":4}}"#;
    let ran = script(input, &["-e", "a:b if n != 5"]).exits(1).says("left out 1 hit");
    assert_eq!(times(&ran), [2]);
}

fn lengths_fields_and_null_apply_to_json_lines() {
    let input = r#"
{"time":1,"event":"a:b","args":{"key":"GETPUT","n":3,"data":{"bytes":"00ff00"},"item":8,"cas":7}}
{"time":2,"event":"a:b","args":{"key":"GE","n":3,"data":{"bytes":"00"},"item":8,"cas":8}}
{"time":3,"event":"a:b","args":{"key":{"unreadable":"it is a null pointer"},"n":0,"data":{"bytes":""},"item":0}}"#;
    let event = "a:b(key: str[n], n: usize, data: bytes[n], item, cas: u64 at item+8)";
    let hits = script(input, &["-e", event]).exits(0).json_lines();
    let whole = r#"{"key":"GET","n":3,"data":{"bytes":"00ff00"},"item":8,"cas":7}"#;
    assert_eq!(hits[0]["args"].to_string(), whole);
    assert_eq!(hits[1]["args"]["key"]["cut"], true);
    assert!(hits[1]["args"]["data"]["unreadable"].is_string());
    let cases: [(&str, &[u64]); 4] = [
        ("key == null", &[3]),
        ("key != null", &[1, 2]),
        ("item == null", &[3]),
        ("key ~ 'G*'", &[1, 2]),
    ];
    for (filter, expected) in cases {
        let ran = script(input, &["-e", &format!("a:b if {filter}")]).exits(0);
        assert_eq!(times(&ran), expected, "{filter}");
    }
}

fn a_bad_event_gets_its_cause_and_a_remedy() {
    let long = "x".repeat(70_000);
    for (event, message) in [
        ("db:qeury", "did you mean `db:query`?"),
        ("db:", "a name must follow `db:`"),
        ("db:query(a, a)", "two arguments are called `a`"),
        ("db:query(a: int)", "the types are i8 to i64"),
        ("db:query(a: bytes[513])", "must be 1 to 512"),
        ("db:query(a: str[n])", "no argument has that name"),
        ("db:query(a: str[a])", "cannot be a length"),
        ("db:query(n, a: str[n <= 4097])", "must be 1 to 4096"),
        ("db:query(a: u8 at a)", "must come before"),
        ("db:query(a: i32, b: u8 at a)", "cannot point to a field"),
        ("db:query(a, b at a+8)", "needs a name and a type"),
        ("db:query(a, b: u8 in a+8)", "is not an array"),
        ("db:query(a, b: u8 at a+x)", "an offset must be"),
        ("db:query(a, b: u8 at a, c)", "put the positional arguments first"),
        ("db:query(a, b: u8 at a)", "was not captured"),
        ("db:query(a, b, c, d)", "names 4 arguments, but db:query has 3"),
        ("db:query(a: str)", "give the type when recording"),
        ("db:query(_, _, n: i64)", "`n` of db:query is a float, not i64"),
        ("db:query(a", "expected `,` or `)` at the end"),
        ("db:query if rows = 1", "expected one of == != < <= > >= ~"),
        ("db:query if row == 1", "it has rows, text, cost"),
        ("db:query if text == 1", "cannot be compared"),
        ("db:query if text == 'open", "no closing quote"),
        ("db:query if rows == 1 || rows == 2", "at `|| rows == 2`"),
        (&long, "longer than the limit of 65536 bytes"),
    ] {
        script(EVENTS, &["-e", event]).exits(2).says(message);
    }
}
