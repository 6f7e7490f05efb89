//! Systems other than Linux: a probe that is always off.

use std::io::Write;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use crate::process::{Binding, OFF, Table};
use crate::writer::Slot;

pub(crate) static TABLE: Table = Table {
    epoch: AtomicU64::new(OFF),
    claims: AtomicU32::new(0),
    drain: AtomicPtr::new(std::ptr::null_mut()),
    ambient: AtomicPtr::new(std::ptr::null_mut()),
    slot,
    binding,
    intern,
    attach,
    detach,
    set_resource,
};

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

extern "C" fn set_resource(_: u32) {}

pub(crate) fn elect() -> &'static Table {
    &TABLE
}

/// Nothing is recorded here, so no time is needed.
pub fn monotonic_ns() -> u64 {
    0
}

/// Writes one line to stderr.
pub fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "kernspan: {}", crate::printable(&message.to_string()));
}
