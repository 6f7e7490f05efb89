//! What the spans of a trace say about other traces that an analysis of it will look for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use kernspan_formats::read::other_parts;
use kernspan_model::batch::StandIn;
use kernspan_model::collective::Wait;
use kernspan_model::intervals::Interval;
use kernspan_model::request::{Request, SizeFields};
use kernspan_model::{DeviceWork, Resource, Role, Span, SpanKind, TraceId, Value, from_hex, keys};

use super::trace::Trace;

/// Where a span ran.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub service: String,
    pub host: String,
}

impl Place {
    fn of(resource: &Resource) -> Self {
        let text = |key| resource.attribute(key).map(Value::to_string).unwrap_or_default();
        Self { service: text(keys::SERVICE_NAME), host: text(keys::HOST_NAME) }
    }
}

/// The root of a request.
#[derive(Clone)]
pub struct Root {
    pub place: Place,
    pub name: String,
    pub time: Interval,
    /// Whether it is a model server's step that computes some of a prompt.
    pub has_prefill: bool,
}

/// The root that `explain` takes in the parts of a trace: the longest outermost one, or that of `name`.
pub fn root(parts: &[&Trace], name: Option<&str>) -> Option<Root> {
    let (mut best, ids) = (None, span_ids(parts));
    each(parts, |resource, span| {
        let is_root = name.map_or(!ids.contains(&span.parent), |name| span.name == name);
        if is_root && SpanKind::of(span).is_some_and(SpanKind::is_marker) && !links_parts(span) {
            let request = Request::new(span, 0, &SizeFields::default());
            let rank = (request.class, request.duration());
            if best.as_ref().is_none_or(|(known, _)| rank > *known) {
                let (place, name) = (Place::of(resource), span.name.to_string());
                let has_prefill = span.count(keys::PREFILL_TOKENS) > Some(0);
                best = Some((rank, Root { place, name, time: request.time(), has_prefill }));
            }
        }
    });
    best.map(|(_, root)| root)
}

/// How many spans lack their parent, and are of a kind whose parent is in the same process.
pub fn orphans(parts: &[&Trace]) -> usize {
    let (mut count, ids) = (0, span_ids(parts));
    each(parts, |_, span| {
        let is_inner = span.is_leaf() || keys::is_operator(&span.scope);
        count += usize::from(is_inner && span.parent != 0 && !ids.contains(&span.parent));
    });
    count
}

fn each(traces: &[&Trace], mut visit: impl FnMut(&Resource, &Span)) {
    traces.iter().for_each(|trace| trace.each(&mut visit));
}

/// Whether it is only there to link the parts of a split trace. A copy of an ancestor says more.
fn links_parts(span: &Span) -> bool {
    let is_copy = span.links.first().is_some_and(|link| link.context.span == span.context.span);
    other_parts(span).next().is_some() && !is_copy
}

fn span_ids(parts: &[&Trace]) -> HashSet<u64> {
    let mut ids = HashSet::new();
    each(parts, |_, span| ids.extend((!links_parts(span)).then_some(span.context.span)));
    ids
}

/// Traces, each with the time of the request that it bears on.
#[derive(Default)]
pub struct Linked(BTreeMap<TraceId, u64>);

impl Linked {
    fn add(&mut self, trace: TraceId, ns: u64) {
        let sum = self.0.entry(trace).or_default();
        *sum = sum.saturating_add(ns);
    }

    /// Those with the most time first.
    pub fn ranked(&self) -> Vec<TraceId> {
        let mut all = Vec::from_iter(self.0.keys().copied());
        all.sort_by_key(|trace| Reverse(self.0[trace]));
        all
    }
}

/// A collective whose other ranks were traced by other engines, so that no link leads to them.
pub struct Unmatched {
    pub service: String,
    pub sequence: Option<i64>,
    ns: u64,
}

#[derive(Default)]
pub struct Leads {
    /// Batch steps that its critical path goes through.
    pub steps: Linked,
    /// A model server's steps. Their stand-ins say all that is needed, unless one was slow itself.
    pub token_steps: Linked,
    /// Batch mates, late ranks, and the owners of work that was in the way.
    pub culprits: Linked,
    /// The services and names of the roots that a tail sampler has decided on.
    pub sampled: BTreeSet<(String, String)>,
    /// Its devices, each with an attribute that their other work has too.
    pub devices: BTreeSet<(Place, &'static str, String)>,
    /// Where it has timed markers, whose kernels only a window records.
    pub timed: BTreeSet<Place>,
    /// The longest of each communicator.
    pub unmatched: BTreeMap<String, Unmatched>,
}

impl Leads {
    pub fn of(traces: &[&Trace]) -> Self {
        let mut leads = Self::default();
        each(traces, |resource, span| match (StandIn::read(span), Role::of(span)) {
            (Some(stand_in), _) => leads.add_stand_in(span, stand_in),
            (_, Role::Work(work)) => leads.add_work(Place::of(resource), span, &work),
            (_, Role::Marker | Role::Unmarked) => leads.add_marker(resource, span),
            _ => {}
        });
        leads
    }

    fn add_stand_in(&mut self, span: &Span, stand_in: StandIn) {
        if stand_in.counts_tokens() {
            self.token_steps.add(stand_in.step.trace, span.duration());
        } else if stand_in.steps == 1 {
            self.steps.add(stand_in.step.trace, span.duration());
        }
        stand_in.mate.inspect(|mate| self.culprits.add(mate.request.trace, mate.ns));
    }

    fn add_marker(&mut self, resource: &Resource, span: &Span) {
        if [keys::KEPT, keys::NOT_KEPT, keys::STRUCTURE]
            .iter()
            .any(|it| span.attribute(it).is_some())
        {
            self.sampled.insert((Place::of(resource).service, span.name.to_string()));
        }
        if let Some(link) = span.links.first().filter(|_| span.name == keys::PREEMPTED) {
            self.culprits.add(link.context.trace, span.duration());
        }
        for event in span.events.iter().filter(|event| event.name == keys::OTHER_WORK) {
            let owner = event.attributes.iter().find(|(key, _)| key == keys::OTHER_WORK_TRACE);
            let owner = owner.and_then(|(_, id)| from_hex(id.as_text()?));
            owner.inspect(|owner| self.culprits.add(*owner, span.duration()));
        }
    }

    fn add_work(&mut self, place: Place, span: &Span, work: &DeviceWork<'_>) {
        match (Wait::read(span), span.attribute(keys::COMMUNICATOR)) {
            (Some(wait), _) => _ = wait.other.inspect(|it| self.culprits.add(it.trace, wait.ns)),
            (None, Some(communicator)) => {
                let (communicator, ns) = (communicator.to_string(), span.duration());
                if self.unmatched.get(&communicator).is_none_or(|known| ns > known.ns) {
                    let sequence = span.attribute(keys::SEQUENCE).and_then(Value::as_int);
                    let service = place.service.clone();
                    self.unmatched.insert(communicator, Unmatched { service, sequence, ns });
                }
            }
            _ => {}
        }
        self.timed.extend(work.is_step().then(|| place.clone()));
        self.devices.insert(match work.device_uuid {
            "" => (place, keys::GPU_API, work.api.to_owned()),
            uuid => (place, keys::GPU_DEVICE_UUID, uuid.to_owned()),
        });
    }
}
