//! What traced threads call. After a thread's first marker, nothing here allocates, locks or makes
//! a system call.

mod slot;
mod stack;
mod stream;
mod thread;

use std::num::NonZeroU32;

use crate::record::tag;
use crate::{DeviceCall, DeviceWork, Field, Loss, Name, SpanContext, process};
pub(crate) use slot::Slot;
use slot::{with_fast_writer, with_writer};
pub use stack::Kind;
use stack::{Frame, Origin};
use thread::{Target, ThreadWriter};

/// A span to begin.
#[derive(Clone, Copy)]
pub struct Marker<'a> {
    /// Its domain.
    pub domain: Name<'a>,
    /// Its name.
    pub name: Name<'a>,
    /// Its first fields.
    pub fields: &'a [Field<'a>],
    /// A parent that overrides whatever is current. [`SpanContext::NONE`] starts a new trace.
    pub parent: Option<&'a SpanContext>,
    /// Another SDK's current span. It is the parent if it is newer than our own current one.
    pub ambient: Option<&'a SpanContext>,
}

impl<'a> Marker<'a> {
    /// A marker with no fields, under the current span.
    #[inline(always)]
    pub fn new(domain: Name<'a>, name: Name<'a>) -> Self {
        Self { domain, name, fields: &[], parent: None, ambient: None }
    }
}

/// Something to add to a span that has begun.
#[derive(Clone, Copy)]
pub enum Annotation<'a> {
    /// More fields.
    Fields(&'a [Field<'a>]),
    /// An event, with its name and fields.
    Event(Name<'a>, &'a [Field<'a>]),
    /// An error status, with its message.
    Failure(&'a [u8]),
}

/// Names a frame on the stack of the thread that got it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(u64);

impl Token {
    /// No frame.
    pub const NONE: Self = Self(0);
    const REFUSED: Self = Self(u64::MAX);
}

/// Picks a frame of the calling thread.
#[derive(Clone, Copy, Debug)]
pub enum Pick {
    /// The one that gave this token.
    Token(Token),
    /// The innermost of a kind.
    Innermost(Kind),
    /// The innermost of a kind that has this key.
    Keyed(Kind, u64),
    /// The innermost ITT task or region that has this key, or any key if it is zero.
    Itt(u64),
}

impl Pick {
    #[inline(always)]
    fn matches(self, frame: &Frame) -> bool {
        match self {
            Self::Token(token) => frame.key == token.0,
            Self::Innermost(kind) => frame.kind == kind,
            Self::Keyed(kind, key) => frame.kind == kind && frame.key == key,
            Self::Itt(key) => {
                matches!(frame.kind, Kind::IttTask | Kind::IttRegion)
                    && (key == 0 || frame.key == key)
            }
        }
    }

    /// Refused frames keep no identity, so only a token can tell that it means a recorded one.
    #[inline(always)]
    fn means_refused(self, writer: &ThreadWriter) -> bool {
        match self {
            Self::Token(token) => token == Token::REFUSED,
            _ => writer.refused > 0,
        }
    }
}

/// A marker with interned names and no parent of its own, which is nearly every marker.
#[derive(Clone, Copy)]
pub struct Nested<'a> {
    /// The id of its domain.
    pub domain: NonZeroU32,
    /// The id of its name.
    pub name: NonZeroU32,
    /// Its first fields.
    pub fields: &'a [Field<'a>],
    /// The id of another SDK's current span, or zero.
    pub ambient: u64,
}

/// The fast path of [`begin`]. On `None` it has done nothing, and the caller goes there.
#[inline(always)]
pub fn try_begin(marker: &Nested<'_>, kind: Kind, key: u64) -> Option<Token> {
    with_fast_writer(
        #[inline(always)]
        |writer| writer.begin_nested(marker, kind, key),
    )
}

/// Begins a span and makes it current on this thread. `key` is for [`Pick`].
pub fn begin(marker: &Marker<'_>, kind: Kind, key: u64) -> Token {
    with_writer(|writer| writer.begin(marker, kind, key)).unwrap_or(Token::NONE)
}

/// Takes a frame off this thread's stack, and ends its span if [`begin`] made it. False if there is
/// no such frame.
#[inline(always)]
pub fn end(pick: Pick) -> bool {
    try_end(pick) || end_slowly(pick)
}

/// [`end`] for a token. The slow path gets it in a register, so the fast one needs no stack.
#[inline(never)]
pub fn end_token(token: Token) {
    #[inline(never)]
    fn slowly(token: Token) {
        end_slowly(Pick::Token(token));
    }
    if !try_end(Pick::Token(token)) {
        slowly(token);
    }
}

#[inline(always)]
fn try_end(pick: Pick) -> bool {
    with_fast_writer(|writer| writer.end_innermost(|frame| pick.matches(frame))).is_some()
}

#[inline(never)]
fn end_slowly(pick: Pick) -> bool {
    let end = |writer: &mut ThreadWriter| {
        if pick.means_refused(writer) {
            writer.end_refused_frame();
            return true;
        }
        let above = writer.stack.find(|frame| pick.matches(frame)).map(|(above, _)| above);
        above.map(|above| writer.end(above)).is_some()
    };
    with_writer(end).unwrap_or(true)
}

/// Adds to the span of a frame. False if there is no such frame.
pub fn annotate(pick: Pick, annotation: Annotation<'_>) -> bool {
    let annotate = |writer: &mut ThreadWriter| {
        if pick.means_refused(writer) {
            return true;
        }
        let Some((above, frame)) = writer.stack.find(|frame| pick.matches(frame)) else {
            return false;
        };
        if let Some(target) = ThreadWriter::target(above, frame) {
            writer.annotate(target, annotation);
        }
        true
    };
    with_writer(annotate).unwrap_or(true)
}

/// Adds an event to the current span. If there is none, or it is not ours to add to, or the marker
/// names a parent, the event becomes a span of no length.
pub fn instant(marker: &Marker<'_>) {
    let add_event = |writer: &mut ThreadWriter| {
        if writer.refused > 0 {
            writer.stream.count_loss(Loss::Detail, 1);
            return Some(());
        }
        let top =
            writer.stack.top().filter(|top| Some(top.context) == writer.current(marker.ambient))?;
        let target = ThreadWriter::target(0, top)?;
        writer.annotate(target, Annotation::Event(marker.name, marker.fields));
        Some(())
    };
    if marker.parent.is_some() || with_writer(add_event) == Some(None) {
        end_token(begin(marker, Kind::Guarded, 0));
    }
}

/// Makes a span of another SDK or process current on this thread.
pub fn enter(context: SpanContext, ambient: Option<&SpanContext>) -> Token {
    with_writer(|writer| writer.enter(context, Origin::Foreign, ambient)).unwrap_or(Token::NONE)
}

/// The context of a frame's span.
pub fn context(token: Token) -> Option<SpanContext> {
    with_writer(|writer| match token {
        // What follows from a refused span belongs under its nearest recorded ancestor.
        Token::REFUSED => writer.current(None),
        _ => Some(writer.stack.find(|frame| Pick::Token(token).matches(frame))?.1.context),
    })?
}

/// The parent that a span begun now on this thread would get.
pub fn current(ambient: Option<&SpanContext>) -> Option<SpanContext> {
    with_writer(|writer| writer.current(ambient))?
}

/// Whether any span is current on this thread, recorded or not.
#[inline]
pub fn is_inside_span() -> bool {
    with_writer(|writer| writer.stack.depth() > 0 || writer.refused > 0).unwrap_or(false)
}

/// Records a finished device operation.
pub fn device_work(work: &DeviceWork, name: Name<'_>) {
    if with_writer(|writer| writer.device_record(tag::WORK, &work.pack(), name)) == Some(false) {
        count_loss(Loss::PoolFull, 1);
    }
}

/// Records a call of a vendor's API.
pub fn device_call(call: &DeviceCall, name: Name<'_>) {
    let written = with_writer(|writer| writer.device_record(tag::CALL, &call.pack(), name));
    if written == Some(false) {
        count_loss(Loss::PoolFull, 1);
    }
}

/// Counts a loss that the caller saw.
pub fn count_loss(loss: Loss, count: usize) {
    with_writer(|writer| writer.stream.count_loss(loss, count));
}

/// A time and a parent, taken for a span that may be opened later.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    ticks: u64,
    /// The parent, or `None` for a new trace.
    pub parent: Option<SpanContext>,
}

impl Start {
    /// Now, under the current span.
    pub fn now(ambient: Option<&SpanContext>) -> Option<Self> {
        with_writer(|writer| Self { ticks: writer.stream.now(), parent: writer.current(ambient) })
    }
}

/// A span that is tied to no thread. It ends when dropped.
#[derive(Debug)]
pub struct OpenSpan {
    /// Of a refused span, its parent's.
    context: Option<SpanContext>,
    /// The epoch in which it was recorded, or `None` if it was refused.
    epoch: Option<u64>,
}

/// Begins a span that any thread may enter, add to and end. `start` overrides the marker's time
/// and parent.
pub fn open(marker: &Marker<'_>, start: Option<Start>) -> Option<OpenSpan> {
    with_writer(|writer| {
        let Start { ticks, parent } = start.unwrap_or_else(|| Start {
            ticks: writer.stream.now(),
            parent: marker
                .parent
                .map_or_else(|| writer.current(marker.ambient), |parent| parent.valid()),
        });
        let context = writer.open(marker, parent, ticks);
        OpenSpan { context: context.or(parent), epoch: context.map(|_| process::epoch()) }
    })
}

impl OpenSpan {
    /// The parent for its children.
    pub fn context(&self) -> Option<SpanContext> {
        self.context
    }

    /// Its id, unless it was refused or belongs to an earlier session or to the parent process.
    fn recorded_here(&self) -> Option<u64> {
        self.context.filter(|_| self.epoch == Some(process::epoch())).map(|context| context.span)
    }

    /// Makes it current on this thread, until [`end`] is given the token.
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

    /// Leaves it open, and gives what [`close`] takes: zero if it was not recorded.
    pub fn into_id(self) -> u64 {
        std::mem::ManuallyDrop::new(self).recorded_here().unwrap_or(0)
    }

    /// Adds to it.
    pub fn annotate(&self, annotation: Annotation<'_>) {
        if let Some(span) = self.recorded_here() {
            with_writer(|writer| writer.annotate(Target::Opened(span), annotation));
        }
    }
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        close(self.recorded_here().unwrap_or(0));
    }
}

/// Ends an opened span by its id. The engine ignores an id that it does not have open.
pub fn close(span: u64) {
    if span != 0 {
        with_writer(|writer| writer.close(span));
    }
}
