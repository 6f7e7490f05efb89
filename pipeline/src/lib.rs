//! The settings, and the wiring that the SDK and the command share: [`Settings`] are checked into a
//! [`Plan`], which opens the destinations and starts an [`Engine`] that feeds them.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod plan;
mod profile;
mod settings;

pub use kernspan_engine::{CONTROL_SUFFIX, Engine, REFUSAL_PREFIX};
pub use kernspan_exporter::{Adapter, QueryClient, Reply, SettingsError};
pub use plan::Plan;
pub use profile::ProfileClient;
pub use settings::Settings;
pub use settings::query::query_client;
