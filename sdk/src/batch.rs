//! Steps that serve many requests at once.

use std::sync::{Mutex, PoisonError};

use kernspan_probe::writer::Annotation;
use kernspan_probe::{NameSite, process};

use crate::context::{Sealed, parent_context};
use crate::domain::{is_on, is_wanted};
use crate::{Domain, Parent, Span, SpanContext, Task, names};

/// A request that can be served by [`batch!`](crate::batch!) steps. Create it when the request
/// joins the queue.
///
/// Passed as a `parent:`, it means the request.
#[derive(Debug)]
pub struct Member {
    request: Option<SpanContext>,
    wait: Mutex<Option<Span>>,
}

impl Member {
    /// Begins a marker named `queue` under the request. It ends at the member's first step, or when
    /// the member is dropped. For a request from another process, pass its parsed `traceparent`.
    pub fn queued(domain: &Domain, request: impl Parent) -> Self {
        let wait = (is_on() && is_wanted(domain)).then(|| {
            static NAME: NameSite = NameSite::new();
            crate::span::begin(
                domain,
                NAME.fixed(names::QUEUE),
                &[],
                Some(&parent_context(&request)),
            )
        });
        Self { request: request.parent_context(), wait: Mutex::new(wait) }
    }
}

/// A member with no wait to end.
pub fn unqueued_member(request: Option<SpanContext>) -> Member {
    Member { request, wait: Mutex::new(None) }
}

impl Sealed for Member {
    fn parent_context(&self) -> Option<SpanContext> {
        self.request
    }
}

/// What `batch!` calls while tracing is on.
pub fn begin_step<'a>(
    members: impl IntoIterator<Item = &'a Member, IntoIter: Clone>,
    begin: impl FnOnce() -> Task,
) -> Task {
    static REASON: NameSite = NameSite::new();
    let members = members.into_iter();
    for member in members.clone() {
        drop(member.wait.lock().unwrap_or_else(PoisonError::into_inner).take());
    }
    let step = begin();
    for request in members.filter_map(|member| member.request).filter(|_| process::is_recording()) {
        step.annotate_record(Annotation::Link(REASON.fixed("member"), request.0, &[]));
    }
    step
}
