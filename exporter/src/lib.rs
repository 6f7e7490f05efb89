//! The destinations of kernspan: OTLP over HTTP, and `.otlp` and `.jsonl` files.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod file;
mod http;
mod json;
mod message;
mod pipeline;
mod protobuf;
mod queue;
pub mod read;
mod settings;

pub use json::Json;
pub use message::{Format, Message, MessageBuilder, Scope};
pub use protobuf::Protobuf;
pub use settings::{Settings, SettingsError};
