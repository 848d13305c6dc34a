//! The flags that say which start events pair with which end events.

use super::values::{self, Alternatives};
use crate::error::{Error, Result};
use crate::pairing::DEFAULT_MAX_OPEN;
use crate::pairing::chain::{KeyField, Steps};

#[derive(Debug, clap::Args)]
pub(super) struct ChainFlags {
    /// A step, which pairs with the next; commas in it give alternatives
    #[arg(short, long = "event", value_name = "EVENT", value_parser = values::events, required = true)]
    pub(super) events: Vec<Alternatives>,
    /// What a start and its end share: argument names, @tid, @pid or @cpu; A/B names it per step
    #[arg(short, long, value_name = "FIELDS", value_delimiter = ',', value_parser = key_field, default_value = "@tid")]
    key: Vec<KeyField>,
    /// Pair the last step with the first too
    #[arg(long)]
    cycle: bool,
    /// The most starts of one step that may be open; past it the oldest are dropped, and counted
    #[arg(long, value_name = "N", value_parser = at_least_one, default_value_t = DEFAULT_MAX_OPEN)]
    max_open: usize,
}

impl ChainFlags {
    pub(super) fn steps(&self) -> Result<Steps> {
        let steps = Steps {
            steps: self.events.iter().map(|step| step.0.clone()).collect(),
            cycle: self.cycle,
            key: self.key.clone(),
            max_open: self.max_open,
        };
        steps.check().map(|()| steps)
    }
}

fn key_field(text: &str) -> Result<KeyField> {
    let names: Vec<String> = text.split('/').map(|name| name.trim().to_owned()).collect();
    if names.iter().any(String::is_empty) {
        return Err(Error::new("a name is empty").with_remedy("a key looks like `@pid,id`"));
    }
    Ok(KeyField(names))
}

pub(super) fn at_least_one(text: &str) -> Result<usize> {
    let number = text.parse::<u32>().ok().filter(|&n| n > 0 && n < u32::MAX);
    number.map(|n| n as usize).ok_or_else(|| Error::new("it must be a whole number above 0"))
}
