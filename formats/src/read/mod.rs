//! Reads trace files as a stream of spans: OTLP, and the answers of Tempo and Jaeger.
//!
//! A [`TraceFile`] gives the spans of one recording as they were written. An [`Input`] is what the
//! commands read: several such files, with duplicates dropped and split traces joined.

// Without the feature, only what reads a request is used of the modules that the two share.
#![cfg_attr(not(feature = "input"), allow(dead_code))]

mod batch;
mod error;
mod limits;
mod protobuf;
mod request;
mod small_message;
mod wire;

pub use request::read_request;
pub use small_message::SmallMessage;

#[cfg(feature = "input")]
mod decode;
#[cfg(feature = "input")]
mod duplicates;
#[cfg(feature = "input")]
mod file;
#[cfg(feature = "input")]
mod fingerprint;
#[cfg(feature = "input")]
mod input;
#[cfg(feature = "input")]
mod join;
#[cfg(feature = "input")]
mod json;
#[cfg(feature = "input")]
mod ranks;
#[cfg(feature = "input")]
mod sniff;
#[cfg(feature = "input")]
mod source;
#[cfg(feature = "input")]
mod step_links;

#[cfg(feature = "input")]
pub use self::{
    decode::read_answer,
    error::ReadError,
    file::{Contents, TraceFile},
    input::{Input, Progress, Purpose},
    join::other_parts,
};
