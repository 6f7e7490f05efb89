//! Metadata, which becomes attributes, and relations, which become links.

use std::ffi::c_void;

use kernspan_probe::writer::{self, Annotation, Marker, Selector};
use kernspan_probe::{MAX_TEXT, Name, NameSite, Value, process};

use super::handles::{Domain, StringHandle};
use super::ids::Id;
use super::rules::Role;
use super::spans::{if_recorded, unless_ignored, unmatched, with_marker};
use super::{inference, overlapped};

/// `__itt_metadata_u64`
pub(super) const U64: u32 = 1;
/// `__itt_scope_task`
const SCOPE_TASK: u32 = 4;
/// One more than a record takes, so that a list is counted as cut only where it is recorded.
const MAX_ITEMS: usize = MAX_TEXT / 8 + 1;

/// Adds to the task or region of this id, or to the innermost if it is null.
pub(super) fn annotate(domain: &Domain, id: Id, annotation: Annotation<'_>) {
    if !process::is_recording() || writer::annotate(Selector::Itt(id.key()), annotation) {
        return;
    }
    if id.is_null() {
        unmatched();
    } else if domain.is_on() || process::control().is_paused() {
        overlapped::by_id(domain, id).annotate(annotation);
    }
}

pub(super) fn add(
    domain: Option<&Domain>,
    id: Id,
    key: Option<&StringHandle>,
    value: Option<Value<'_>>,
) {
    let Some(domain) = unless_ignored(domain) else { return };
    let Some(value) = value else { return unmatched() };
    if !(domain.role() == Role::Stage && inference::describe_stage(id, key, value)) {
        annotate(domain, id, Annotation::Fields(&[(StringHandle::name(key), value)]));
    }
}

/// The wider scopes describe no span, so their metadata is an instant.
pub(super) fn add_in_scope(
    domain: Option<&Domain>,
    scope: u32,
    key: Option<&StringHandle>,
    value: Option<Value<'_>>,
) {
    static NAME: NameSite = NameSite::new();
    let Some(value) = value.filter(|_| scope != SCOPE_TASK) else {
        return add(domain, Id::NULL, key, value);
    };
    let Some(domain) = if_recorded(domain) else { return };
    with_marker(domain.name(), NAME.fixed("metadata"), None, |marker| {
        writer::instant(&Marker { fields: &[(StringHandle::name(key), value)], ..*marker });
    });
}

/// Takes what a `printf` format has made.
pub(super) fn add_formatted(domain: &Domain, id: Id, format: &StringHandle, text: &[u8]) {
    static KEY: NameSite = NameSite::new();
    // A format with words of its own tells its text from the task's others.
    let key = match format.text() {
        b"%s" => KEY.fixed("itt.metadata"),
        _ => StringHandle::name(Some(format)),
    };
    annotate(domain, id, Annotation::Fields(&[(key, Value::Text(text))]));
    if domain.role() == Role::Primitive
        && id.is_null()
        && let Some(name) = text.split(|byte| *byte == b',').nth(1)
    {
        writer::rename(Name::shared(name));
    }
}

/// # Safety
///
/// `data` must be null, or hold more than `index` numbers of the `__itt_metadata_type` `kind`.
pub(super) unsafe fn number(
    kind: u32,
    data: *const c_void,
    index: usize,
) -> Option<Value<'static>> {
    macro_rules! read {
        ($type:ty) => {
            // SAFETY: the caller vouches for the type and the length.
            unsafe { data.cast::<$type>().add(index).read_unaligned() }
        };
    }
    Some(match kind {
        _ if data.is_null() => return None,
        U64 => Value::Uint(read!(u64)),
        2 => Value::Int(read!(i64)),
        3 => Value::Uint(read!(u32).into()),
        4 => Value::Int(read!(i32).into()),
        5 => Value::Uint(read!(u16).into()),
        6 => Value::Int(read!(i16).into()),
        7 => Value::Float(read!(f32).into()),
        8 => Value::Float(read!(f64)),
        _ => return None,
    })
}

/// Lends one number as itself, and more as a list.
///
/// # Safety
///
/// `data` must be null, or hold `count` numbers of the `__itt_metadata_type` `kind`.
pub(super) unsafe fn with_numbers(
    kind: u32,
    count: usize,
    data: *const c_void,
    take: impl FnOnce(Option<Value<'_>>),
) {
    // SAFETY: the index is below the count.
    let item = |index| (index < count).then(|| unsafe { number(kind, data, index) }).flatten();
    let list = match item(0) {
        Some(Value::Float(_)) if count > 1 => Value::Floats,
        Some(Value::Uint(_)) if count > 1 => Value::Uints,
        Some(Value::Int(_)) if count > 1 => Value::Ints,
        single => return take(single),
    };
    let mut room = [[0; 8]; MAX_ITEMS];
    let items = &mut room[..count.min(MAX_ITEMS)];
    for (index, place) in items.iter_mut().enumerate() {
        *place = match item(index) {
            Some(Value::Int(number)) => number.to_ne_bytes(),
            Some(Value::Uint(number)) => number.to_ne_bytes(),
            Some(Value::Float(number)) => number.to_ne_bytes(),
            _ => [0; 8],
        };
    }
    take(Some(list(items.as_flattened())));
}

/// A relation becomes a link from `head`, or from the innermost task if that is null.
pub(super) fn relation_add(domain: Option<&Domain>, head: Id, relation: u32, tail: Id) {
    const RELATIONS: [&str; 8] = [
        "related to",
        "dependent on",
        "sibling of",
        "parent of",
        "continuation of",
        "child of",
        "continued by",
        "predecessor to",
    ];
    let Some(domain) = if_recorded(domain) else { return };
    let Some(tail) = tail.span() else { return unmatched() };
    let reason = RELATIONS.get(relation as usize).unwrap_or(&RELATIONS[0]);
    annotate(domain, head, Annotation::Link(Name::shared(reason.as_bytes()), tail, &[]));
}
