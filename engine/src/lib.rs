//! The engine of kernspan: records in, finished spans out.
//!
//! It runs on a thread of its own, in the traced program or in the launcher. In each pass it reads
//! the records of every process, assembles them into spans, and gives those to the sinks.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod assemble;
mod cards;
mod container;
mod control;
mod engine;
mod generations;
mod guarded_sink;
mod names;
mod opentelemetry;
mod poll_interval;
mod process;
mod ranks;
mod resource;
mod shutdown;
mod sink_set;
mod step_stalls;
#[cfg(feature = "fuzzing")]
mod stepping;
mod summary;
mod timeline;
mod watcher;
mod windows;

#[cfg(feature = "fuzzing")]
pub use container::container_attributes;
pub use control::{CONTROL_SUFFIX, PROFILE_REQUEST, REFUSAL_PREFIX};
pub use engine::{Engine, Options};
pub use resource::parse_attributes;
#[cfg(feature = "fuzzing")]
pub use stepping::step_through;
pub use summary::Summary;
