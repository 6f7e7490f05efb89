//! Spans that are tied to no thread, and known by their id.

use std::sync::Once;

use super::slot::{begin_with_writer, with_writer};
use super::thread::Target;
use super::{Annotation, Kind, Marker, Selector, Start, Token};
use crate::thread_state::ThreadWriter;
use crate::thread_state::stack::Origin;
use crate::{Loss, SpanContext, process, warn};

/// An epoch that no process reaches.
const NO_EPOCH: u64 = u64::MAX;

/// A span that is tied to no thread. It ends when dropped.
#[derive(Debug)]
pub struct OpenSpan {
    /// Of a refused span, its parent's.
    context: Option<SpanContext>,
    /// The epoch in which it was recorded, or `None` if it was refused.
    epoch: Option<u64>,
    hold: Hold,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hold {
    Owned,
    /// Another [`OpenSpan`] ends it.
    Borrowed,
    /// A guarded frame ends it, and only that frame's thread can add to it.
    Frame,
}

/// Begins a span that any thread may enter, add to and end. `start` overrides the marker's time
/// and parent.
pub fn open(marker: &Marker<'_>, start: Option<Start>) -> Option<OpenSpan> {
    begin_with_writer(|writer| {
        let Start { ticks, parent } = start.unwrap_or_else(|| Start {
            ticks: writer.stream.now(),
            parent: writer.parent_of(marker),
        });
        let context = writer.open(marker, parent, ticks, None);
        OpenSpan::owned(context.or(parent), context.map(|_| process::epoch()))
    })
}

/// Takes a frame off this thread's stack, and lets its span go on as if [`open`] had begun it.
pub fn untie(token: Token) -> Option<OpenSpan> {
    with_writer(|writer| {
        if token == Token::REFUSED {
            writer.end_refused_frame();
            return Some(OpenSpan::owned(writer.current(None), None));
        }
        let (above, &frame) = writer.find(Selector::Token(token)).ok()?;
        writer.untie(above);
        let epoch = if frame.origin == Origin::Here { process::epoch() } else { NO_EPOCH };
        Some(OpenSpan::owned(Some(frame.context), Some(epoch)))
    })?
}

impl OpenSpan {
    fn owned(context: Option<SpanContext>, epoch: Option<u64>) -> Self {
        Self { context, epoch, hold: Hold::Owned }
    }

    /// Stands for the current span, and does not end it.
    pub fn current(ambient: Option<&SpanContext>) -> Option<Self> {
        with_writer(|writer| {
            let context = writer.current(ambient)?;
            // The innermost frame may only have entered a span that a frame beneath it has.
            let frame =
                writer.stack.find(|it| it.context == context && it.origin != Origin::Foreign);
            let (epoch, hold) = match frame.map(|(_, it)| (it.origin, it.identity.kind)) {
                // That is not the current span, but only its nearest recorded ancestor.
                _ if writer.refused > 0 => (NO_EPOCH, Hold::Owned),
                Some((Origin::Opened, _)) => (process::epoch(), Hold::Borrowed),
                Some((Origin::Here, Kind::Guarded)) => (NO_EPOCH, Hold::Frame),
                _ => (NO_EPOCH, Hold::Owned),
            };
            Some(Self { context: Some(context), epoch: Some(epoch), hold })
        })?
    }

    /// Stands for a span that is switched off. Entering it enters its parent.
    pub fn skipped(parent: SpanContext) -> Self {
        Self::owned(Some(parent), Some(NO_EPOCH))
    }

    /// Lets another thread add to and end the span that a frame began. `None` if it began none. The
    /// frame's own thread must still [`untie`] it.
    pub fn of_frame(token: Token, context: SpanContext) -> Option<Self> {
        (token == Token(context.span) && token != Token::NONE)
            .then(|| Self::owned(Some(context), Some(process::epoch())))
    }

    /// The parent for its children.
    pub fn context(&self) -> Option<SpanContext> {
        self.context
    }

    /// Its id, unless it was refused or belongs to an earlier session or to the parent process.
    fn recorded_here(&self) -> Option<u64> {
        self.context.filter(|_| self.epoch == Some(process::epoch())).map(|context| context.span)
    }

    /// Makes it current on this thread, until [`end`](super::end) is given the token.
    pub fn enter(&self, ambient: Option<&SpanContext>) -> Token {
        let enter = |writer: &mut ThreadWriter| match self.context.filter(|_| self.epoch.is_some())
        {
            Some(context) => {
                let origin = self.recorded_here().map_or(Origin::Foreign, |_| Origin::Opened);
                writer.enter(context, origin, ambient)
            }
            None => {
                writer.refuse_frame();
                Token::REFUSED
            }
        };
        with_writer(enter).unwrap_or(Token::NONE)
    }

    /// Leaves it open, and returns what [`close`] takes: zero if it was not recorded.
    pub fn into_id(self) -> u64 {
        std::mem::ManuallyDrop::new(self).recorded_here().unwrap_or(0)
    }

    /// Whether it is a recorded marker, to which [`annotate`](Self::annotate) can add.
    pub fn is_marker(&self) -> bool {
        self.hold == Hold::Frame || self.recorded_here().is_some()
    }

    /// Adds to it.
    pub fn annotate(&self, annotation: Annotation<'_>) {
        match self.context.filter(|_| self.hold == Hold::Frame) {
            Some(frame) => {
                static WARNED: Once = Once::new();
                if !super::annotate(Selector::Token(Token(frame.span)), annotation) {
                    super::count_loss(Loss::Detail, 1);
                    WARNED.call_once(|| {
                        warn("what was added to a `task!` from another thread or after its end is left out; use a `span!`");
                    });
                }
            }
            None => annotate_opened(self.recorded_here().unwrap_or(0), annotation),
        }
    }
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        if self.hold == Hold::Owned {
            close(self.recorded_here().unwrap_or(0));
        }
    }
}

/// Adds to an opened span by its id, which is zero if it was not recorded.
pub fn annotate_opened(span: u64, annotation: Annotation<'_>) {
    if span != 0 {
        with_writer(|writer| writer.annotate(Target::Opened(span), annotation));
    }
}

/// Ends an opened span by its id. The engine ignores an id that it does not have open.
pub fn close(span: u64) {
    if span != 0 {
        with_writer(|writer| writer.close([span, 0], 0));
    }
}
