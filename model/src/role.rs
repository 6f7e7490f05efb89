//! What kind of thing a span is, by the conventions of its scope and attributes.

pub use kernspan_probe::CallRole as CallKind;
use kernspan_probe::DeviceApi;

use crate::keys::{API_SCOPE, COUNTER_SCOPE, GPU_SCOPE, HOST_SCOPE, WINDOW_SCOPE};
use crate::{Span, Text, Value, keys};

/// A thread with no markers that makes no call for so long is taken to be idle.
pub const UNMARKED_PAUSE_NS: u64 = 1_000_000;

/// What a span stands for.
pub enum Role<'a> {
    /// A marker, or any span of another SDK.
    Marker,
    /// A call of a vendor's API.
    Call(CallKind),
    /// A kernel, copy, fill, graph or step.
    Work(DeviceWork<'a>),
    /// The root of device work that has no marker.
    Unmarked,
    /// The samples of a counter.
    Counter,
    /// A [stall](crate::stall) of the host.
    Stall,
    /// A [window](crate::window).
    Window,
}

impl<'a> Role<'a> {
    /// The role of `span`.
    #[inline]
    pub fn of(span: &'a Span) -> Self {
        match &*span.scope {
            GPU_SCOPE => DeviceWork::of(span).map_or(Self::Unmarked, Self::Work),
            API_SCOPE => Self::Call(call_kind(span)),
            COUNTER_SCOPE => Self::Counter,
            HOST_SCOPE => Self::Stall,
            WINDOW_SCOPE => Self::Window,
            _ => Self::Marker,
        }
    }
}

/// A span's place in a request. It is cheaper to find than a [`Role`], and borrows nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    /// A marker of a `::phases` domain, which is never folded.
    Phase,
    /// Any other marker.
    Marker,
    /// Device work.
    Work,
    /// A call of a vendor's API.
    Call,
    /// A span that stands in for a batch step, in the trace of one of its members.
    StandIn,
    /// A stall of the host.
    Stall,
    /// No span, but the sums over the folded children of its parent.
    Folded,
}

impl SpanKind {
    /// `None` for a span that belongs to no request.
    #[inline]
    pub fn of(span: &Span) -> Option<Self> {
        Some(match &*span.scope {
            COUNTER_SCOPE | WINDOW_SCOPE => return None,
            API_SCOPE => Self::Call,
            keys::BATCH_SCOPE => Self::StandIn,
            HOST_SCOPE => Self::Stall,
            _ if span.is_device_work() => Self::Work,
            scope if keys::is_phase(scope) => Self::Phase,
            _ => Self::Marker,
        })
    }

    /// Whether kernspan adds it to a request that may be another engine's, so that it is no root.
    #[inline]
    pub fn is_added(self) -> bool {
        matches!(self, Self::StandIn | Self::Stall)
    }

    /// Whether such a span can have children.
    #[inline]
    pub fn is_marker(self) -> bool {
        matches!(self, Self::Marker | Self::Phase)
    }
}

fn call_kind(span: &Span) -> CallKind {
    let name = span.attribute(keys::GPU_CALL).and_then(Value::as_text).map(|text| &**text);
    CallKind::ALL.into_iter().find(|kind| Some(kind.name()) == name).unwrap_or(CallKind::Other)
}

/// The `gpu.*` attributes of device work, gathered in one pass over them.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "each field is the attribute of its name")]
pub struct DeviceWork<'a> {
    pub op: &'a Text,
    pub api: &'a str,
    pub device_index: u64,
    pub device_name: &'a str,
    pub device_uuid: &'a str,
    pub context: u64,
    pub stream: Option<u64>,
    pub queue: Option<u64>,
    pub correlation: Option<u64>,
    pub queue_delay_ns: Option<u64>,
    pub bytes: Option<u64>,
    /// `kernspan.incomplete`: its marker is unknown.
    pub is_orphan: bool,
    pub is_in_window: bool,
}

impl<'a> DeviceWork<'a> {
    fn of(span: &'a Span) -> Option<Self> {
        let mut work = Self {
            op: span.attribute(keys::GPU_OP)?.as_text()?,
            api: "",
            device_index: 0,
            device_name: "",
            device_uuid: "",
            context: 0,
            stream: None,
            queue: None,
            correlation: None,
            queue_delay_ns: None,
            bytes: None,
            is_orphan: false,
            is_in_window: false,
        };
        for (key, value) in &span.attributes {
            match (&**key, value) {
                (keys::GPU_API, Value::Text(text)) => work.api = text,
                (keys::GPU_DEVICE_NAME, Value::Text(text)) => work.device_name = text,
                (keys::GPU_DEVICE_UUID, Value::Text(text)) => work.device_uuid = text,
                (keys::INCOMPLETE, Value::Bool(flag)) => work.is_orphan = *flag,
                (keys::IN_WINDOW, Value::Bool(flag)) => work.is_in_window = *flag,
                (key, Value::Int(number @ 0..)) => {
                    let number = *number as u64;
                    match key {
                        keys::GPU_DEVICE_INDEX => work.device_index = number,
                        keys::GPU_CONTEXT_ID => work.context = number,
                        keys::GPU_STREAM_ID => work.stream = Some(number),
                        keys::GPU_QUEUE_ID => work.queue = Some(number),
                        keys::GPU_CORRELATION_ID => work.correlation = Some(number),
                        keys::GPU_QUEUE_DELAY_NS => work.queue_delay_ns = Some(number),
                        keys::GPU_BYTES => work.bytes = Some(number),
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        Some(work)
    }

    /// Whether it is a copy or a fill, and not a kernel or a graph.
    pub fn is_copy(&self) -> bool {
        matches!(&**self.op, "copy" | "fill")
    }

    /// Whether it is all that a timed marker launched.
    pub fn is_step(&self) -> bool {
        self.op == keys::STEP_OP
    }

    /// Whether it is a step whose kernels have spans too, which count in its place in a sum.
    #[inline]
    pub fn has_kernels(&self) -> bool {
        self.is_in_window && self.is_step()
    }

    /// When the work of `span` was launched.
    pub fn launch_time(&self, span: &Span) -> u64 {
        span.start.saturating_sub(self.queue_delay_ns.unwrap_or(0))
    }

    /// The API as its makers write it.
    pub fn api_title(&self) -> &'a str {
        let known = DeviceApi::ALL.iter().map(|api| api.info()).find(|api| api.name == self.api);
        known.map_or(if self.api.is_empty() { "GPU" } else { self.api }, |api| api.title)
    }

    /// Its device and its lane, as in `CUDA 0 · Stream 7`. No other stream of its process has the same.
    pub fn stream_title(&self) -> String {
        let context =
            if self.context > 1 { format!(" context {}", self.context) } else { String::new() };
        format!("{} {}{context} · {}", self.api_title(), self.device_index, self.lane_title())
    }

    /// Its stream, or else its hardware queue, as a title.
    pub fn lane_title(&self) -> String {
        match (self.stream, self.queue) {
            (Some(stream), _) => format!("Stream {stream}"),
            (None, Some(queue)) => format!("Queue {queue}"),
            (None, None) => "Queue".to_owned(),
        }
    }
}
