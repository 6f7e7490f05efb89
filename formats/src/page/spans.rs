//! The spans of the held requests, as data. What many spans share is written once, as a *shape*.

use std::collections::BTreeMap;

use kernspan_analysis::{HeldRequest, LeftOutWork, Overview, duration};
use kernspan_model::stall::{Stall, StallKind};
use kernspan_model::{Role, Span, Value, keys};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::texts::{Interned, TextId, Texts};

/// Of a longer stack, the outer frames are left out.
pub(super) const MAX_FRAMES: usize = 64;
/// So many of a span's fields, of its events and of its links are shown.
const MAX_ITEMS: usize = 64;
/// These differ between all launches, so each span has its own.
const OWN_NUMBERS: [&str; 2] = [keys::GPU_CORRELATION_ID, keys::GPU_QUEUE_DELAY_NS];

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Marker,
    /// The root of device work that has no marker.
    Unmarked,
    /// A stand-in for batch steps, or a time in which the request waited for one.
    Turn,
    Failed,
    Call,
    Kernel,
    Copy,
    /// All that a timed marker launched.
    Timed,
    Stall,
    Sample,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum Lane {
    /// What is tied to no thread, in whichever process.
    Tasks,
    /// These have their process.
    Thread(u32, u32),
    Stalls(u32),
    Stream(u32, TextId),
    Timed(u32, TextId),
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Shape(
    Kind,
    /// Its place in the lanes.
    usize,
    /// Its scope and its name.
    [TextId; 2],
    /// Keys and values. With no value, it is the next of the span's own numbers.
    Vec<(TextId, Option<TextId>)>,
    /// Its stack.
    Vec<TextId>,
    /// The reason and the trace of each link.
    Vec<[TextId; 2]>,
);

#[derive(Serialize)]
pub(super) struct Waterfall {
    /// Each has its shape, the places of its parent and of its launch or -1, its start from that of
    /// the request, its length, and then its own numbers. The root is the first.
    spans: Vec<Vec<i64>>,
    far: u64,
    left_out: u64,
    left_out_work: Vec<Bins>,
}

/// A lane that lacks work, the width of a bin, and the start and the busy time of each.
type Bins = (usize, u64, Vec<(i64, u64)>);

#[derive(Default, Serialize)]
pub(super) struct SpanEncoder {
    shapes: Interned<Shape>,
    lanes: Interned<Lane>,
    /// Every process that it has met, and its rank in the first communicator that it was seen in.
    #[serde(skip)]
    ranks: BTreeMap<u32, Option<u64>>,
}

impl SpanEncoder {
    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.ranks.keys().copied()
    }

    pub fn rank_of(&self, process: u32) -> Option<u64> {
        self.ranks.get(&process).copied().flatten()
    }

    pub fn waterfall(
        &mut self,
        overview: &Overview,
        held: &HeldRequest,
        start: u64,
        texts: &mut Texts,
    ) -> Waterfall {
        let mut spans = Vec::from_iter(overview.spans(held).map(|(it, span)| (it.number, span)));
        spans[1..].sort_by_key(|(_, span)| (span.start, !span.end, span.context.span));
        let launch =
            |(process, span): &(u32, Span)| Some((*process, span.count(keys::GPU_CORRELATION_ID)?));
        let places = FxHashMap::from_iter(spans.iter().map(|(_, it)| it.context.span).zip(0..));
        let calls = spans.iter().zip(0..).filter(|((_, span), _)| span.scope == keys::API_SCOPE);
        let calls =
            FxHashMap::from_iter(calls.filter_map(|(it, place)| Some((launch(it)?, place))));
        let since = |time: u64| time.wrapping_sub(start) as i64;
        let encode = |it @ (process, span): &(u32, Span)| {
            let call = launch(it).filter(|_| span.is_device_work()).and_then(|it| calls.get(&it));
            let [parent, call] = [places.get(&span.parent), call].map(|it| *it.unwrap_or(&-1));
            let mut numbers = vec![0, parent, call, since(span.start), span.duration() as i64];
            let shape = self.shape(*process, span, &mut numbers, texts);
            numbers[0] = self.shapes.id(shape) as i64;
            numbers
        };
        let spans = spans.iter().map(encode).collect();
        let left_out_work =
            held.left_out_work().map(|LeftOutWork { process, example, shift, bins }| {
                let (_, lane) = self.place(*process, example, texts);
                (
                    lane,
                    1 << shift,
                    bins.iter().map(|(bin, ns)| (since(bin << shift), *ns)).collect(),
                )
            });
        Waterfall {
            spans,
            far: held.far_spans(),
            left_out: held.left_out(),
            left_out_work: left_out_work.collect(),
        }
    }

    fn place(&mut self, process: u32, span: &Span, texts: &mut Texts) -> (Kind, usize) {
        let rank = self.ranks.entry(process).or_default();
        *rank = rank.or_else(|| span.count(keys::RANK));
        let host = match span.thread == 0 || span.attribute(keys::ASYNC).is_some() {
            true => Lane::Tasks,
            false => Lane::Thread(process, span.thread),
        };
        let (kind, lane) = match Role::of(span) {
            Role::Work(work) => match (work.is_step(), texts.id(&work.stream_title())) {
                (true, stream) => (Kind::Timed, Lane::Timed(process, stream)),
                (_, stream) if work.is_copy() => (Kind::Copy, Lane::Stream(process, stream)),
                (_, stream) => (Kind::Kernel, Lane::Stream(process, stream)),
            },
            Role::Unmarked => (Kind::Unmarked, host),
            Role::Call(_) => (Kind::Call, host),
            // They have a lane of their own, since they need not nest with the markers.
            Role::Stall if span.name == StallKind::Running.name() => {
                (Kind::Sample, Lane::Stalls(process))
            }
            Role::Stall => (Kind::Stall, Lane::Stalls(process)),
            _ if span.error.is_some() => (Kind::Failed, host),
            _ if span.scope == keys::BATCH_SCOPE => (Kind::Turn, Lane::Tasks),
            _ if [keys::QUEUE, keys::PREEMPTED].contains(&&*span.name) => (Kind::Turn, host),
            _ => (Kind::Marker, host),
        };
        (kind, self.lanes.id(lane))
    }

    fn shape(&mut self, process: u32, span: &Span, own: &mut Vec<i64>, texts: &mut Texts) -> Shape {
        let (kind, lane) = self.place(process, span, texts);
        let (mut fields, mut stack) = (Vec::new(), Vec::new());
        fields.extend(span.error.iter().map(|error| (texts.id("error"), Some(texts.id(error)))));
        for (key, value) in span.attributes.iter().take(MAX_ITEMS) {
            match value {
                Value::Text(frames) if key == keys::STACK => {
                    stack.extend(frames.lines().take(MAX_FRAMES).map(|frame| texts.id(frame)));
                }
                // A script's numbers are exact up to 2^53.
                Value::Int(number @ 0..0x20_0000_0000_0000) if OWN_NUMBERS.contains(&&**key) => {
                    own.push(*number);
                    fields.push((texts.id(key), None));
                }
                _ => fields.push((texts.id(key), Some(texts.id(&value.to_string())))),
            }
        }
        for event in span.events.iter().take(MAX_ITEMS) {
            let pairs = event.attributes.iter().map(|(key, value)| format!(" {key}={value}"));
            let text = format!("{}{}", event.name, String::from_iter(pairs));
            let key = format!("event after {}", duration(event.time.saturating_sub(span.start)));
            fields.push((texts.id(&key), Some(texts.id(&text))));
        }
        let more = |count: usize| count.saturating_sub(MAX_ITEMS);
        if let count @ 1.. = more(span.attributes.len()) + more(span.events.len()) {
            fields.push((texts.id("more fields and events"), Some(texts.id(&count.to_string()))));
        }
        // The list of steps has their members.
        let links = span.links.iter().filter(|link| !link.is_because(keys::MEMBER_LINK));
        let links = links.take(MAX_ITEMS).map(|link| {
            let reason = link.attribute(keys::LINK).and_then(Value::as_text);
            [texts.id(reason.map_or("link", |it| it)), texts.trace(link.context.trace)]
        });
        let links = links.collect();
        let name = Stall::read(span).map_or_else(|| span.name.clone(), |it| it.title().into());
        Shape(kind, lane, [texts.id(&span.scope), texts.id(&name)], fields, stack, links)
    }
}
