//! Draws each `delay` span as a bar on a timeline, together with its arguments.

use std::io::{self, Write};

use serde_json::{Map, Value as Json, json};

use super::chrome::{Chrome, Track};
use super::{outlier, stack};
use crate::analysis::delay::Outlier;
use crate::analysis::hit::Hit;
use crate::event::Context;
use crate::pairing::chain::Steps;

pub(crate) struct Bars {
    pub(crate) chrome: Chrome,
    /// Whether each thread's spans nest. Only then can they be drawn on the thread's own track.
    nests: bool,
}

impl Bars {
    pub(crate) fn new(steps: &Steps) -> Self {
        let nests = steps.links() == 1 && matches!(&steps.key[..], [only] if only.is("@tid"));
        Self { chrome: Chrome::default(), nests }
    }

    pub(crate) fn add(
        &mut self,
        out: &mut dyn Write,
        cx: &Context,
        span: &Outlier,
    ) -> io::Result<()> {
        let start = &span.start;
        let end = span.end.as_ref().map_or("?", |end| &end.binding.label);
        let name = format!("{} => {end}", start.binding.label);
        let mut args: Map<String, Json> = arguments(start).collect();
        for (key, value) in span.end.iter().flat_map(|end| arguments(end)) {
            match args.get(&key) {
                None => args.insert(key, value),
                Some(at_start) if *at_start == value => None,
                Some(_) => args.insert(format!("end.{key}"), value),
            };
        }
        let mut facts: Vec<(String, Json)> = outlier::states_json(cx, span).collect();
        facts.extend(span.why.map(|why| ("unfinished".to_owned(), json!(why.code()))));
        facts.extend(
            span.stack.as_ref().map(|it| ("stack".to_owned(), stack::labels(it).collect())),
        );
        for (key, value) in facts {
            args.insert(if args.contains_key(&key) { format!("span.{key}") } else { key }, value);
        }
        let track = Track { pid: start.event.pid, tid: start.event.tid };
        let times = (start.event.time, span.until());
        if self.nests {
            return self.chrome.span(out, track, &name, times, &args);
        }
        self.chrome.async_span(out, track, &name, times, &args)
    }
}

fn arguments(hit: &Hit) -> impl Iterator<Item = (String, Json)> {
    hit.binding.args(&hit.event).map(|(name, value)| (name.to_owned(), json!(value)))
}
