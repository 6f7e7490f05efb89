//! Systems other than Linux: a probe that is always off.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use crate::SpanContext;
use crate::control::Control;
use crate::handoff::Match;
use crate::process::{Binding, OFF, Table};
use crate::resource::Source;
use crate::writer::Slot;

pub(crate) static TABLE: Table = Table {
    epoch: AtomicU64::new(OFF),
    claims: AtomicU32::new(0),
    drain: AtomicPtr::new(std::ptr::null_mut()),
    synchronize: AtomicPtr::new(std::ptr::null_mut()),
    ambient: AtomicPtr::new(std::ptr::null_mut()),
    control: AtomicPtr::new((&raw const CONTROL).cast_mut()),
    header: AtomicPtr::new(std::ptr::null_mut()),
    has_offers: AtomicBool::new(false),
    inferences_finished: AtomicU32::new(0),
    trace_states: &crate::trace_state::RING,
    slot,
    binding,
    intern,
    attach,
    detach,
    set_resource,
    offer,
    close_offer,
    claim_offer,
};

static CONTROL: Control = Control::new();

extern "C" fn slot() -> *const Slot {
    std::ptr::null()
}

extern "C" fn binding() -> Binding {
    Binding::OFF
}

extern "C" fn intern(_: *const u8, _: usize) -> u32 {
    0
}

extern "C" fn attach(_: *const u8, _: usize) -> i32 {
    -1
}

extern "C" fn detach() {}

extern "C" fn set_resource(_: Source, _: u32) {}

extern "C" fn offer(_: SpanContext, _: u64) -> u64 {
    0
}

extern "C" fn close_offer(_: u64, _: bool) {}

extern "C" fn claim_offer(_: u64) -> Match {
    Match::default()
}

pub(crate) fn elect() -> &'static Table {
    &TABLE
}

/// Runs `work`.
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Whether the calling thread is known to be running its destructors.
pub fn thread_is_ending() -> bool {
    false
}

/// Nothing is recorded here, so no time is needed.
pub fn monotonic_ns() -> u64 {
    0
}

/// Writes one line to stderr.
pub fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "kernspan: {}", crate::printable(&message.to_string()));
}
