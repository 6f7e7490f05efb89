//! A backend limits a trace's bytes, so a large span counts as several.

use kernspan_model::{Attribute, Span, Value};

const SPAN_BYTES: usize = 800;

/// How many spans it counts as.
#[inline(always)]
pub(super) fn weight(span: &Span) -> usize {
    let is_short = span.name.len() + span.trace_state.len() <= SPAN_BYTES / 2;
    if span.is_bare() && is_short { 1 } else { weight_by_size(span) }
}

fn weight_by_size(span: &Span) -> usize {
    let events =
        span.events.iter().map(|event| 16 + event.name.len() + list_bytes(&event.attributes));
    let links =
        span.links.iter().map(|link| 40 + link.trace_state.len() + list_bytes(&link.attributes));
    let own = 100
        + span.name.len()
        + span.trace_state.len()
        + span.error.as_ref().map_or(0, |text| text.len());
    (own + list_bytes(&span.attributes) + events.sum::<usize>() + links.sum::<usize>())
        .div_ceil(SPAN_BYTES)
}

#[inline]
fn list_bytes(list: &[Attribute]) -> usize {
    list.iter().map(|(key, value)| 6 + key.len() + value_bytes(value)).sum()
}

fn value_bytes(value: &Value) -> usize {
    match value {
        Value::Text(text) => 4 + text.len(),
        Value::Bytes(bytes) => 4 + bytes.len(),
        Value::List(items) => items.iter().map(|item| 2 + value_bytes(item)).sum(),
        Value::Map(entries) => list_bytes(entries),
        Value::Triple(_) => 20,
        _ => 9,
    }
}
