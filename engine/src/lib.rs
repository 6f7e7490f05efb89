//! The engine of kernspan: records in, finished spans out.
//!
//! It runs on a thread of its own, in the traced program or in the launcher.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod assemble;
pub mod conventions;
mod counts;
mod destination;
mod engine;
mod folded;
mod names;
mod outlet;
mod pace;
mod process;
mod recent;
mod resource;
mod retention;
mod shutdown;
mod sinks;
mod span;
mod stepping;
mod summary;
mod switchboard;
mod timeline;

pub use counts::{Cause, Counts};
pub use destination::Sink;
pub use engine::{Engine, Options};
pub use folded::{FOLDED_NAME, Folded, MADE_UP_SCOPE};
pub use names::intern;
pub use recent::Recent;
pub use resource::parse_attributes;
pub use retention::{Departures, Release, Retention, Traced, Urgency};
pub use span::{
    Attribute, Event, Extras, Link, MAX_ITEMS, Parentage, Resource, Span, Text, TraceState, Value,
    set_attribute,
};
pub use stepping::step_through;
pub use summary::Summary;
pub use switchboard::SWITCHBOARD_SUFFIX;
