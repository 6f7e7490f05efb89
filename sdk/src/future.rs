//! Futures that run inside a span. No runtime is needed.

use std::borrow::Borrow;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::Span;

/// Adds [`in_span`](Self::in_span) to every future.
pub trait FutureExt: Future + Sized {
    /// Makes `span` current whenever this future is polled, on whichever thread.
    ///
    /// Given a [`Span`], it ends the span when the future finishes or is dropped. Given a `&Span`
    /// or an `Arc<Span>`, it leaves the span to its owner, who can go on adding fields.
    fn in_span<S: Borrow<Span>>(self, span: S) -> InSpan<Self, S> {
        InSpan { future: Some(self), span: Some(span) }
    }
}

impl<F: Future> FutureExt for F {}

pin_project_lite::pin_project! {
    /// The future that [`FutureExt::in_span`] returns.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct InSpan<F, S: Borrow<Span>> {
        #[pin]
        future: Option<F>,
        span: Option<S>,
    }

    impl<F, S: Borrow<Span>> PinnedDrop for InSpan<F, S> {
        /// The clean-up of a cancelled future belongs to its own request, not to whoever drops it.
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            let _entered = this.span.as_ref().map(|span| span.borrow().enter());
            this.future.set(None);
        }
    }
}

impl<F: Future, S: Borrow<Span>> Future for InSpan<F, S> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let entered = this.span.as_ref().map(|span| span.borrow().enter());
        let poll = this.future.as_pin_mut().expect("only a drop takes the future").poll(context);
        drop(entered);
        // A finished future may be kept for long, in a `join!` for one.
        if poll.is_ready() {
            *this.span = None;
        }
        poll
    }
}
