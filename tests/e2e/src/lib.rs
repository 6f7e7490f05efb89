//! Equipment for tests that trace a real process and read what comes out.

#![forbid(unsafe_code)]

mod certificates;
mod collector;
mod program;
mod prometheus;
mod receiver;
mod recording;
mod server;
mod tempo;
mod trace;

use std::path::PathBuf;

pub use certificates::Certificates;
pub use collector::Collector;
pub use program::{Outcome, Program, clean_command};
pub use prometheus::Prometheus;
pub use receiver::{Answer, Heard, Receiver};
pub use recording::aged_recording;
pub use server::{Server, configuration, eventually, free_ports, http_get, named_by, unix_seconds};
pub use tempo::Tempo;
pub use trace::{Span, Trace};

/// A program of this workspace, built with the running test.
///
/// # Panics
///
/// If it has not been built.
pub fn built(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let path = test
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    path.unwrap_or_else(|| panic!("{name} has not been built: run scripts/test"))
}

/// The folder of a component that `scripts/components.py` installs.
///
/// # Panics
///
/// If it is missing: a test must not pass without its component.
pub fn component(name: &str) -> PathBuf {
    kernspan_gpu_client::soft_gpu::component(name).unwrap_or_else(|error| panic!("{error}"))
}

/// A file of the repository.
pub fn in_repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
