//! The destinations of kernspan: OTLP over HTTP and gRPC, and files of OTLP, Perfetto and HTML.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod adapter;
mod delivery;
mod file;
mod metrics;
mod network;
mod page;
mod perfetto;
mod pipeline;
mod queue;
mod settings;
mod shape;
mod tap;

pub use adapter::Adapter;
pub use settings::{Plan, Settings, SettingsError};
pub use tap::{Tap, Taps};
