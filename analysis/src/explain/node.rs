//! What an explanation needs of a span, in a fraction of its memory.

use std::hash::BuildHasher;

use kernspan_model::keys::{
    BATCH_SCOPE, BATCH_STEPS, KEPT, LINK, MEMBER_LINK, SIZE, STEP_LINK, is_phase,
};
use kernspan_model::{Event, Span, Text, Value, keys};
use rustc_hash::FxBuildHasher;

use kernspan_model::intervals::Interval;
use kernspan_model::{CallKind, DeviceWork, ProcessKey, Role};

pub use kernspan_model::TraceId;
/// A span's trace and its id.
pub type Id = (TraceId, u64);

/// The event that tells a slow request's root of other work, whose spans may have been folded.
pub const OTHER_WORK: &str = "kernspan.other_work";
/// On a slow request's root: its largest cause.
pub const SLOW_CAUSE: &str = "kernspan.slow.cause";
/// Stands for whichever device the request used.
pub const ANY_DEVICE: u64 = 0;

#[derive(Clone, Debug, Default)]
pub struct Node {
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
}

#[derive(Clone, Debug, Default)]
pub enum Part {
    Marker(Option<Box<Notes>>),
    /// With its step, unless it stands for several.
    StandIn(Option<Id>),
    Call(CallKind, Option<u64>),
    Work(Work),
    #[default]
    Unmarked,
}

/// What few markers have.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    pub size: Option<u64>,
    pub kept: Option<Text>,
    /// `kernspan.slow.cause`.
    pub cause: Option<Text>,
    pub is_step: bool,
    pub folded_spans: u64,
    pub folded: Sums,
    /// From [`OTHER_WORK`] events.
    pub others: Vec<Node>,
}

/// Device work, summed as folding does it.
#[derive(Clone, Debug, Default)]
pub struct Sums {
    pub device_ns: f64,
    pub kernels: f64,
    pub bytes: f64,
    pub top_kernels: Vec<Text>,
}

#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// A copy or a fill, and not a kernel or a graph.
    pub is_copy: bool,
    /// Both are the same for work that shares one, and in no order.
    pub device: u64,
    pub stream: u64,
    pub launch: u64,
    pub correlation: Option<u64>,
    /// Its bytes, or its blocks.
    pub size: u64,
}

impl Work {
    pub fn of(process: &ProcessKey, span: &Span, work: &DeviceWork<'_>) -> Self {
        // As `DeviceKey`, with no allocation.
        let device = match work.device_uuid.trim_start_matches(['0', '-']) {
            "" => FxBuildHasher.hash_one((process.number, work.api, work.device_index)),
            uuid => FxBuildHasher.hash_one((&process.host, uuid)),
        };
        let stream = (process.number, device, work.context, work.stream.or(work.queue));
        Self {
            is_copy: matches!(&**work.op, "copy" | "fill"),
            device: device | 1,
            stream: FxBuildHasher.hash_one(stream),
            launch: work.launch_time(span),
            correlation: work.correlation,
            size: work.bytes.unwrap_or_else(|| span.attribute(keys::GPU_GRID).map_or(0, volume)),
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
    /// `None` for a counter, and for impossible times. `size_field` replaces `kernspan.size`.
    pub fn of(process: &ProcessKey, span: &Span, size_field: Option<&str>) -> Option<Self> {
        if span.start == 0 || span.end < span.start {
            return None;
        }
        let part = match Role::of(span) {
            Role::Marker if span.scope == BATCH_SCOPE => {
                let is_one = span.count(BATCH_STEPS).is_none_or(|steps| steps <= 1);
                Part::StandIn(linked(span, STEP_LINK).filter(|_| is_one))
            }
            Role::Marker => Part::Marker(Notes::of(process, span, size_field)),
            Role::Call(kind) => Part::Call(kind, span.count(keys::GPU_CORRELATION_ID)),
            Role::Work(work) => Part::Work(Work::of(process, span, &work)),
            Role::Unmarked => Part::Unmarked,
            Role::Counter => return None,
        };
        Some(Self {
            trace: span.context.trace,
            id: span.context.span,
            parent: span.parent,
            start: span.start,
            end: span.end,
            scope: span.scope.clone(),
            name: span.name.clone(),
            process: process.number,
            thread: span.thread,
            part,
        })
    }

    pub fn key(&self) -> Id {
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

    pub fn work(&self) -> Option<&Work> {
        if let Part::Work(work) = &self.part { Some(work) } else { None }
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

    pub fn size(&self) -> Option<u64> {
        self.notes()?.size
    }

    /// Why `--keep slow` kept all of it.
    pub fn kept(&self) -> Option<&str> {
        self.notes()?.kept.as_deref()
    }

    /// Whether it has its detail because something was wrong with it.
    pub fn is_kept_as_odd(&self) -> bool {
        matches!(self.kept(), Some("slow" | "failed"))
    }

    pub fn is_step(&self) -> bool {
        self.notes().is_some_and(|notes| notes.is_step)
    }

    pub fn has_folded(&self) -> bool {
        self.notes().is_some_and(|notes| notes.folded_spans > 0)
    }
}

fn linked(span: &Span, reason: &str) -> Option<Id> {
    let is_reason = |(key, value): &(Text, Value)| {
        key == LINK && value.as_text().is_some_and(|text| text == reason)
    };
    let link = span.links.iter().find(|link| link.attributes.iter().any(is_reason))?;
    Some((link.context.trace, link.context.span))
}

impl Notes {
    fn of(process: &ProcessKey, span: &Span, size_field: Option<&str>) -> Option<Box<Self>> {
        let size = size_field.and_then(|field| span.count(field));
        let is_step = linked(span, MEMBER_LINK).is_some();
        let is_ours = |(key, _): &(Text, Value)| key.starts_with("kernspan.");
        if size.is_none() && !is_step && !span.attributes.iter().any(is_ours) {
            return None;
        }
        let sum = |key| span.count(key).unwrap_or(0) as f64;
        let top_kernels = match span.attribute(keys::FOLDED_TOP_KERNELS) {
            Some(Value::List(names)) => names.iter().filter_map(Value::as_text).cloned().collect(),
            _ => Vec::new(),
        };
        Some(Box::new(Self {
            size: if size_field.is_some() { size } else { span.count(SIZE) },
            kept: span.attribute(KEPT).and_then(Value::as_text).cloned(),
            cause: span.attribute(SLOW_CAUSE).and_then(Value::as_text).cloned(),
            is_step,
            folded_spans: span.count(keys::FOLDED_SPANS).unwrap_or(0),
            folded: Sums {
                device_ns: sum(keys::FOLDED_GPU_TIME_NS),
                kernels: sum(keys::FOLDED_KERNELS),
                bytes: sum(keys::FOLDED_BYTES),
                top_kernels,
            },
            others: span.events.iter().filter_map(|event| other_work(process, event)).collect(),
        }))
    }
}

/// The event that [`other_work`] reads.
pub fn other_work_event(time: Interval, name: Text, trace: TraceId) -> Event {
    let attributes = vec![
        ("name".into(), Value::Text(name)),
        ("duration_ns".into(), (time.1 - time.0).into()),
        ("trace_id".into(), Value::Text(hex(trace).into())),
    ];
    Event { name: OTHER_WORK.into(), time: time.0, attributes, dropped_attributes: 0 }
}

fn other_work(process: &ProcessKey, event: &Event) -> Option<Node> {
    if event.name != OTHER_WORK {
        return None;
    }
    let value = |key| event.attributes.iter().find(|it| it.0 == key).map(|it| &it.1);
    let trace = u128::from_str_radix(value("trace_id")?.as_text()?, 16).ok()?;
    let work = Work {
        is_copy: false,
        device: ANY_DEVICE,
        stream: 0,
        launch: event.time,
        correlation: None,
        size: 0,
    };
    Some(Node {
        trace: halves(trace),
        start: event.time,
        end: event.time.checked_add(value("duration_ns")?.as_int()?.try_into().ok()?)?,
        name: value("name")?.as_text()?.clone(),
        process: process.number,
        part: Part::Work(work),
        ..Node::default()
    })
}

pub fn halves(trace: u128) -> TraceId {
    [(trace >> 64) as u64, trace as u64]
}

pub fn hex([high, low]: TraceId) -> String {
    format!("{high:016x}{low:016x}")
}
