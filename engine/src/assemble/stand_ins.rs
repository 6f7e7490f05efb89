//! Stand-in spans for batch steps.
//!
//! A step serves many requests, so it is a trace of its own. Each request's trace gets a *stand-in*: a
//! span with the step's name and times, which links to the step.

use std::hash::BuildHasher;

use kernspan_model::keys::{BATCH_SCOPE, STEP_LINK};
use kernspan_model::{Link, Parentage, Span};
use kernspan_probe::SpanContext;
use rustc_hash::FxBuildHasher;

/// Makes `blank` the stand-in for `step` under `member`.
pub(super) fn fill(blank: &mut Span, step: &Span, member: SpanContext) {
    // Distinct for each step of one member, and for each member of one step.
    let id = FxBuildHasher.hash_one((step.context.span, member.span)).max(1);
    blank.context = SpanContext { span: id, remote: false, ..member };
    blank.parent = member.span;
    blank.parentage = if member.remote { Parentage::Remote } else { Parentage::Own };
    (blank.scope, blank.name) = (BATCH_SCOPE.into(), step.name.clone());
    (blank.start, blank.end, blank.thread) = (step.start, step.end, 0);
    blank.links.push(Link::because(STEP_LINK, step.context));
}
