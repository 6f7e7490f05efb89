//! Encodes spans and metrics as OTLP requests, in protobuf and in JSON.

mod json;
pub mod losses;
mod message;
pub mod metrics;
mod protobuf;
mod sink;

pub use json::Json;
pub use message::{Format, MessageBuilder, Scope};
pub use protobuf::Protobuf;
pub(crate) use sink::file_sink;
pub use sink::{Batching, receiver_sink};
