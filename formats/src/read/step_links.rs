//! Restores the reasons of the links between a batch step and its members. Jaeger keeps no
//! attributes on links.

use kernspan_model::keys::{BATCH_SCOPE, CULPRIT_LINK, MEMBER_LINK, STEP_LINK};
use kernspan_model::{Link, Span, SpanKey};
use rustc_hash::FxHashSet;

const MAX_STEPS: usize = 200_000;

/// The steps that a member's stand-in links to with no reason given.
#[derive(Default)]
pub(super) struct Steps(FxHashSet<SpanKey>);

impl Steps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn add(&mut self, span: &Span) {
        if let [link, ..] = &span.links[..]
            && link.attributes.is_empty()
            && span.scope == BATCH_SCOPE
            && self.0.len() < MAX_STEPS
        {
            self.0.insert((link.context.trace, link.context.span));
        }
    }

    pub fn restore_reasons(&self, span: &mut Span) {
        let [first, later] = match &*span.scope {
            BATCH_SCOPE => [STEP_LINK, CULPRIT_LINK],
            _ if self.0.contains(&(span.context.trace, span.context.span)) => [MEMBER_LINK; 2],
            _ => return,
        };
        for (index, link) in span.links.iter_mut().enumerate() {
            if link.attributes.is_empty() {
                *link = Link::because(if index == 0 { first } else { later }, link.context);
            }
        }
    }
}
