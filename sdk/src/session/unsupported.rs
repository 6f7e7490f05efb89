//! Systems other than Linux: a session that records nothing.

use std::path::PathBuf;

use super::Totals;

#[derive(Default)]
pub(super) struct Settings {
    pub outputs: Vec<PathBuf>,
    pub endpoint: Option<String>,
    pub adapters: Vec<Adapter>,
    pub resource: Vec<(String, String)>,
    pub variables: Vec<(String, String)>,
}

pub(super) struct Adapter;

impl Adapter {
    pub fn new<E>(_: E) -> Self {
        Self
    }
}

#[derive(Debug)]
pub(super) struct Handle;

impl Handle {
    pub fn start(settings: Settings) -> Result<Self, String> {
        let _ = settings.endpoint;
        kernspan_probe::warn("nothing is recorded, because only Linux is supported");
        Ok(Self)
    }

    pub fn shutdown(self) -> Totals {
        Totals { complete: true, ..Totals::default() }
    }

    pub fn abandon(self) {}
}

/// There is no engine to join.
pub fn engine_address() -> Option<String> {
    None
}

/// There are no collectors.
pub fn start_collectors() {}
