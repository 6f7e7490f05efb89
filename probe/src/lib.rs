//! Both ends of kernspan's shared memory: the writer that runs on traced threads, and the reader
//! that the engine drains.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

// Off Linux nothing attaches, so the reader's half of the layout goes unused.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

pub mod clock;
mod context;
mod context_cache;
mod context_state;
pub mod control;
mod device;
mod device_api;
pub mod domains;
pub mod handoff;
mod ids;
pub mod listing;
mod loss;
mod names;
mod offers;
pub mod process;
mod record;
pub mod resource;
mod sampler;
mod segment;
pub mod setting;
pub mod switch;
#[cfg_attr(not(target_os = "linux"), path = "sys_unsupported.rs")]
mod sys;
mod table;
mod text;
mod text_map;
mod thread_state;
mod trace_state;
mod truncation;
mod value;
pub mod writer;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub mod reader;
#[cfg(target_os = "linux")]
use linux as host;
#[cfg(target_os = "linux")]
pub use linux::{dynamic, environment::is_disabled, got_patch, os, sudden_exit};

#[cfg(not(target_os = "linux"))]
#[path = "unsupported.rs"]
mod host;

pub use context::{InvalidTraceparent, SpanContext};
pub use context_cache::ContextCache;
pub use device::{CallRole, DeviceCall, DeviceOp, DeviceWork, KernelShape, Launch};
pub use device_api::{ApiInfo, DeviceApi};
pub use host::thread_is_ending;
pub use ids::Seed;
pub use loss::{FlushReport, Loss};
pub use names::{Name, NameSite};
pub use sampler::Sampler;
pub use sys::{keeping_errno, warn};
pub use text::{printable, with_nul};
pub use text_map::{TextMap, number_key};
pub use value::{Field, Items, Value};

/// Covers the records, the segment and the state that copies of the probe share. Raise it when any
/// of their layouts changes.
pub const WIRE_VERSION: u32 = 6;

/// Longer names and text values are cut to this many bytes.
pub const MAX_TEXT: usize = 4096;

/// Markers nested deeper than this on one thread are refused.
pub const MAX_DEPTH: usize = 200;

/// Where this crate's source lies, for the build of the injected library.
pub const SOURCE: (&str, &str) = (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR"));

/// Runs the body of a C callback. A panic ends it with the default value, and goes no further.
#[inline(always)]
pub fn contain_panic<R: Default>(body: impl FnOnce() -> R) -> R {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).unwrap_or_default()
}
