//! System calls: their names and arguments, and the pairing of each entry with its return.

pub(crate) mod abi;
mod call;
mod filter;
mod forms;
mod futex;
mod number;
mod table;
mod tracker;

pub(crate) use call::{Call, End};
pub(crate) use filter::{Filter, Pattern};
pub(crate) use forms::Form;
pub(crate) use futex::Futex;
pub(crate) use number::Number;
pub(crate) use tracker::{Step, Tracker};
