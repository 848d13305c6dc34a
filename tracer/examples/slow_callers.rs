//! An analysis of your own: the time in spans, by the function that began them.
//!
//! ```text
//! cargo run --example slow_callers -- app:begin app:end app:abort ./server
//! ```

use std::collections::BTreeMap;
use std::process::ExitCode;

use sdt_tracer::{
    Capture, Chain, Context, Distribution, Error, Event, Filter, Launch, Result, Spec, Symbols,
};

fn main() -> Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [start, end, abort, program, program_args @ ..] = &args[..] else {
        return Err(Error::new("usage: slow_callers START END ABORT PROGRAM [ARG…]"));
    };
    let [start, end, abort]: [Spec; 3] = [start.parse()?, end.parse()?, abort.parse()?];
    let mut chain = Chain::new([start.clone(), end.clone()], &["@tid"])?;
    let mut abort_filter = Filter::new([abort.clone()]);
    let mut symbols = Symbols::default();
    let mut by_function: BTreeMap<String, Distribution> = BTreeMap::new();
    let mut aborts: u64 = 0;

    let mut sink = |cx: &Context, event: &Event| {
        aborts += u64::from(abort_filter.select(cx, event)?.is_some());
        for span in chain.event(cx, event)? {
            // This holds unless the start's library was unloaded during the span.
            let function = symbols.stack(cx, &span.start).into_iter().next().unwrap_or_default();
            by_function.entry(function).or_default().add(span.duration());
        }
        Ok(())
    };
    let capture = Capture::new([start, end, abort]).stack(true);
    let mut cx = capture.run(Launch::new(program).args(program_args), &mut sink)?;

    chain.finish(&mut cx)?;
    abort_filter.finish(&mut cx)?;
    symbols.finish(&mut cx);
    if aborts > 0 {
        cx.add_gap(format!("{aborts} spans were aborted, and have no time"));
    }
    for (function, times) in &mut by_function {
        if let Some(summary) = times.summary() {
            println!("{function:?}: {} spans, p99 {}", summary.calls, summary.p99);
        }
    }
    for remark in cx.quality().remarks() {
        eprintln!("{remark}");
    }
    Ok(if cx.quality().is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
