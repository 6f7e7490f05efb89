//! The functions of `include/kernspan.h`, which describes them, on top of the Rust SDK. The build
//! script of `kernspan-cli` turns this crate into `libkernspan.so`.
//!
//! This crate is internal. Only the header is a stable interface.

#![expect(missing_docs, clippy::missing_safety_doc, reason = "the header has both")]

mod arguments;
mod context;
mod marker;
#[cfg(feature = "session")]
mod session;

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::mem::{self, MaybeUninit};

use kernspan::__private as sdk;
use kernspan::{Member, SpanContext};
use kernspan_probe::writer::Annotation;
use kernspan_probe::{MAX_TEXT, Name, Value};

use arguments::{Domain, Field, Text, entry, list, with_fields};
use context::Context;
use marker::Marker;

/// The name and folder of this crate and of the SDK, for the build of the library.
pub const SOURCES: [(&str, &str); 2] =
    [(env!("CARGO_PKG_NAME"), env!("CARGO_MANIFEST_DIR")), sdk::SOURCE];

type Storage<'a> = Option<&'a mut MaybeUninit<Marker>>;

/// Leaves the room empty while tracing is off.
#[inline(always)]
fn fill(room: Storage<'_>, make: impl FnOnce() -> Marker) {
    let Some(room) = room else { return };
    room.write(Marker::Empty);
    entry(|| {
        if sdk::is_on() {
            room.write(make());
        }
    });
}

#[inline(always)]
fn wanted(domain: Option<&Domain>) -> Option<&'static kernspan::Domain> {
    sdk::is_on().then(|| Domain::resolve(domain)).filter(|domain| sdk::is_wanted(domain))
}

#[inline(always)]
fn if_begun(marker: Option<&Marker>, body: impl FnOnce(&Marker)) {
    if let Some(marker) = marker.filter(|marker| !matches!(marker, Marker::Empty)) {
        entry(|| body(marker));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_is_on(domain: Option<&Domain>) -> bool {
    entry(|| wanted(domain).is_some())
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_begin(
    marker: Storage<'_>,
    kind: c_int,
    domain: Option<&Domain>,
    name: Text,
    parent: Option<&Context>,
) {
    #[inline(never)]
    fn in_general(
        room: &mut MaybeUninit<Marker>,
        kind: c_int,
        domain: Option<&Domain>,
        name: Text,
        parent: Option<&Context>,
    ) {
        fill(Some(room), || {
            let parent = parent.map(|parent| sdk::parent_context(&parent.get()));
            Marker::begin(kind, Domain::resolve(domain), name, parent.as_ref())
        });
    }
    const TASK: c_int = 0;
    let Some(room) = marker else { return };
    if sdk::is_known_off() {
        room.write(Marker::Empty);
    } else if let (TASK, None, Some(domain)) = (kind, parent, domain.and_then(Domain::known))
        && let Some(task) = Marker::try_begin_task(domain, name)
    {
        room.write(task);
    } else {
        in_general(room, kind, domain, name, parent);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_end(marker: Option<&mut Marker>) {
    #[inline(never)]
    fn in_general(marker: &mut Marker) {
        entry(|| *marker = Marker::Empty);
    }
    match marker {
        None | Some(Marker::Empty) => {}
        Some(marker) if marker.try_end_task() => mem::forget(mem::take(marker)),
        Some(marker) => in_general(marker),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernspan_on_cuda_stream(task: Option<&mut Marker>, stream: *mut c_void) {
    // SAFETY: the header asks for a stream that outlives the task.
    task.into_iter().for_each(|task| entry(|| unsafe { task.time_on(stream) }));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernspan_record(
    marker: Option<&Marker>,
    fields: *const Field,
    count: usize,
) {
    // SAFETY: the header asks for so many fields.
    let fields = unsafe { list(fields, count) };
    if_begun(marker, |marker| with_fields(fields, |it| marker.annotate(Annotation::Fields(it))));
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_fail(marker: Option<&Marker>, message: Text) {
    if_begun(marker, |marker| match marker {
        Marker::Span(span) => span.fail(String::from_utf8_lossy(message.bytes())),
        _ => marker.annotate(Annotation::Failure(message.bytes())),
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernspan_event(
    domain: Option<&Domain>,
    name: Text,
    fields: *const Field,
    count: usize,
) {
    // SAFETY: the header asks for so many fields.
    let fields = unsafe { list(fields, count) };
    entry(|| {
        let Some(domain) = wanted(domain) else { return };
        with_fields(fields, |fields| sdk::event(domain, name.name(), fields, None));
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_counter(domain: Option<&Domain>, sample: Field) {
    entry(|| {
        let Some(domain) = wanted(domain) else { return };
        match sample.value() {
            Some(Value::Int(number)) => sdk::sample(domain, sample.key.name(), number),
            Some(Value::Uint(number)) => sdk::sample(domain, sample.key.name(), number),
            Some(Value::Float(number)) => sdk::sample(domain, sample.key.name(), number),
            _ => {}
        }
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_enter(entered: Storage<'_>, span: Option<&Marker>) {
    fill(entered, || span.map(Marker::enter).unwrap_or_default());
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_enter_context(entered: Storage<'_>, context: Context) {
    fill(entered, || Marker::enter_context(context.get()));
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_context_of(marker: Option<&Marker>) -> Context {
    entry(|| Context::of(marker.map_or_else(SpanContext::current, Marker::context)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernspan_parse_traceparent(text: Text, length: usize) -> Context {
    // SAFETY: the header asks for text of this length.
    let text = unsafe { text.with_length(length) };
    entry(|| Context::of(str::from_utf8(text).ok().and_then(|text| text.parse().ok())))
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_format_traceparent(
    context: Context,
    text: Option<&mut MaybeUninit<[u8; 56]>>,
) -> bool {
    let Some(text) = text else { return false };
    let mut room = &mut text.write([0; 56])[..55];
    entry(|| context.get().is_some_and(|context| write!(room, "{context}").is_ok()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernspan_with_tracestate(
    context: Context,
    text: Text,
    length: usize,
) -> Context {
    // SAFETY: the header asks for text of this length.
    let text = unsafe { text.up_to(length, isize::MAX as usize) };
    let with_state = || sdk::parent_context(&context.get()).with_tracestate(text);
    entry(|| Context::of(sdk::context_from(with_state())))
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_format_tracestate(
    context: Context,
    text: Option<&mut MaybeUninit<[u8; MAX_TEXT + 1]>>,
) -> bool {
    let Some(text) = text else { return false };
    let room = text.write([0; _]);
    let copy = |state: &[u8]| room[..state.len()].copy_from_slice(state);
    entry(|| sdk::parent_context(&context.get()).read_tracestate(copy).is_some())
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_queue(member: Storage<'_>, domain: Option<&Domain>, request: Context) {
    fill(member, || Marker::Member(Member::queued(Domain::resolve(domain), request.get())));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernspan_begin_batch(
    step: Storage<'_>,
    domain: Option<&Domain>,
    name: Text,
    members: *const Option<&Marker>,
    count: usize,
) {
    // SAFETY: the header asks for so many members.
    let members = unsafe { list(members, count) };
    fill(step, || Marker::begin_batch(Domain::resolve(domain), name, members));
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_keep(marker: Option<&Marker>) {
    let field = (Name::inline(b"kernspan.keep"), Value::Bool(true));
    entry(|| match marker {
        Some(marker @ (Marker::Task(_) | Marker::Timed(_) | Marker::Span(_))) => {
            marker.annotate(Annotation::Fields(&[field]));
        }
        Some(member @ Marker::Member(_)) => {
            let _entered = member.enter();
            kernspan::keep();
        }
        Some(Marker::Empty | Marker::Untimed(_)) => {}
        Some(Marker::Entered(_)) | None => kernspan::keep(),
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_set_paused(paused: bool) {
    entry(if paused { kernspan::pause } else { kernspan::resume });
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_name_thread(name: Text) {
    entry(|| kernspan::name_thread(&String::from_utf8_lossy(name.bytes())));
}
