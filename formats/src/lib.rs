//! The trace formats that kernspan reads and writes.
//!
//! A format that is written is a [`Sink`](kernspan_model::Sink) that encodes spans into messages,
//! and pushes those to a [`MessageQueue`]. [`FileFormat`] has the table of them.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![forbid(unsafe_code)]

mod compression;
mod file_name;
pub mod otlp;
mod page;
mod perfetto;
#[cfg(feature = "input")]
mod profiled;
mod protobuf;
mod queue;
pub mod read;
mod table;

pub use file_name::{rotated_part, uncompressed_name, with_infix};
#[cfg(feature = "input")]
pub use page::of_files::page_of;
pub use perfetto::DeviceLayout;
#[cfg(feature = "input")]
pub use profiled::with_profile;
pub use queue::{Message, MessageQueue};
pub use table::{FileFormat, FileOptions, Format};
