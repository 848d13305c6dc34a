//! Renders the `bench` report in every format except HTML.

pub(crate) mod benchstat;
pub(crate) mod json;
pub(crate) mod markdown;
pub(crate) mod text;
mod view;

pub(super) use view::show;
pub(crate) use view::{MAX_COMMANDS, View, name_commands, row_style};
