//! Futures and streams that run inside a span. No runtime is needed.

use std::borrow::Borrow;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::Span;

/// Adds [`in_span`](Self::in_span) to every future.
pub trait FutureExt: Future + Sized {
    /// Makes `span` current whenever this future is polled, on whichever thread.
    ///
    /// Given a [`Span`], it ends the span when the future finishes or is dropped. Given a `&Span`
    /// or an `Arc<Span>`, it leaves the span to its owner, who can go on adding fields. Given
    /// [`Span::current`], it carries the current parent into a spawned task.
    fn in_span<S: Borrow<Span>>(self, span: S) -> InSpan<Self, S> {
        InSpan::new(self, Some(span))
    }
}

impl<F: Future> FutureExt for F {}

pin_project_lite::pin_project! {
    /// The future or stream that `in_span` returns.
    #[derive(Debug)]
    #[must_use = "futures and streams do nothing unless polled"]
    pub struct InSpan<F, S: Borrow<Span>> {
        #[pin]
        inner: Option<F>,
        span: Option<S>,
    }

    impl<F, S: Borrow<Span>> PinnedDrop for InSpan<F, S> {
        /// The clean-up of a cancelled future belongs to its own request, not to whoever drops it.
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            let _entered = this.span.as_ref().map(|span| span.borrow().enter());
            this.inner.set(None);
        }
    }
}

const TAKEN: &str = "only a drop takes what is inside";

impl<F, S: Borrow<Span>> InSpan<F, S> {
    pub(crate) fn new(inner: F, span: Option<S>) -> Self {
        Self { inner: Some(inner), span }
    }

    #[cfg(feature = "stream")]
    pub(crate) fn inner(&self) -> &F {
        self.inner.as_ref().expect(TAKEN)
    }

    /// Runs `poll` inside the span, and lets the span go after a result that `is_last`. What has
    /// finished may be kept for long, in a `join!` for one.
    pub(crate) fn poll_with<T>(
        self: Pin<&mut Self>,
        poll: impl FnOnce(Pin<&mut F>) -> Poll<T>,
        is_last: impl FnOnce(&T, &F) -> bool,
    ) -> Poll<T> {
        let this = self.project();
        let entered = this.span.as_ref().map(|span| span.borrow().enter());
        let mut inner = this.inner.as_pin_mut().expect(TAKEN);
        let result = poll(inner.as_mut());
        drop(entered);
        if matches!(&result, Poll::Ready(it) if is_last(it, &inner)) {
            *this.span = None;
        }
        result
    }
}

impl<F: Future, S: Borrow<Span>> Future for InSpan<F, S> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        self.poll_with(|future| future.poll(context), |_, _| true)
    }
}

#[cfg(feature = "stream")]
pub use stream::StreamExt;

#[cfg(feature = "stream")]
mod stream {
    use futures_core::{FusedStream, Stream};

    use super::*;

    /// Adds [`in_span`](Self::in_span) to every stream. Beside another `StreamExt`, import it as `_`.
    pub trait StreamExt: Stream + Sized {
        /// Makes `span` current whenever this stream is polled, on whichever thread.
        ///
        /// Given a [`Span`], it ends the span when the stream ends or is dropped. It takes what
        /// [`FutureExt::in_span`] does.
        fn in_span<S: Borrow<Span>>(self, span: S) -> InSpan<Self, S> {
            InSpan::new(self, Some(span))
        }
    }

    impl<T: Stream> StreamExt for T {}

    impl<T: Stream, S: Borrow<Span>> Stream for InSpan<T, S> {
        type Item = T::Item;

        fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T::Item>> {
            self.poll_with(|stream| stream.poll_next(context), |item, _| item.is_none())
        }

        fn size_hint(&self) -> (usize, Option<usize>) {
            self.inner().size_hint()
        }
    }

    impl<T: FusedStream, S: Borrow<Span>> FusedStream for InSpan<T, S> {
        fn is_terminated(&self) -> bool {
            self.inner().is_terminated()
        }
    }
}
