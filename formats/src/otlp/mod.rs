//! Encodes spans as OTLP requests, in protobuf and in JSON.

mod json;
pub mod losses;
mod message;
mod protobuf;

pub use json::Json;
pub use message::{Format, Message, MessageBuilder, Scope};
pub use protobuf::{Protobuf, widen_length};
