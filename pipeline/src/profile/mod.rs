//! A profile of one process for a while, from whichever engine reads it.
//!
//! The engine may be the launcher's, so the process always asks over the control socket. It gets a
//! line feed once all its earlier records have been read. Later it sends a byte, and gets the report
//! as a line of JSON.

mod client;
mod server;

pub use client::ProfileClient;
pub(crate) use server::ProfileSink;
