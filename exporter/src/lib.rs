//! Delivers encoded messages: to OTLP receivers over HTTP and gRPC, to files, and to a program's own
//! exporter. Each destination has a bounded queue, and threads that empty it and retry. The command
//! also queries backends through the same connections' code.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod adapter;
mod delivery;
pub mod file;
mod metrics;
mod network;
mod queue;
mod setting;

pub use adapter::Adapter;
pub use metrics::{Metrics, Schedule};
pub use network::{Dialer, Endpoint, Protocol, QueryClient, Reply, Server, Signal, TlsFiles};
pub use queue::QueuePolicy;
pub use setting::{Setting, SettingsError};
