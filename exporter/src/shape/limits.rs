//! OpenTelemetry's span limits, and the last resort for a span too large for any request.

use kernspan_model::{Attribute, Extras, Span, Text, TraceState, Value, keys};

const DEFAULT_COUNT: usize = 128;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub attributes: usize,
    pub events: usize,
    pub links: usize,
    pub event_attributes: usize,
    pub link_attributes: usize,
    /// In characters.
    pub value_length: usize,
}

impl Limits {
    /// The value of a limit that is not set.
    pub const NONE: usize = usize::MAX;

    /// No limit is set.
    pub const UNSET: Self = Self {
        attributes: Self::NONE,
        events: Self::NONE,
        links: Self::NONE,
        event_attributes: Self::NONE,
        link_attributes: Self::NONE,
        value_length: Self::NONE,
    };

    /// With the specification's defaults for those that are not set, except that a batch step keeps
    /// its link to each member.
    pub fn or_defaults(self) -> Self {
        let count = |limit| if limit == Self::NONE { DEFAULT_COUNT } else { limit };
        Self {
            attributes: count(self.attributes),
            events: count(self.events),
            links: self.links,
            event_attributes: count(self.event_attributes),
            link_attributes: count(self.link_attributes),
            value_length: self.value_length,
        }
    }

    /// Whether [`apply`](Self::apply) is sure to change nothing.
    #[inline(always)]
    pub fn allow(&self, span: &Span) -> bool {
        span.is_bare() && self.attributes > 0 || self.allow_lists(span)
    }

    fn allow_lists(&self, span: &Span) -> bool {
        let fit = |list: &[Attribute], count| {
            list.len() <= count
                && (self.value_length == Self::NONE
                    || list.iter().all(|(_, value)| self.is_short(value)))
        };
        self.attributes
            .checked_sub(usize::from(span.thread != 0))
            .is_some_and(|count| fit(&span.attributes, count))
            && span.events.len() <= self.events
            && span.links.len() <= self.links
            && span.events.iter().all(|event| fit(&event.attributes, self.event_attributes))
            && span.links.iter().all(|link| fit(&link.attributes, self.link_attributes))
    }

    fn is_short(&self, value: &Value) -> bool {
        match value {
            Value::Text(text) => text.len() <= self.value_length,
            Value::List(_) | Value::Map(_) | Value::Bytes(_) => false,
            _ => true,
        }
    }

    /// Gives the span within the limits, and whether a whole item was dropped.
    pub fn apply(&self, span: &Span) -> (Span, bool) {
        let mut span = span.clone();
        let mut has_dropped = false;
        let mut count = |dropped: usize, total: &mut u32| {
            has_dropped |= dropped > 0;
            *total = total.saturating_add(dropped.try_into().unwrap_or(u32::MAX));
        };
        let cut_list = |list: &mut Vec<Attribute>, limit| {
            let dropped = truncate(list, limit);
            list.iter_mut().for_each(|(_, value)| shorten(value, self.value_length));
            dropped
        };
        let mut extras = span.extras().clone();
        // `thread.id` is the first to go, since the user's own fields say more.
        if span.thread != 0 && span.attributes.len() >= self.attributes {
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

/// Gives how many were dropped.
fn truncate<T>(list: &mut Vec<T>, limit: usize) -> usize {
    list.drain(limit.min(list.len())..).count()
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
pub(crate) fn abridge(span: &Span) -> Span {
    const LENGTH: usize = 256;
    let limits = Limits {
        attributes: DEFAULT_COUNT - 1,
        events: DEFAULT_COUNT,
        links: DEFAULT_COUNT,
        event_attributes: 0,
        link_attributes: 0,
        value_length: LENGTH,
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
