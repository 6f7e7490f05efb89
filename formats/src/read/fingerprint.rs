//! When two spans are the same span. Ids alone do not tell: Zipkin's client and server spans share
//! theirs, and some SDKs repeat theirs after a fork.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;
use kernspan_model::{Attribute, Resource, Span, Value, keys};
use rustc_hash::FxBuildHasher;

/// What two spans must share to be duplicates.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Equality {
    /// Their ids, process, thread, kind and name, and their times to the microsecond. All of these
    /// survive a backend, which may round times and cut or add attributes.
    Identity,
    /// Everything, so that nothing is lost with one of them.
    Content,
}

/// Eight more bits that duplicates share, whatever the [`Equality`].
#[inline]
pub(super) fn partition(span: &Span) -> u8 {
    let [high, low] = span.context.trace;
    FxBuildHasher.hash_one((high ^ low, span.context.span, span.start / 1000)) as u8
}

/// Hashes the spans of one resource.
pub(super) struct Fingerprinter(Equality, FixedState);

impl Fingerprinter {
    pub fn new(equality: Equality, resource: &Resource) -> Self {
        let mut hasher = FixedState::default().build_hasher();
        if equality == Equality::Content {
            hash_attributes(&resource.attributes, &mut hasher);
        }
        // Backends reorder attributes.
        for key in
            [keys::SERVICE_NAME, keys::SERVICE_INSTANCE_ID, keys::HOST_NAME, keys::PROCESS_PID]
        {
            let found = resource.attributes.iter().find(|it| it.0 == key);
            hash_value(found.map_or(&Value::Empty, |it| &it.1), &mut hasher);
        }
        Self(equality, FixedState::with_seed(hasher.finish()))
    }

    #[inline]
    pub fn of(&self, span: &Span) -> u64 {
        let mut hasher = self.1.build_hasher();
        let [high, low] = span.context.trace;
        // An unspecified kind is taken for internal.
        let place = u64::from(span.thread) << 8 | u64::from(span.extras().kind.max(1));
        let micros = (span.start / 1000, span.end.wrapping_sub(span.start) / 1000);
        hasher.write(span.name.as_bytes());
        (high, low, span.context.span, span.parent, micros, place).hash(&mut hasher);
        if self.0 == Equality::Content {
            hash_content(span, &mut hasher);
        }
        hasher.finish()
    }
}

#[inline(never)]
fn hash_content(span: &Span, hasher: &mut impl Hasher) {
    let (extras, context) = (span.extras(), span.context);
    (span.start, span.end, &span.scope, &*span.trace_state, &span.error).hash(hasher);
    (context.sampled, context.other_flags, span.parentage as u8).hash(hasher);
    (extras.kind, extras.is_ok, &extras.scope_version).hash(hasher);
    (extras.dropped_attributes, extras.dropped_events, extras.dropped_links).hash(hasher);
    (span.events.len(), span.links.len()).hash(hasher);
    hash_attributes(&span.attributes, hasher);
    for event in &span.events {
        (&event.name, event.time, event.dropped_attributes).hash(hasher);
        hash_attributes(&event.attributes, hasher);
    }
    for link in &span.links {
        (link.context, &*link.trace_state, link.dropped_attributes).hash(hasher);
        hash_attributes(&link.attributes, hasher);
    }
}

fn hash_attributes(attributes: &[Attribute], hasher: &mut impl Hasher) {
    attributes.len().hash(hasher);
    for (key, value) in attributes {
        key.hash(hasher);
        hash_value(value, hasher);
    }
}

fn hash_value(value: &Value, hasher: &mut impl Hasher) {
    std::mem::discriminant(value).hash(hasher);
    match value {
        Value::Bool(flag) => flag.hash(hasher),
        Value::Int(number) => number.hash(hasher),
        Value::Float(number) => number.to_bits().hash(hasher),
        Value::Text(text) => text.hash(hasher),
        Value::Triple(numbers) => numbers.hash(hasher),
        Value::Bytes(data) => data.hash(hasher),
        Value::Map(entries) => hash_attributes(entries, hasher),
        Value::List(items) => {
            items.len().hash(hasher);
            items.iter().for_each(|item| hash_value(item, hasher));
        }
        Value::Empty => {}
    }
}
