//! What an explanation needs of a span, in a fraction of its memory.

use std::hash::BuildHasher;

use kernspan_model::batch::StandIn;
use kernspan_model::collective::Wait;
use kernspan_model::intervals::Interval;
use kernspan_model::kernel::{row_title, work_row};
use kernspan_model::keys::{self, BATCH_SCOPE, MEMBER_LINK, OTHER_WORK, is_phase};
use kernspan_model::stall::Stall;
use kernspan_model::{
    Attribute, CallKind, DeviceWork, Event, Folded, ProcessKey, Role, Span, SpanKey, Text, TraceId,
    Value, from_hex, hex,
};
use kernspan_probe::SyncObjects;
use rustc_hash::FxBuildHasher;

/// Stands for whichever device the request used.
pub(crate) const ANY_DEVICE: u64 = 0;

#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub trace: TraceId,
    pub id: u64,
    pub parent: u64,
    pub start: u64,
    pub end: u64,
    pub scope: Text,
    pub name: Text,
    pub process: u32,
    pub thread: u32,
    pub part: Part,
    /// Whether it is work or a call that a window recorded, or a step whose kernels one did.
    pub is_in_window: bool,
    /// A call's stream and event, or the stream of work.
    pub objects: SyncObjects,
    /// For work whose ranks have been matched.
    pub collective: Option<Box<Wait>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Part {
    Marker(Option<Box<Notes>>),
    /// With the step that the path goes through, or else with all that it says if it counts tokens. It
    /// has neither if it stands for several steps that do not.
    StandIn(Option<SpanKey>, Option<Box<StandIn>>),
    Call(CallKind, Option<u64>),
    Work(Work),
    Stall(Box<Stall>),
    #[default]
    Unmarked,
}

/// What few markers have.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notes {
    pub is_kept: bool,
    /// `kernspan.slow.cause`.
    pub cause: Option<Text>,
    pub folded: Folded,
    pub top_kernels: Vec<Text>,
    pub fields: Vec<Attribute>,
    /// The names of the program's own events.
    pub events: Vec<Text>,
    /// For a step that counts no tokens: its members.
    pub members: Vec<SpanKey>,
    /// For a preemption: the trace that is to blame.
    pub culprit: Option<TraceId>,
    pub is_imported: bool,
    pub is_async: bool,
    /// From [`OTHER_WORK`] events.
    pub others: Vec<Node>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    /// A copy or a fill, and not a kernel or a graph.
    pub is_copy: bool,
    /// All that a timed marker launched. The device may have been waiting for the host until that
    /// launch ended, so its node begins no earlier.
    pub is_step: bool,
    /// Its dependencies are the graph's, which no call shows.
    pub is_in_graph: bool,
    /// Both are the same for work that shares one, and in no order.
    pub device: u64,
    pub stream: u64,
    pub launch: u64,
    pub correlation: Option<u64>,
    /// Its bytes, or its blocks.
    pub size: u64,
    /// What it adds to its phase's sums, were it folded.
    pub folded: Folded,
}

impl Work {
    pub fn of(process: &ProcessKey, span: &Span, work: &DeviceWork<'_>) -> Self {
        let device = process.device(work);
        let stream = (process.number, device, work.context, work.stream.or(work.queue));
        let is_step = work.is_step();
        let launching_ns = is_step.then(|| span.count(keys::GPU_LAUNCH_DURATION_NS)).flatten();
        Self {
            is_step,
            is_in_graph: work.op != "graph" && span.attribute(keys::GPU_GRAPH_ID).is_some(),
            is_copy: work.is_copy(),
            device: device | 1,
            stream: FxBuildHasher.hash_one(stream),
            launch: work.launch_time(span).saturating_add(launching_ns.unwrap_or(0)).min(span.end),
            correlation: work.correlation,
            size: work.bytes.unwrap_or_else(|| span.attribute(keys::GPU_GRID).map_or(0, volume)),
            folded: Folded { device_ns: span.duration(), ..Folded::of(span) },
        }
    }
}

fn volume(grid: &Value) -> u64 {
    match grid {
        Value::Triple(sides) => sides.iter().map(|it| u64::from(*it)).fold(1, u64::saturating_mul),
        Value::List(sides) => {
            let sides = sides.iter().filter_map(Value::as_int).map(i64::unsigned_abs);
            sides.fold(1, u64::saturating_mul)
        }
        _ => 0,
    }
}

impl Node {
    /// `None` for a counter or a window.
    pub fn of(process: &ProcessKey, span: &Span) -> Option<Self> {
        let part = match Role::of(span) {
            Role::Marker if span.scope == BATCH_SCOPE => match StandIn::read(span) {
                Some(it) if it.counts_tokens() => Part::StandIn(None, Some(Box::new(it))),
                Some(StandIn { step, steps: 1, .. }) => {
                    Part::StandIn(Some((step.trace, step.span)), None)
                }
                _ => Part::StandIn(None, None),
            },
            Role::Unmarked if span.attribute(keys::INFERRED).is_some() => {
                Part::Marker(Notes::of(process, span))
            }
            Role::Marker => Part::Marker(Notes::of(process, span)),
            Role::Call(kind) => Part::Call(kind, span.count(keys::GPU_CORRELATION_ID)),
            Role::Work(work) => Part::Work(Work::of(process, span, &work)),
            Role::Unmarked => Part::Unmarked,
            Role::Stall => Part::Stall(Box::new(Stall::read(span)?)),
            Role::Counter | Role::Window => return None,
        };
        let start = match part {
            Part::Work(Work { is_step: true, launch, .. }) => span.start.max(launch),
            _ => span.start,
        };
        let is_in_window = matches!(part, Part::Work(_) | Part::Call(..))
            && span.attribute(keys::IN_WINDOW).is_some();
        let id = |key| u32::try_from(span.count(key)?).ok();
        let (mut objects, mut name, mut collective) =
            (SyncObjects::default(), span.name.clone(), None);
        match part {
            Part::Work(_) => {
                (objects.stream, name) = (id(keys::GPU_STREAM_ID), row_title(work_row(span)));
                collective = span.links.first().and_then(|_| Wait::read(span)).map(Box::new);
            }
            Part::Call(..) => {
                let [context, stream, event] =
                    [keys::GPU_CONTEXT_ID, keys::GPU_STREAM_ID, keys::GPU_EVENT_ID].map(id);
                objects = SyncObjects { context: context.unwrap_or(0), stream, event };
            }
            _ => {}
        }
        Some(Self {
            objects,
            collective,
            trace: span.context.trace,
            id: span.context.span,
            parent: span.parent,
            start,
            is_in_window,
            end: span.end.max(span.start),
            scope: span.scope.clone(),
            name,
            process: process.number,
            thread: span.thread,
            part,
        })
    }

    pub fn key(&self) -> SpanKey {
        (self.trace, self.id)
    }

    pub fn duration(&self) -> u64 {
        self.end - self.start
    }

    pub fn time(&self) -> Interval {
        (self.start, self.end)
    }

    /// Its time, with that which device work spent in its queue.
    pub fn reach(&self) -> Interval {
        (self.work().map_or(self.start, |work| work.launch), self.end)
    }

    /// The start of its time, in which it waited for another rank.
    pub fn rank_wait(&self) -> Interval {
        let ns = self.collective.as_ref().map_or(0, |wait| wait.ns);
        (self.start, self.start.saturating_add(ns).min(self.end))
    }

    pub fn work(&self) -> Option<&Work> {
        if let Part::Work(work) = &self.part { Some(work) } else { None }
    }

    pub fn is_step(&self) -> bool {
        self.work().is_some_and(|work| work.is_step)
    }

    pub fn stall(&self) -> Option<&Stall> {
        if let Part::Stall(stall) = &self.part { Some(stall) } else { None }
    }

    /// Whether its parent may have waited for it on the host, and it is no stall.
    pub fn is_on_host_path(&self) -> bool {
        !matches!(self.part, Part::Work(_) | Part::Stall(_))
    }

    /// Its share in steps that count tokens.
    pub fn share(&self) -> Option<&StandIn> {
        if let Part::StandIn(_, share) = &self.part { share.as_deref() } else { None }
    }

    pub fn is_marker(&self) -> bool {
        matches!(self.part, Part::Marker(_))
    }

    pub fn is_phase(&self) -> bool {
        self.is_marker() && is_phase(&self.scope)
    }

    pub fn notes(&self) -> Option<&Notes> {
        if let Part::Marker(notes) = &self.part { notes.as_deref() } else { None }
    }

    /// Whether it is a call that waits for a device, or polls one.
    pub fn is_wait(&self) -> bool {
        matches!(self.part, Part::Call(CallKind::Wait | CallKind::Poll, _))
    }

    /// Whether the tail sampler kept all of it.
    pub fn is_kept(&self) -> bool {
        self.notes().is_some_and(|notes| notes.is_kept)
    }

    /// The value of one of a marker's fields.
    pub fn field(&self, key: &str) -> Option<&Value> {
        self.notes()?.fields.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub fn has_folded(&self) -> bool {
        self.notes().is_some_and(|notes| notes.folded.spans > 0)
    }
}

impl Notes {
    fn of(process: &ProcessKey, span: &Span) -> Option<Box<Self>> {
        if span.is_bare() {
            return None;
        }
        let top_kernels = match span.attribute(keys::FOLDED_TOP_KERNELS) {
            Some(Value::List(names)) => names.iter().filter_map(Value::as_text).cloned().collect(),
            _ => Vec::new(),
        };
        let events = span.events.iter().map(|event| &event.name);
        let members = span.links.iter().filter(|it| it.is_because(MEMBER_LINK));
        let members = members.take_while(|it| it.attribute(keys::BATCH_TOKENS).is_none());
        let culprit = span.links.first().filter(|_| span.name == keys::PREEMPTED);
        Some(Box::new(Self {
            members: members.map(|link| (link.context.trace, link.context.span)).collect(),
            culprit: culprit.map(|link| link.context.trace),
            is_imported: span.is_imported(),
            is_async: span.attribute(keys::ASYNC).is_some(),
            is_kept: span.attribute(keys::KEPT).is_some(),
            cause: span.attribute(keys::SLOW_CAUSE).and_then(Value::as_text).cloned(),
            folded: Folded::read(span),
            top_kernels,
            fields: span.fields().cloned().collect(),
            events: events.filter(|name| !name.starts_with("kernspan.")).cloned().collect(),
            others: span.events.iter().filter_map(|event| other_work(process, event)).collect(),
        }))
    }
}

/// The event that [`other_work`] reads.
pub(crate) fn other_work_event(time: Interval, name: Text, trace: TraceId) -> Event {
    let attributes = vec![
        ("name".into(), Value::Text(name)),
        ("duration_ns".into(), (time.1 - time.0).into()),
        (keys::OTHER_WORK_TRACE.into(), Value::Text(hex(trace).into())),
    ];
    Event { name: OTHER_WORK.into(), time: time.0, attributes, dropped_attributes: 0 }
}

fn other_work(process: &ProcessKey, event: &Event) -> Option<Node> {
    if event.name != OTHER_WORK {
        return None;
    }
    let value = |key| event.attributes.iter().find(|it| it.0 == key).map(|it| &it.1);
    let work = Work { device: ANY_DEVICE, launch: event.time, ..Work::default() };
    Some(Node {
        trace: from_hex(value(keys::OTHER_WORK_TRACE)?.as_text()?)?,
        start: event.time,
        end: event.time.checked_add(value("duration_ns")?.as_int()?.try_into().ok()?)?,
        name: value("name")?.as_text()?.clone(),
        process: process.number,
        part: Part::Work(work),
        ..Node::default()
    })
}
