//! Span processors: stages that take finished spans and pass spans on.
//!
//! ```text
//! engine ─> TailSampler ─┬─> chain ─> OTLP file
//!                        └─> chain ─> OTLP receiver
//!
//! chain = ScopeFilter ─> SpanLimiter ─> DetailRateLimiter ─> TraceSplitter
//! ```
//!
//! The [`TailSampler`] decides once for all destinations. Each OTLP destination then has its own
//! [`chain`] of [`SpanProcessor`]s, which keeps its spans within what a backend accepts.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod chain;
mod processor;
mod rate_limiter;
mod scope_filter;
mod span_limits;
mod tail_sampler;
#[cfg(test)]
mod tests;
mod trace_splitter;

pub use chain::{ChainOptions, chain};
pub use processor::{Origin, SpanProcessor, process_each};
pub use span_limits::{SpanLimits, abridge};
pub use tail_sampler::{SamplingPolicy, TailSampler};
