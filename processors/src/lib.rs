//! Span processors: stages that take finished spans and pass spans on.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod tail_sampler;

pub use tail_sampler::{SamplingPolicy, TailSampler};
