//! The requests whose spans the page holds, and how they share its room.

use std::sync::Arc;

use kernspan_model::intervals::Interval;
use kernspan_model::request::Request;
use kernspan_model::{ProcessKey, Span, SpanKey, SpanKind, SpanTemplates};
use rustc_hash::FxHashMap;

use super::trim::{LeftOutWork, Spans, fair_share};
use crate::explain::Explanation;
use crate::{Profiler, Report, Window};

/// What all may cost together. That is about so many spans.
pub(super) const BUDGET: usize = 120_000;
/// Ordinary requests have this part of it, and no more, so that most pages are small.
const SPARE_PART: usize = 4;
/// What a request costs before its spans, and what its causes do.
const OVERHEAD: [usize; 2] = [2, 25];
/// Fewer requests are held, rather than that all are cut to less than this.
const LEAST_COST: usize = 100;

/// How much a request is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// It is cut if it must be.
    Main,
    /// It is held if it fits whole.
    Slow,
    /// The same, in the room for ordinary requests.
    Spare,
}

/// What is needed to unpack spans.
#[derive(Clone, Default)]
pub(super) struct Packing {
    pub templates: SpanTemplates,
    pub processes: FxHashMap<u32, Arc<ProcessKey>>,
}

/// The devices' time in a report, without its other rows.
#[derive(Clone, Debug, Default)]
pub struct DeviceUse {
    /// The report.
    pub report: Report,
    /// When its time began.
    pub start: u64,
}

/// A request with its spans.
#[derive(Clone)]
pub struct HeldRequest {
    pub(super) request: Request,
    /// `None` if there is nothing to compare it with, or if it is not among those that matter.
    pub explanation: Option<Arc<Explanation>>,
    /// An ordinary request to see it beside.
    pub peer: Option<SpanKey>,
    /// Why its devices had none of its work at times. `None` if it has no device work.
    pub device_use: Option<Arc<DeviceUse>>,
    pub(super) need: Need,
    /// The root is the first.
    pub(super) spans: Arc<Spans>,
}

impl HeldRequest {
    pub(super) fn new(request: Request, spans: Spans, packing: &Packing) -> Self {
        let has_work = spans.kept.iter().any(|span| span.kind == SpanKind::Work);
        let spans = Arc::new(spans);
        let mut held = Self {
            request,
            explanation: None,
            peer: None,
            device_use: None,
            need: Need::Spare,
            spans,
        };
        if has_work && held.left_out() == 0 {
            let mut profiler = Profiler::new(Window::FILE);
            held.unpack(packing).for_each(|(process, span)| profiler.add_of(process, [&span]));
            let Report { wall_ns, devices, idle_gaps, .. } = profiler.report(false);
            let report = Report { wall_ns, devices, idle_gaps, ..Report::default() };
            held.device_use = Some(Arc::new(DeviceUse { report, start: profiler.start() }));
        }
        held
    }

    /// Its root.
    pub fn key(&self) -> SpanKey {
        self.request.key
    }

    /// How many of its shortest spans there was no room for.
    pub fn left_out(&self) -> u64 {
        self.spans.left_out
    }

    /// When the device work among those ran.
    pub fn left_out_work(&self) -> impl Iterator<Item = &LeftOutWork> {
        self.spans.left_out_work.values()
    }

    /// How many of its spans are left out because they lie more than its duration outside it.
    pub fn far_spans(&self) -> u64 {
        self.spans.far
    }

    pub(super) fn unpack<'a>(
        &'a self,
        Packing { templates, processes }: &'a Packing,
    ) -> impl Iterator<Item = (&'a ProcessKey, Span)> {
        let unpack = |span| templates.unpack(self.request.key.0, span);
        self.spans.kept.iter().map(move |span| (&*processes[&span.resource], unpack(span)))
    }

    fn overhead(&self) -> usize {
        let has_causes = self.explanation.as_ref().is_some_and(|it| !it.causes.is_empty());
        OVERHEAD[usize::from(has_causes)]
    }
}

pub(super) fn times_of(held: &[HeldRequest]) -> Vec<Interval> {
    held.iter().map(|it| it.request.time()).collect()
}

/// Trims and drops requests until they are within `budget`. Those that matter most come first.
pub(super) fn fit(held: &mut Vec<HeldRequest>, budget: usize, templates: &SpanTemplates) {
    let mut rooms = [budget - budget / SPARE_PART, budget / SPARE_PART];
    let mains = held.iter().take_while(|it| it.need == Need::Main).take(1 + rooms[0] / LEAST_COST);
    let overhead: usize = mains.clone().map(HeldRequest::overhead).sum();
    let costs = Vec::from_iter(mains.map(|it| it.spans.cost));
    let (count, share) = (costs.len(), fair_share(costs, rooms[0].saturating_sub(overhead)));
    for request in held[..count].iter_mut().filter(|it| it.spans.cost > share) {
        Arc::make_mut(&mut request.spans).trim(share, templates, |index, _| index == 0);
    }
    let mut places = 0..;
    held.retain(|request| {
        let room = &mut rooms[usize::from(request.need == Need::Spare)];
        let cost = request.spans.cost + request.overhead();
        let fits = places.next() < Some(count) || cost <= *room;
        *room = room.saturating_sub(if fits { cost } else { 0 });
        fits
    });
}
