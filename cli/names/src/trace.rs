//! Takes the program's own names from its spans, and leaves those that kernspan and drivers give.

use kernspan_model::keys::{COUNTER_DOMAIN, COUNTER_SCOPE};
use kernspan_model::{Span, Value};

use super::{Kind, Names};

/// Adds the names of a span and its events.
pub fn add(span: &Span, names: &mut Names) -> Result<(), String> {
    if span.scope == COUNTER_SCOPE {
        let domain = span.attribute(COUNTER_DOMAIN).and_then(Value::as_text);
        let domain = domain.map_or("", |domain| domain);
        return if is_ours(domain) { Ok(()) } else { names.add(Kind::Counter, domain, &span.name) };
    }
    if is_ours(&span.scope) {
        return Ok(());
    }
    names.add(Kind::Marker, &span.scope, &span.name)?;
    let mut events = span.events.iter().filter(|event| !is_ours(&event.name));
    events.try_for_each(|event| names.add(Kind::Event, "", &event.name))
}

fn is_ours(name: &str) -> bool {
    name == "kernspan" || name.starts_with("kernspan.")
}
