//! `sdt-check docs`: a contract's markers as a table, or as a script that prints their hits.

pub(crate) mod bpftrace;
pub(crate) mod markdown;
