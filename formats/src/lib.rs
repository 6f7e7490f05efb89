//! The trace formats that kernspan reads and writes.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

pub mod otlp;
pub mod read;
