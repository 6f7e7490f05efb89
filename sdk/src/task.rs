//! The scoped marker.

use std::fmt::Display;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::num::NonZeroU32;

use kernspan_probe::writer::{self, Annotation, Kind, Marker, Nested, Selector, Token};
use kernspan_probe::{self as probe, Field, Name, NameSite, process};

use crate::context::{Sealed, link_to};
use crate::domain::{is_known_off, is_on, is_wanted};
use crate::field::field;
use crate::mirror::{self, Mirror};
use crate::scratch::Scratch;
use crate::{Domain, FieldValue, Parent, Span, SpanContext, SpanKind, ambient};

/// A marker that is current on its thread, and ends when dropped. [`task!`](crate::task!) makes one.
///
/// It is not `Send`, so the compiler stops it from crossing an `await` in a spawned task, where it
/// would become the parent of other requests' work. Use a [`Span`](crate::Span) there.
///
/// ```compile_fail,E0277
/// # kernspan::domain!(OPS = "llm::op");
/// let task = kernspan::task!(OPS, "matmul");
/// std::thread::spawn(move || drop(task));
/// ```
#[derive(Debug)]
#[must_use = "the marker ends as soon as this is dropped"]
pub struct Task {
    token: Token,
    /// Dropped by hand, so that the fast path need not look at it.
    mirror: ManuallyDrop<Option<Mirror<false>>>,
    thread: PhantomData<*const ()>,
}

/// What `task!` returns while tracing is off.
pub const OFF: Task = Task::unmirrored(Token::NONE);

/// What `task!` calls for a literal name and no fields. With nothing to evaluate, it can try the
/// fast path first.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn begin_literal(domain: &Domain, site: &NameSite, name: &'static str) -> Task {
    #[inline(never)]
    fn in_general(domain: &Domain, site: &NameSite, name: &str) -> Task {
        if !(is_on() && is_wanted(domain)) {
            return OFF;
        }
        domain.open_to_sites();
        ambient::open_to_sites();
        let name = site.fixed(name);
        try_begin(domain, name.id, &[])
            .map_or_else(|| begin_slowly(domain, name.id, name.text, &[], None), Task::unmirrored)
    }
    match writer::try_begin_at_site(
        ambient::site_thread(),
        &domain.for_sites,
        site,
        ambient::is_absent,
    ) {
        Some(token) => Task::unmirrored(token),
        None if is_known_off() => Task::unmirrored(Token::NONE),
        None => in_general(domain, site, name),
    }
}

/// What `task!` calls for any other marker while tracing is on.
#[inline(always)]
pub fn begin(
    domain: &Domain,
    name: Name<'_>,
    fields: &[Field<'_>],
    parent: Option<&probe::SpanContext>,
) -> Task {
    let begun = match fields {
        _ if parent.is_some() => None,
        [] => try_begin_plain(domain, name.id),
        _ => try_begin_with_fields(domain, name.id, fields),
    };
    match begun {
        Some(token) => Task::unmirrored(token),
        None => begin_slowly(domain, name.id, name.text, fields, parent),
    }
}

/// The commonest marker gets a copy of the fast path with the fields compiled out.
#[inline(never)]
fn try_begin_plain(domain: &Domain, name: u32) -> Option<Token> {
    try_begin(domain, name, &[])
}

#[inline(never)]
fn try_begin_with_fields(domain: &Domain, name: u32, fields: &[Field<'_>]) -> Option<Token> {
    try_begin(domain, name, fields)
}

#[inline(always)]
fn try_begin(domain: &Domain, name: u32, fields: &[Field<'_>]) -> Option<Token> {
    let (domain, name) = (domain.unmirrored_id()?, NonZeroU32::new(name)?);
    writer::try_begin_guarded(&Nested { domain, name, fields, ambient: ambient::current_id()? })
}

/// The name comes in parts, so that call sites need not keep it in memory.
#[cold]
fn begin_slowly(
    domain: &Domain,
    id: u32,
    text: &[u8],
    fields: &[Field<'_>],
    parent: Option<&probe::SpanContext>,
) -> Task {
    let marker = Marker { fields, parent, ..Marker::new(domain.interned(), Name { id, text }) };
    let mirror = Mirror::begin(marker.domain, marker.name, fields);
    let token = if domain.is_recorded() {
        let ambient = ambient::current();
        writer::begin(&Marker { ambient: ambient.as_ref(), ..marker }, Kind::Guarded, 0)
    } else {
        enter_parent(parent)
    };
    ambient::open_to_sites();
    Task { token, mirror: ManuallyDrop::new(mirror), thread: PhantomData }
}

/// What `task!` calls while its domain is off. What begins inside still gets the parent it names.
#[inline]
pub fn skip(parent: Option<&probe::SpanContext>) -> Task {
    Task::unmirrored(enter_parent(parent))
}

#[inline]
fn enter_parent(parent: Option<&probe::SpanContext>) -> Token {
    match parent.and_then(|parent| parent.valid()).filter(|_| process::is_recording()) {
        Some(parent) => writer::enter(parent, ambient::current().as_ref()),
        None => Token::NONE,
    }
}

/// For C, which has no call sites: the fast path for a name's id, with no check before it.
#[inline(always)]
pub fn try_begin_task(domain: &Domain, name: u32) -> Option<Task> {
    domain.is_known_on().then(|| try_begin(domain, name, &[]))?.map(Task::unmirrored)
}

/// For bindings, whose fields come as a list.
pub fn annotate(task: &Task, annotation: Annotation<'_>) {
    task.annotate(annotation);
}

/// For Python, where another thread may end it.
#[inline(always)]
pub fn token(task: &Task) -> Token {
    task.token
}

/// What `event!` calls while its domain is off.
#[inline(always)]
pub fn skip_event(_: Option<&probe::SpanContext>) {}

/// What `event!` calls while tracing is on.
pub fn event(
    domain: &Domain,
    name: Name<'_>,
    fields: &[Field<'_>],
    parent: Option<&probe::SpanContext>,
) {
    mirror::mark(domain.interned(), name);
    if domain.is_recorded() {
        writer::instant(&Marker {
            domain: domain.interned(),
            name,
            fields,
            parent,
            ambient: ambient::current().as_ref(),
        });
    }
}

/// For Python, where a task turns out to cross an `await` only once it has begun. ITT and NVTX see
/// it end, and an overlapped task of its name begin.
pub fn untie(mut task: Task, domain: &Domain, name: Name<'_>) -> Span {
    let open = writer::untie(std::mem::replace(&mut task.token, Token::NONE));
    drop(task);
    Span::untied(open, Mirror::begin(domain.interned(), name, &[]))
}

impl Task {
    #[inline(always)]
    const fn unmirrored(token: Token) -> Self {
        Self { token, mirror: ManuallyDrop::new(None), thread: PhantomData }
    }

    /// Adds a field, or replaces the one with this key.
    pub fn record(&self, key: &str, value: impl FieldValue) {
        if self.is_on() {
            self.annotate(Annotation::Fields(&[field(key, &value, &mut Scratch::new())]));
        }
    }

    /// Sets its kind.
    pub fn with_kind(self, kind: SpanKind) -> Self {
        self.annotate(kind.annotation());
        self
    }

    /// Adds a link to a related span that is not its parent. It takes what `parent:` does.
    pub fn link(&self, other: impl Parent) {
        self.is_on().then(|| link_to(&other)).flatten().inspect(|link| self.annotate(*link));
    }

    /// Sets the span's status to error.
    pub fn fail(&self, error: impl Display) {
        if self.is_on() {
            self.annotate(Annotation::Failure(error.to_string().as_bytes()));
        }
    }

    /// Its context, for propagation. `None` while nothing is recorded. If its domain is disabled,
    /// this is the context of the current span.
    pub fn context(&self) -> Option<SpanContext> {
        match self.token {
            Token::NONE => process::is_recording().then(SpanContext::current)?,
            token => writer::context(token).map(SpanContext),
        }
    }

    #[inline(always)]
    fn is_on(&self) -> bool {
        self.token != Token::NONE || self.mirror.is_some()
    }

    fn annotate(&self, annotation: Annotation<'_>) {
        self.mirror.as_ref().inspect(|mirror| mirror.annotate(annotation));
        self.annotate_record(annotation);
    }

    pub(crate) fn annotate_record(&self, annotation: Annotation<'_>) {
        if self.token != Token::NONE {
            writer::annotate(Selector::Token(self.token), annotation);
        }
    }
}

impl Drop for Task {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn drop(&mut self) {
        #[inline(never)]
        fn in_general(task: &mut Task) {
            if task.token != Token::NONE {
                writer::end_token(task.token);
            }
            *task.mirror = None;
        }
        // A mirrored marker's frame is never deferred.
        if !writer::try_end_deferred(ambient::site_thread(), self.token) && self.is_on() {
            in_general(self);
        }
    }
}

impl Sealed for Task {
    fn parent_context(&self) -> Option<SpanContext> {
        self.context()
    }
}
