//! OpenTelemetry's span limits, and the last resort for a span too large for any request.

use std::sync::Arc;
use std::time::Instant;

use kernspan_model::{Attribute, Extras, Resource, Siblings, Span, Text, TraceState, Value, keys};
use kernspan_probe::warn;

use crate::processor::{Origin, SpanProcessor, process_each};

const DEFAULT_COUNT: Option<usize> = Some(128);

/// The most that one span may have. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "they are OpenTelemetry's")]
pub struct SpanLimits {
    pub attributes: Option<usize>,
    pub events: Option<usize>,
    pub links: Option<usize>,
    pub event_attributes: Option<usize>,
    pub link_attributes: Option<usize>,
    /// In characters.
    pub value_length: Option<usize>,
}

impl SpanLimits {
    /// With the specification's defaults for those that are not set, except that a batch step keeps
    /// its link to each member.
    pub fn or_defaults(self) -> Self {
        Self {
            attributes: self.attributes.or(DEFAULT_COUNT),
            events: self.events.or(DEFAULT_COUNT),
            event_attributes: self.event_attributes.or(DEFAULT_COUNT),
            link_attributes: self.link_attributes.or(DEFAULT_COUNT),
            ..self
        }
    }

    /// Whether [`apply`](Self::apply) is sure to change nothing.
    #[inline(always)]
    fn allow(&self, span: &Span) -> bool {
        span.is_bare() && self.attributes != Some(0) || self.allow_lists(span)
    }

    #[inline]
    fn allow_lists(&self, span: &Span) -> bool {
        let is_short = |(_, value): &Attribute| match value {
            Value::Text(text) => fits(text.len(), self.value_length),
            Value::List(_) | Value::Map(_) | Value::Bytes(_) => false,
            _ => true,
        };
        let allow = |list: &[Attribute], more, limit| {
            fits(list.len() + more, limit)
                && (self.value_length.is_none() || list.iter().all(is_short))
        };
        allow(&span.attributes, usize::from(span.thread != 0), self.attributes)
            && fits(span.events.len(), self.events)
            && fits(span.links.len(), self.links)
            && span.events.iter().all(|event| allow(&event.attributes, 0, self.event_attributes))
            && span.links.iter().all(|link| allow(&link.attributes, 0, self.link_attributes))
    }

    /// Gives the span within the limits, and whether a whole item was dropped.
    fn apply(&self, span: &Span) -> (Span, bool) {
        let mut span = span.clone();
        let mut has_dropped = false;
        let mut count = |dropped: usize, total: &mut u32| {
            has_dropped |= dropped > 0;
            *total = total.saturating_add(dropped.try_into().unwrap_or(u32::MAX));
        };
        let length = self.value_length.unwrap_or(usize::MAX);
        let cut_list = |list: &mut Vec<Attribute>, limit| {
            let dropped = truncate(list, limit);
            list.iter_mut().for_each(|(_, value)| shorten(value, length));
            dropped
        };
        let mut extras = span.extras().clone();
        // `thread.id` is the first to go, since the user's own fields say more.
        if span.thread != 0 && !fits(span.attributes.len() + 1, self.attributes) {
            span.thread = 0;
            count(1, &mut extras.dropped_attributes);
        }
        count(cut_list(&mut span.attributes, self.attributes), &mut extras.dropped_attributes);
        count(truncate(&mut span.events, self.events), &mut extras.dropped_events);
        count(truncate(&mut span.links, self.links), &mut extras.dropped_links);
        for event in &mut span.events {
            count(
                cut_list(&mut event.attributes, self.event_attributes),
                &mut event.dropped_attributes,
            );
        }
        for link in &mut span.links {
            count(
                cut_list(&mut link.attributes, self.link_attributes),
                &mut link.dropped_attributes,
            );
        }
        span.extras = (extras != Extras::USUAL).then(|| Box::new(extras));
        (span, has_dropped)
    }
}

pub(crate) struct SpanLimiter<N> {
    pub limits: SpanLimits,
    /// The destination's name, until the first dropped item has been warned of.
    pub warns_of: Option<String>,
    pub next: N,
}

impl<N: SpanProcessor> SpanLimiter<N> {
    #[cold]
    fn limit(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin) {
        let (span, has_dropped) = self.limits.apply(span);
        if let Some(destination) = self.warns_of.take_if(|_| has_dropped) {
            warn(format_args!(
                "\"{:.80}\" has more attributes, events or links than the OTEL_*_COUNT_LIMIT settings allow; {destination} gets the first ones, and a count of the rest",
                span.name
            ));
        }
        self.next.process(resource, &span, origin);
    }
}

impl<N: SpanProcessor> SpanProcessor for SpanLimiter<N> {
    #[inline(always)]
    fn process(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin) {
        if !self.limits.allow(span) && span.scope != keys::COUNTER_SCOPE {
            return self.limit(resource, span, origin);
        }
        self.next.process(resource, span, origin);
    }

    fn process_siblings(&mut self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        if !self.limits.allow(&siblings.shared) {
            return process_each(self, resource, siblings.spans());
        }
        self.next.process_siblings(resource, siblings);
    }

    fn tick(&mut self, now: Instant, flush: bool) {
        self.next.tick(now, flush);
    }

    fn folded(&self) -> u64 {
        self.next.folded()
    }
}

#[inline]
fn fits(count: usize, limit: Option<usize>) -> bool {
    limit.is_none_or(|limit| count <= limit)
}

/// Gives how many were dropped.
fn truncate<T>(list: &mut Vec<T>, limit: Option<usize>) -> usize {
    list.drain(limit.unwrap_or(usize::MAX).min(list.len())..).count()
}

fn clip(text: &mut Text, characters: usize) {
    if let Some((end, _)) = text.char_indices().nth(characters) {
        *text = text[..end].to_owned().into();
    }
}

fn shorten(value: &mut Value, length: usize) {
    match value {
        Value::Text(text) => clip(text, length),
        Value::Bytes(bytes) => bytes.truncate(length),
        Value::List(items) => items.iter_mut().for_each(|item| shorten(item, length)),
        Value::Map(entries) => entries.iter_mut().for_each(|(_, item)| shorten(item, length)),
        _ => {}
    }
}

/// Makes any span smaller than 1 MiB in either encoding, and marks it so.
pub fn abridge(span: &Span) -> Span {
    const LENGTH: usize = 256;
    let limits = SpanLimits {
        attributes: DEFAULT_COUNT.map(|count| count - 1),
        events: DEFAULT_COUNT,
        links: DEFAULT_COUNT,
        event_attributes: Some(0),
        link_attributes: Some(0),
        value_length: Some(LENGTH),
    };
    let (mut span, _) = limits.apply(span);
    for (key, value) in &mut span.attributes {
        clip(key, LENGTH);
        match value {
            Value::List(items) if !items.is_empty() => *items = vec![Value::Text("…".into())],
            Value::Map(_) => *value = Value::Text("…".into()),
            _ => {}
        }
    }
    let names = span.events.iter_mut().map(|event| &mut event.name);
    names.chain([&mut span.name]).chain(&mut span.error).for_each(|text| clip(text, LENGTH));
    // A part of a `tracestate` could be invalid. The probe's own are never too long.
    span.links.iter_mut().for_each(|link| link.trace_state = TraceState::default());
    if span.trace_state.len() > kernspan_probe::MAX_TEXT {
        span.trace_state = TraceState::default();
    }
    span.attributes.push((keys::ABRIDGED.into(), Value::Bool(true)));
    span
}
