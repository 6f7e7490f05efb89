//! Low-overhead tracing for inference code.
//!
//! A *marker* is a named region of your code. Each becomes an OpenTelemetry span, with the GPU
//! kernels and copies that it launched as its children. Markers also reach VTune, through Intel
//! ITT, and Nsight, through NVTX. They are grouped in *domains*, which become OpenTelemetry's
//! instrumentation scopes, and their *fields* become attributes.
//!
//! ```no_run
//! use kernspan::names;
//!
//! kernspan::domain!(PHASES = "llm::phases::gpu::inference");
//! kernspan::domain!(OPS = "llm::op::gpu");
//!
//! # #[cfg(feature = "session")]
//! # fn main() -> Result<(), kernspan::Error> {
//! let session = kernspan::init()?;
//! {
//!     let _request = kernspan::task!(PHASES, names::INFERENCE, model = "minilm", tokens = 16);
//!     let _op = kernspan::task!(OPS, "matmul"); // kernels launched here become its children
//! }
//! println!("{}", session.shutdown());
//! # Ok(()) }
//! # #[cfg(not(feature = "session"))] fn main() {}
//! ```
//!
//! - [`task!`] marks a scope on one thread, and [`span!`] work that moves between threads or waits
//!   at an `await`.
//! - [`Span::current`] carries the current parent to another thread or task.
//! - `tower::ServerLayer`, with the feature `tower` or `axum`, gives each request a server span.
//! - [`handoff!`] ties an inference on OpenVINO's own threads to its request.
//! - [`batch!`] marks a step that serves many requests at once.
//! - [`SpanContext`] reads and writes W3C `traceparent`s.
//! - A library that only annotates depends on this crate with `default-features = false`.
//!
//! Nothing is recorded until the program calls `init()` or runs under `kernspan run`. On systems
//! other than Linux, everything compiles and does nothing.

#![deny(unsafe_code)]

mod ambient;
mod batch;
mod context;
mod control;
mod counter;
mod domain;
mod field;
mod future;
mod kind;
#[cfg(feature = "tracing")]
mod layer;
mod listing;
mod macros;
mod mirror;
pub mod names;
#[cfg(feature = "session")]
pub mod profile;
mod scratch;
#[cfg(feature = "session")]
mod session;
mod span;
mod task;
mod timed;
#[cfg(feature = "tower")]
pub mod tower;

pub use batch::Member;
pub use context::{Entered, InvalidTraceparent, Parent, SpanContext};
pub use control::{keep, name_thread, pause, resume};
pub use counter::CounterValue;
pub use domain::Domain;
pub use field::FieldValue;
#[cfg(feature = "stream")]
pub use future::StreamExt;
pub use future::{FutureExt, InSpan};
pub use kind::SpanKind;
#[cfg(feature = "tracing")]
pub use layer::{TracingLayer, layer};
#[cfg(feature = "session")]
pub use profile::{bench_profile, profile};
#[cfg(feature = "session")]
pub use session::{Builder, Error, Session, Totals, builder, init};
pub use span::Span;
pub use task::Task;
pub use timed::TimedTask;

/// Wraps each call of a function in a marker: a [`task!`], or a [`span!`] for an `async fn`, an
/// `async_trait` method, and any function that ends in an `async` block.
///
/// The domain comes first. `name = …` replaces the function's name, `fields(…)` takes fields as
/// [`task!`] does, `kind = …` takes a [`SpanKind`], and `err` gives the marker an error status when the
/// function returns `Err`.
///
/// ```
/// kernspan::domain!(PHASES = "llm::phases");
///
/// #[kernspan::instrument(PHASES, name = kernspan::names::PREPROCESS, fields(bytes = text.len()), err)]
/// fn tokenize(text: &str) -> Result<Vec<u32>, std::num::ParseIntError> {
///     text.split(' ').map(str::parse).collect()
/// }
/// assert_eq!(tokenize("1 2"), Ok(vec![1, 2]));
/// ```
#[cfg(feature = "macros")]
pub use kernspan_macros::instrument;

/// What the macros expand to, and what the bindings for C and Python call. It may change in any release.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "macros")]
    pub use kernspan_macros::if_constant;
    pub use kernspan_probe::{NameSite, SpanContext as RawContext, listing};

    #[cfg(feature = "tracing")]
    pub use crate::ambient::bridge::LayerBridge;
    #[cfg(feature = "opentelemetry")]
    pub use crate::ambient::bridge::{Bridge, with_trace_state};
    #[cfg(feature = "opentelemetry")]
    pub use crate::ambient::join as join_opentelemetry;
    pub use crate::batch::begin_step;
    pub use crate::context::parent_context;
    pub use crate::counter::sample;
    pub use crate::domain::{is_known_off, is_on, is_wanted, new_domain};
    pub use crate::field::{field_value, unraw};
    pub use crate::scratch::Scratch;
    pub use crate::span::{
        OFF as SPAN_OFF, begin as begin_span, begin_handoff, skip as skip_span, skip_handoff,
    };
    pub use crate::task::{
        OFF as TASK_OFF, begin as begin_task, begin_literal as begin_literal_task, event,
        skip as skip_task, skip_event,
    };

    pub use crate::batch::unqueued_member;
    pub use crate::context::context_from;
    #[cfg(feature = "session")]
    pub use crate::session::{engine_address, start_collectors};
    pub use crate::span::{
        annotate as annotate_span, enter, pin_current, pins_carried, standing_handoff,
    };
    pub use crate::task::{annotate as annotate_task, token, try_begin_task, untie};

    /// Where this crate's source lies, for the build of the C library.
    pub const SOURCE: (&str, &str) = (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR"));

    /// Makes a closure `FnOnce`, so that it may return what it borrows mutably.
    #[inline(always)]
    pub fn call_once<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
}
