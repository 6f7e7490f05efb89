//! The probe: the code that runs on traced threads and writes records into shared memory, and the
//! reader with which the engine drains them.
//!
//! - A **record** is 16 bytes that describe one event, such as the start of a span.
//! - A **chunk** is a buffer of 1,024 records, which one thread at a time writes to.
//! - The **pool** is all the chunks of a process. When it is full, spans are dropped and counted; a
//!   traced thread never waits.
//! - A **segment** is the shared memory of one process: a header, the table of interned names, and
//!   the pool.
//! - A **run** is the reader's private copy of consecutive records of one thread.
//! - A **copy** of the probe is one linked instance of this crate. A process may have several, of
//!   which one is the **owner**; see [`process`].
//! - The **epoch** is a number that changes whenever the process gets another segment, as in a new
//!   session or after a fork.
//! - A thread's **gate** equals the epoch while the thread may take the fast path, so that one
//!   comparison rules out every special case.
//! - A **frame** is an entry in a thread's stack of current spans.
//! - The **ambient** span is the current span of another SDK, such as OpenTelemetry's.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

// Off Linux nothing attaches, so the reader's half of the layout goes unused.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod amendment;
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
pub mod runtime;
mod sampler;
mod segment;
pub mod setting;
pub mod stream_timer;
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
pub mod window;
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
#[cfg(not(target_os = "linux"))]
pub use host::os;

pub use context::{InvalidTraceparent, SpanContext, hex_digits};
pub use context_cache::ContextCache;
pub use device::{CallRole, DeviceCall, DeviceOp, DeviceWork, KernelShape, Launch, SyncObjects};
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

/// Covers the records, the segment, the state that copies of the probe share, and the engine's
/// sockets. Raise it when any of them changes.
pub const WIRE_VERSION: u32 = 13;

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
