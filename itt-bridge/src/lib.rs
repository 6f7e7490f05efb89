//! Both directions of Intel's ITT: kernspan's markers out to VTune, and other libraries' tasks in.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

pub mod collector;
#[cfg(feature = "linked")]
pub mod emit;
#[cfg(feature = "linked")]
pub mod forwarder;

/// Names the collector that ITT loads.
pub const COLLECTOR_VARIABLE: &str = "INTEL_LIBITTNOTIFY64";

/// Names the collector that the launcher has put ours in front of.
pub const NEXT_COLLECTOR_VARIABLE: &str = "KERNSPAN_NEXT_ITT_COLLECTOR";

/// Where this crate's source lies, for the build of the injected library.
pub const SOURCE: (&str, &str) = (env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR"));
