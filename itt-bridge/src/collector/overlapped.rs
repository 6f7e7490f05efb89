//! ITT's spans that need not nest on their thread: overlapped tasks, frames, events, and tasks with
//! explicit timestamps.

use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicI32, Ordering};

use kernspan_probe::writer::Keyed;
use kernspan_probe::{Name, NameSite, TextMap, process, switch};

use super::clocks::{self, Clock};
use super::handles::{Domain, StringHandle, counted_text};
use super::ids::{Id, mix};
use super::registry::ByHandle;
use super::spans::{if_recorded, unless_ignored, unmatched, with_marker};
use super::tasks;

/// Keeps the keys of spans that have no id apart.
#[derive(Clone, Copy)]
enum KeyKind {
    Task = 1,
    Frame,
    /// It begins and ends in one call.
    Whole,
    Timed,
    Event,
}

fn keyed(kind: KeyKind, domain: &Domain, id: Id, at_ns: u64) -> Keyed {
    let key = if id.is_null() { kind as u64 } else { id.key() };
    Keyed { at_ns, ..Keyed::new(mix(mix(key, 0), domain.id().into())) }
}

/// For the spans of the calling thread.
fn on_this_thread(keyed: Keyed) -> Keyed {
    // SAFETY: the call takes no arguments.
    Keyed { key: mix(keyed.key, unsafe { libc::pthread_self() } as u64), ..keyed }
}

/// The overlapped task or frame of this id.
pub(super) fn by_id(domain: &Domain, id: Id) -> Keyed {
    keyed(KeyKind::Task, domain, id, 0)
}

fn open(domain: &Domain, keyed: Keyed, [id, parent]: [Id; 2], name: Name<'_>) {
    id.map_to(with_marker(domain.name(), name, parent.span(), |marker| keyed.open(marker)));
}

/// A paused domain's spans still end. One that the patterns leave out has none.
fn closing(domain: Option<&Domain>) -> Option<&Domain> {
    let is_paused = || process::is_recording() && process::control().is_paused();
    unless_ignored(domain).filter(|domain| domain.is_on() || is_paused())
}

fn record_whole(domain: &Domain, name: Name<'_>, [start_ns, end_ns]: [u64; 2]) {
    let at = |at_ns| on_this_thread(keyed(KeyKind::Whole, domain, Id::NULL, at_ns));
    open(domain, at(start_ns), [Id::NULL; 2], name);
    at(end_ns).close();
}

pub(super) fn task_begin_overlapped_ex(
    domain: Option<&Domain>,
    clock: Clock,
    time: u64,
    id: Id,
    parent: Id,
    name: Option<&StringHandle>,
) {
    if let Some(domain) = if_recorded(domain) {
        let keyed = keyed(KeyKind::Task, domain, id, clock.ns(time));
        open(domain, keyed, [id, parent], StringHandle::name(name));
    }
}

pub(super) fn task_end_overlapped_ex(domain: Option<&Domain>, clock: Clock, time: u64, id: Id) {
    closing(domain).inspect(|domain| keyed(KeyKind::Task, domain, id, clock.ns(time)).close());
}

/// A task with a clock of its own is reported after the fact, so it does not become the current
/// span.
pub(super) fn task_begin_ex(
    domain: Option<&Domain>,
    clock: Clock,
    time: u64,
    id: Id,
    parent: Id,
    name: Option<&StringHandle>,
) {
    if clock == Clock::NONE {
        tasks::task_begin(domain, id, parent, name);
    } else if let Some(domain) = if_recorded(domain) {
        let keyed = on_this_thread(keyed(KeyKind::Timed, domain, Id::NULL, clock.ns(time)));
        open(domain, keyed, [id, parent], StringHandle::name(name));
    }
}

pub(super) fn task_end_ex(domain: Option<&Domain>, clock: Clock, time: u64) {
    if clock == Clock::NONE {
        tasks::task_end(domain);
    } else if let Some(domain) = closing(domain) {
        on_this_thread(keyed(KeyKind::Timed, domain, Id::NULL, clock.ns(time))).close();
    }
}

pub(super) fn marker_ex(
    domain: Option<&Domain>,
    clock: Clock,
    time: u64,
    id: Id,
    name: Option<&StringHandle>,
    scope: u32,
) {
    if clock == Clock::NONE {
        tasks::marker(domain, id, name, scope);
    } else if let Some(domain) = if_recorded(domain) {
        record_whole(domain, StringHandle::name(name), [clock.ns(time); 2]);
    }
}

fn frame_name() -> Name<'static> {
    static FRAME: NameSite = NameSite::new();
    FRAME.fixed("frame")
}

pub(super) fn frame_begin_v3(domain: Option<&Domain>, id: Option<&Id>) {
    let id = *id.unwrap_or(&Id::NULL);
    if let Some(domain) = if_recorded(domain) {
        open(domain, keyed(KeyKind::Frame, domain, id, 0), [id, Id::NULL], frame_name());
    }
}

pub(super) fn frame_end_v3(domain: Option<&Domain>, id: Option<&Id>) {
    closing(domain)
        .inspect(|domain| keyed(KeyKind::Frame, domain, *id.unwrap_or(&Id::NULL), 0).close());
}

pub(super) fn frame_submit_v3(domain: Option<&Domain>, _: Option<&Id>, start: u64, end: u64) {
    if let Some(domain) = if_recorded(domain) {
        record_whole(domain, frame_name(), [start, end].map(clocks::timestamp_ns));
    }
}

/// The scope of events, which have no domain.
const EVENT_SCOPE: &str = "itt";
static EVENTS: ByHandle<StringHandle> = ByHandle::new();

pub(super) unsafe fn event_create(theirs: Option<c_int>, name: *const c_char, len: c_int) -> c_int {
    static NUMBERS: TextMap<c_int> = TextMap::new();
    static LAST: AtomicI32 = AtomicI32::new(0);
    // SAFETY: ITT takes `len` bytes.
    let Some(name) = (unsafe { counted_text(name, len as usize) }) else {
        return theirs.unwrap_or(0);
    };
    let ours =
        || NUMBERS.get_or_insert(name, |_| LAST.fetch_add(1, Ordering::Relaxed) + 1).copied();
    let event = theirs.or_else(ours).unwrap_or(0);
    EVENTS.set(event as usize, StringHandle::create(name));
    event
}

/// An event that is started and never ended marks an instant.
fn event_key(event: c_int) -> Keyed {
    on_this_thread(Keyed {
        end_is_optional: true,
        ..Keyed::new(mix(KeyKind::Event as u64, (event as u64) << 8))
    })
}

pub(super) fn event_start(theirs: Option<c_int>, event: c_int) -> c_int {
    static SCOPE: NameSite = NameSite::new();
    match EVENTS.get(event as usize) {
        None => unmatched(),
        name if process::is_recording() && switch::is_on(EVENT_SCOPE.as_bytes()) => {
            let (scope, name) = (SCOPE.fixed(EVENT_SCOPE), StringHandle::name(name));
            with_marker(scope, name, None, |marker| event_key(event).open(marker));
        }
        _ => {}
    }
    theirs.unwrap_or(0)
}

pub(super) fn event_end(theirs: Option<c_int>, event: c_int) -> c_int {
    if process::is_recording()
        && (switch::is_on(EVENT_SCOPE.as_bytes()) || process::control().is_paused())
    {
        event_key(event).close();
    }
    theirs.unwrap_or(0)
}
