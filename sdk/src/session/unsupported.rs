//! Systems other than Linux: a session that records nothing.

use super::{Builder, Totals};

#[derive(Debug)]
pub(super) struct Handle;

impl Handle {
    pub fn start(builder: Builder) -> Result<Self, String> {
        let _ = (builder.endpoint, builder.resource, builder.shutdown_timeout);
        kernspan_probe::warn("nothing is recorded, because only Linux is supported");
        Ok(Self)
    }

    pub fn shutdown(self) -> Totals {
        Totals { complete: true, ..Totals::default() }
    }

    pub fn abandon(self) {}
}
