//! Writes folded stacks, the input of flame-graph tools. A line looks like `outer;inner 12`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::text;

#[derive(Debug, Default)]
pub(crate) struct Folded(BTreeMap<String, u64>);

impl Folded {
    /// Adds `weight` to a stack. `frames` holds its unescaped names, outermost first.
    pub(crate) fn add(&mut self, frames: impl IntoIterator<Item = impl AsRef<str>>, weight: u64) {
        // Replace `;`, as in Rust's `[u8; 4]`, because it separates frames and cannot be escaped.
        let frames: Vec<String> =
            frames.into_iter().map(|name| text::safe(name.as_ref()).replace(';', ":")).collect();
        let stack = if frames.is_empty() { "[unknown]".to_owned() } else { frames.join(";") };
        let sum = self.0.entry(stack).or_default();
        *sum = sum.saturating_add(weight);
    }

    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut stacks = self.0.iter().filter(|&(_, &weight)| weight > 0);
        stacks.try_for_each(|(stack, weight)| writeln!(out, "{stack} {weight}"))
    }
}
