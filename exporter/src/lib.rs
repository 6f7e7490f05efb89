//! The destinations of kernspan: OTLP over HTTP and gRPC, and `.otlp` and `.jsonl` files.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod adapter;
mod delivery;
mod file;
mod json;
mod message;
mod metrics;
mod network;
mod pipeline;
mod protobuf;
mod queue;
pub mod read;
mod settings;
mod shape;

pub use adapter::Adapter;
pub use json::Json;
pub use message::{Format, Message, MessageBuilder, Scope};
pub use protobuf::Protobuf;
pub use settings::{Plan, Settings, SettingsError};
