//! The settings, and the wiring that the SDK and the command share: [`Settings`] are checked into a
//! [`Plan`], which opens the destinations and starts an [`Engine`] that feeds them.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]
// Off Linux there is no engine, so its settings go unused.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[cfg(target_os = "linux")]
mod plan;
#[cfg(target_os = "linux")]
mod profile;
mod settings;
mod sinks;

pub use kernspan_exporter::{Adapter, QueryClient, Reply, SettingsError};
pub use settings::Settings;
pub use settings::query::query_client;
#[cfg(target_os = "linux")]
pub use {
    kernspan_engine::{CONTROL_SUFFIX, Engine, REFUSAL_PREFIX},
    plan::Plan,
    profile::ProfileClient,
};
