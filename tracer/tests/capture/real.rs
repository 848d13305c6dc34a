//! Markers in programs and libraries that others built.

use std::path::Path;

use sdt_test_support::debian::LIBJVM;
use serde_json::Value as Json;

use crate::common::*;

pub(crate) fn throws_in_libstdcxx_are_counted(backend: &str) {
    let (_, hits) = clean(script(backend, &["-e", "libstdcxx:*", "--", &FUNCTIONS, "escapes"]));
    let names: Vec<&Json> = hits.iter().map(|hit| &hit["event"]).collect();
    let each = ["libstdcxx:throw", "libstdcxx:catch", "libstdcxx:rethrow", "libstdcxx:catch"];
    assert_eq!(names, each.repeat(3));
}

pub(crate) fn collections_in_a_jvm_are_counted(backend: &str) {
    let java = Path::new(LIBJVM).ancestors().nth(3).unwrap().join("bin/java");
    let events = ["-x", LIBJVM, "-e", "hotspot:gc__begin, hotspot:gc__end", "--"];
    // With so small a young generation, even the compiler's help text needs collections.
    let flags = "-XX:+UseSerialGC -Xmn1280k -Xint -XX:-UsePerfData -Xlog:gc \
        -m jdk.compiler/com.sun.tools.javac.Main --help";
    let command: Vec<&str> = java.to_str().into_iter().chain(flags.split(' ')).collect();
    let (ran, hits) = clean(script(backend, &[&events[..], &command].concat()));
    let logged = ran.stdout.matches("Pause Young").count();
    assert!(logged > 0, "{}", ran.stdout);
    let names: Vec<&Json> = hits.iter().map(|hit| &hit["event"]).collect();
    assert_eq!(names, ["hotspot:gc__begin", "hotspot:gc__end"].repeat(logged));
}
