//! Systems other than Linux: only the closure's own time is measured.

use super::Report;

pub(super) struct Recording;

impl Recording {
    pub fn prepare(_external: Option<bool>) -> Self {
        Self
    }

    pub fn begin(&mut self) {}

    pub fn wait_for_devices(&self) {}

    pub fn end(self, _raw: bool) -> Report {
        let mut report = Report::default();
        report.note_loss("nothing was recorded, because only Linux is supported");
        report
    }
}
