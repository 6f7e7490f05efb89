//! The engine of kernspan: records in, finished spans out.
//!
//! It runs on a thread of its own, in the traced program or in the launcher.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod assemble;
mod destination;
mod engine;
mod names;
mod outlet;
mod pace;
mod process;
mod resource;
mod retention;
mod shutdown;
mod sinks;
#[cfg(feature = "fuzzing")]
mod stepping;
mod summary;
mod switchboard;
mod timeline;

pub use destination::Sink;
pub use engine::{Engine, Options};
pub use resource::parse_attributes;
pub use retention::{Departures, Release, Retention, Traced, Urgency};
#[cfg(feature = "fuzzing")]
pub use stepping::step_through;
pub use summary::Summary;
pub use switchboard::SWITCHBOARD_SUFFIX;
