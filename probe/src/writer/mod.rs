//! What traced threads call. After a thread's first marker, and while the pool has room, nothing here
//! allocates, locks or makes a system call.

mod deferred;
mod keyed;
#[cfg(all(test, target_os = "linux"))]
mod model;
mod open;
mod slot;
mod stream;
mod thread;

use std::num::NonZeroU32;

pub use deferred::{SiteDomain, try_begin_at_site, try_begin_guarded, try_end_deferred};
pub use open::{OpenSpan, annotate_opened, close, open, untie};
pub use slot::{SiteThread, suppressed};
use slot::{begin_with_writer, with_fast_writer, with_writer};

pub use crate::amendment::Amendment;
pub use crate::record::Keyed;
use crate::record::tag;
use crate::thread_state::ThreadWriter;
pub use crate::thread_state::stack::Kind;
use crate::thread_state::stack::{Identity, Origin};
use crate::{DeviceCall, DeviceWork, Field, Loss, Name, NameSite, SpanContext, Value, process};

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
    /// A link to another span, with its reason, which may be empty, and its fields.
    Link(Name<'a>, SpanContext, &'a [Field<'a>]),
    /// A change to what it is.
    Amendment(Amendment<'a>),
}

/// Names a frame on the stack of the thread that got it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(u64);

impl Token {
    /// No frame.
    pub const NONE: Self = Self(0);
    const REFUSED: Self = Self(u64::MAX);
}

/// Selects a frame of the calling thread.
#[derive(Clone, Copy, Debug)]
pub enum Selector {
    /// The one that gave this token.
    Token(Token),
    /// The innermost ITT task of the domain with this id.
    IttTask(u32),
    /// The innermost of a kind that has this key.
    Keyed(Kind, u64),
    /// The innermost ITT task or region that has this key, or any key if it is zero.
    Itt(u64),
}

impl Selector {
    #[inline(always)]
    fn matches(self, frame: &Identity) -> bool {
        match self {
            Self::Token(token) => frame.key == token.0,
            Self::IttTask(domain) => frame.kind == Kind::IttTask && frame.domain == domain,
            Self::Keyed(kind, key) => frame.kind == kind && frame.key == key,
            Self::Itt(key) => {
                matches!(frame.kind, Kind::IttTask | Kind::IttRegion)
                    && (key == 0 || frame.key == key)
            }
        }
    }

    /// Refused frames have no identity. While there are any, every selector but a token is taken to
    /// mean one of them.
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

/// The fast path of [`begin`] for an ITT task with no key. On `None` it has done nothing, and the
/// caller goes there.
#[inline(always)]
pub fn try_begin(marker: &Nested<'_>, kind: Kind) -> Option<Token> {
    with_fast_writer(
        #[inline(always)]
        |writer| writer.begin_nested(marker, kind),
    )
}

/// Begins a span and makes it current on this thread. `key` is for [`Selector`].
pub fn begin(marker: &Marker<'_>, kind: Kind, key: u64) -> Token {
    begin_with_writer(|writer| writer.begin(marker, kind, key, None)).unwrap_or(Token::NONE)
}

/// [`begin`] for a span that started earlier, but after this thread's last record.
pub fn begin_at(start: Start, marker: &Marker<'_>, kind: Kind, key: u64) {
    begin_with_writer(|writer| writer.begin(marker, kind, key, Some(start.ticks)));
}

/// Notes a task or range that is not recorded, so that [`end`] takes it rather than another.
#[inline]
pub fn skip(domain: u32, kind: Kind, key: u64) {
    with_writer(|writer| writer.skip(Identity { key, domain, kind }));
}

/// Gives the innermost span the name of a task of `domain` that begins in it, and skips that task.
/// The former name becomes the attribute whose key has the id `former_key`.
#[inline]
pub fn rename_for_task(domain: u32, name: Name<'_>, former_key: u32) {
    with_writer(|writer| {
        writer.rename_innermost(name, former_key);
        writer.skip(Identity { key: 0, domain, kind: Kind::IttTask });
    });
}

/// Gives the innermost span another name.
pub fn rename(name: Name<'_>) {
    with_writer(|writer| writer.rename_innermost(name, 0));
}

/// Records the value that a counter has from now on.
pub fn sample(domain: Name<'_>, name: Name<'_>, value: Value<'_>) {
    static KEY: NameSite = NameSite::new();
    let field = (KEY.fixed("value"), value);
    with_writer(|writer| writer.sample(domain, name, &field));
}

/// Records an event of the language's runtime.
pub fn runtime_note(note: &crate::runtime::Note<'_>) {
    with_writer(|writer| writer.runtime_note(note));
}

/// Names the calling thread, also for later sessions.
pub fn name_thread(name: &[u8]) {
    let name = Name::shared(name).id;
    with_writer(|writer| writer.set_name(name));
}

/// Takes a frame off this thread's stack, and ends its span if [`begin`] made it. False if there is
/// no such frame.
#[inline(always)]
pub fn end(selector: Selector) -> bool {
    try_end(selector) || end_slowly(selector)
}

/// [`end`] for a token. The slow path gets it in a register, so the fast ones need no stack.
#[inline(never)]
pub fn end_token(token: Token) {
    #[inline(never)]
    fn slowly(token: Token) {
        end_slowly(Selector::Token(token));
    }
    if !try_end_deferred(SiteThread::current(), token) && !try_end(Selector::Token(token)) {
        slowly(token);
    }
}

/// The fast path of [`end`]. On false it has done nothing, and the caller goes there.
#[inline(always)]
pub fn try_end(selector: Selector) -> bool {
    with_fast_writer(|writer| writer.end_innermost(selector)).is_some()
}

#[inline(never)]
fn end_slowly(selector: Selector) -> bool {
    let end = |writer: &mut ThreadWriter| {
        if selector.means_refused(writer) {
            writer.end_refused_frame();
            return true;
        }
        match writer.find(selector) {
            Ok((above, frame)) => writer.end(above, frame.identity.kind),
            Err(Some(skipped)) => writer.skipped.remove(skipped),
            Err(None) => return false,
        }
        true
    };
    with_writer(end).unwrap_or(true)
}

/// Adds to the span of a frame. False if there is no such frame.
pub fn annotate(selector: Selector, annotation: Annotation<'_>) -> bool {
    let annotate = |writer: &mut ThreadWriter| {
        if selector.means_refused(writer) {
            return true;
        }
        let (above, frame) = match writer.find(selector) {
            Ok(found) => found,
            Err(skipped) => return skipped.is_some(),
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
    if marker.parent.is_some() || begin_with_writer(add_event) == Some(None) {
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
        _ => Some(writer.find(Selector::Token(token)).ok()?.1.context),
    })?
}

/// Whether `selector` means a task or range that was skipped.
pub fn is_skipped(selector: Selector) -> bool {
    with_writer(|writer| matches!(writer.find(selector), Err(Some(_)))).unwrap_or(true)
}

/// The context of the span that `selector` means.
pub fn context_of(selector: Selector) -> Option<SpanContext> {
    with_writer(|writer| Some(writer.find(selector).ok()?.1.context))?
}

/// The parent that a span begun now on this thread would get.
pub fn current(ambient: Option<&SpanContext>) -> Option<SpanContext> {
    with_writer(|writer| writer.current(ambient))?
}

/// Whether a child of this span is part of a request that began with a marker.
pub fn is_in_request(span: &SpanContext) -> bool {
    let is_ours = |it: &mut ThreadWriter| it.stream.seed.made(span.span, it.stream.serial());
    span.continues_request || with_writer(is_ours) == Some(true)
}

/// A number that changes with each record of this thread.
pub fn position() -> u64 {
    with_writer(|writer| writer.stream.serial()).unwrap_or(0)
}

/// Whether any span is current on this thread, recorded or not.
#[inline]
pub fn is_inside_span() -> bool {
    with_writer(|writer| writer.stack.depth() > 0 || writer.refused > 0).unwrap_or(false)
}

/// Records a finished device operation.
pub fn device_work(work: &DeviceWork, name: Name<'_>) {
    if process::control().was_paused_at(work.launch.map_or(work.start_ns, |launch| launch.ns)) {
        return;
    }
    if with_writer(|writer| writer.device_record(tag::WORK, &work.pack(), name)) == Some(false) {
        count_loss(Loss::PoolFull, 1);
    }
}

/// Records a call of a vendor's API.
pub fn device_call(call: &DeviceCall, name: Name<'_>) {
    if process::control().was_paused_at(call.start_ns) {
        return;
    }
    let written = with_writer(|writer| writer.device_record(tag::CALL, &call.pack(), name));
    if written == Some(false) {
        count_loss(Loss::PoolFull, 1);
    }
}

/// Counts a loss that the caller saw.
pub fn count_loss(loss: Loss, count: usize) {
    (count > 0).then(|| with_writer(|writer| writer.stream.count_loss(loss, count)));
}

/// A timestamp and a parent, captured for a span that may be opened later.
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
