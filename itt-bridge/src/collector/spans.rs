//! What all kinds of ITT call share: which calls to record, and how a span begins.

use std::num::NonZeroU32;

use kernspan_probe::writer::{self, Kind, Marker, Nested, Token};
use kernspan_probe::{Loss, Name, SpanContext, process};

use super::handles::Domain;
use super::ids::Id;
use super::rules::Role;

/// Counts an invalid call, such as an end with no beginning.
#[cold]
pub(super) fn unmatched() {
    if process::is_recording() {
        writer::count_loss(Loss::Unmatched, 1);
    }
}

/// The domain, unless a rule says to ignore it.
#[inline(always)]
pub(super) fn unless_ignored(domain: Option<&Domain>) -> Option<&Domain> {
    if domain.is_none() {
        unmatched();
    }
    domain.filter(|domain| domain.role() != Role::Ignored)
}

/// The domain, if it is being recorded. For calls that have no matching end.
pub(super) fn if_recorded(domain: Option<&Domain>) -> Option<&Domain> {
    unless_ignored(domain).filter(|domain| domain.is_on())
}

/// Lends a marker under `parent`, or else under the current span.
pub(super) fn with_marker<R>(
    domain: Name<'_>,
    name: Name<'_>,
    parent: Option<SpanContext>,
    record: impl FnOnce(&Marker<'_>) -> R,
) -> R {
    let ambient = process::ambient();
    record(&Marker {
        parent: parent.as_ref(),
        ambient: ambient.as_ref(),
        ..Marker::new(domain, name)
    })
}

/// Begins a task or a region. False if it is skipped.
#[inline(always)]
pub(super) fn begin(domain: &Domain, [id, parent]: [&Id; 2], name: Name<'_>, kind: Kind) -> bool {
    if !domain.is_on() {
        writer::skip(domain.id(), kind, id.key());
        return false;
    }
    let ids = NonZeroU32::new(domain.id()).zip(NonZeroU32::new(name.id));
    let ids = ids.filter(|_| id.is_null() && parent.is_null());
    if ids.and_then(|(domain, name)| try_begin(domain, name, kind)).is_none() {
        begin_slowly(domain, [id, parent], name, kind);
    }
    true
}

#[inline(always)]
pub(super) fn try_begin(domain: NonZeroU32, name: NonZeroU32, kind: Kind) -> Option<Token> {
    let ambient = process::ambient_id();
    writer::try_begin(&Nested { domain, name, fields: &[], ambient }, kind)
}

#[inline(never)]
fn begin_slowly(domain: &Domain, [id, parent]: [&Id; 2], name: Name<'_>, kind: Kind) {
    with_marker(domain.name(), name, parent.span(), |marker| writer::begin(marker, kind, id.key()));
    if !id.is_null() {
        id.map_to(writer::current(None));
    }
}
