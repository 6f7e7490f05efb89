//! The trace model that the engine, the span processors, the formats and the analyses share: spans,
//! attribute keys, device work and requests. It is portable and does no I/O.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

pub mod batch;
mod bounded_map;
pub mod card;
pub mod collective;
mod counts;
mod folded;
mod identity;
pub mod intervals;
pub mod kernel;
pub mod keys;
mod packed;
pub mod request;
mod role;
mod siblings;
mod sink;
mod span;
pub mod stall;
mod tail_sampling;
mod text;
mod times;
mod token_bucket;
pub mod tree;
pub mod window;

pub use bounded_map::BoundedMap;
pub use counts::{Anomaly, Cause, Counts};
pub use folded::{Folded, FoldedSpans, SYNTHETIC_SCOPE};
pub use identity::{ProcessKey, Processes};
pub use packed::{PackedSpan, Payload, SpanTemplates};
pub use role::{CallKind, DeviceWork, Role, SpanKind, UNMARKED_PAUSE_NS};
pub use siblings::{Sibling, Siblings};
pub use sink::{Destination, Sink, SinkInput, SinkStatus};
pub use span::{
    Attribute, Event, Extras, Link, MAX_ITEMS, Parentage, Resource, Span, SpanKey, TraceId,
    TraceState, Value, from_hex, hex, set_attribute, value_of,
};
pub use tail_sampling::{Departures, Release, SlowCount, TailSampling, Traced, Urgency};
pub use text::{Text, intern};
pub use times::{PossibleTimes, TimeSurvey};
pub use token_bucket::TokenBucket;
