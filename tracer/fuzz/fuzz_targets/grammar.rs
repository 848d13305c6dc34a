//! The value of `-e`.

#![no_main]

use sdt_tracer::Spec;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(spec) = text.parse::<Spec>().inspect_err(sdt_fuzz::check_error) {
        let again: Spec = spec.to_string().parse().expect("a spec prints as it parses");
        assert_eq!(format!("{spec:?}"), format!("{again:?}"));
        for name in [text, "demo:begin", "fn:main", "tp:sched:sched_switch"] {
            assert_eq!(spec.matches(name), again.matches(name));
        }
    }
});
