//! What the join notes for the choice of [windows](crate::windows): timed steps, and the kernels in windows.

use kernspan_model::intervals::Interval;
use kernspan_model::{BoundedMap, Span, Text, TraceId, intern, keys};
use kernspan_probe::DeviceWork;

use super::launches::Origin;
use crate::assemble::history::Owner;
use crate::windows::{Kernel, News, Timing};

/// The size of a generation of markers whose steps have yet to be reported.
const MARKERS: usize = 14_000;
/// For a step whose marker is switched off, or was lost.
const UNNAMED: &str = "work";

/// The names of the steps of timed markers, by the marker's id.
pub(super) struct StepNames(BoundedMap<u64, Text>);

impl Default for StepNames {
    fn default() -> Self {
        Self(BoundedMap::new(MARKERS))
    }
}

impl StepNames {
    pub fn learn(&mut self, marker: &Span) {
        self.0.insert(marker.context.span, marker.name.clone());
    }

    pub fn take(&mut self, owner: Owner) -> Text {
        let marker = if let Owner::Span(it) = owner { self.0.remove(&it.span) } else { None };
        intern(&format!("{}{}", marker.as_deref().unwrap_or(UNNAMED), keys::STEP_SUFFIX))
    }
}

pub(super) fn note_step(news: &mut News, work: &DeviceWork, origin: Origin, name: Text) {
    let trace =
        if let Owner::Span(marker) = origin.owner { marker.trace } else { TraceId::default() };
    let host: Interval = (origin.ns, origin.ns.saturating_add(work.launch_duration_ns));
    let (thread, device) = (origin.thread, (work.start_ns, work.end_ns));
    news.steps.push(Timing { name, trace, thread, host, device, is_in_window: work.is_in_window });
}

pub(super) fn note_kernel(news: &mut News, work: &DeviceWork, origin: Origin, name: Text) {
    let ns = work.end_ns - work.start_ns;
    news.kernels.push(Kernel { name, thread: origin.thread, launch_ns: origin.ns, ns });
}
