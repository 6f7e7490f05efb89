//! Reads trace files as a stream of spans: OTLP, and the answers of Tempo and Jaeger.
//!
//! A [`TraceFile`] gives the spans of one recording as they were written. An [`Input`] is what the
//! commands read: several such files, with duplicates dropped and split traces joined.

mod batch;
mod decode;
mod duplicates;
mod error;
mod file;
mod fingerprint;
mod input;
mod join;
mod json;
mod limits;
mod protobuf;
mod ranks;
mod small_message;
mod sniff;
mod source;
mod step_links;
mod wire;

pub use decode::{read_answer, read_request};
pub use error::ReadError;
pub use file::{Contents, TraceFile};
pub use input::{Input, Progress, Purpose};
pub use join::other_parts;
pub use small_message::SmallMessage;
