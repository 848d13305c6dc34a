//! `sdt-check docs`: lists a contract's markers in a table, or writes a bpftrace script for them.

pub(crate) mod bpftrace;
pub(crate) mod markdown;
