//! Calls about the collection itself, and threads' names.

use std::ffi::{c_char, c_int};

use kernspan_probe::control::Control;
use kernspan_probe::{process, writer};

use super::handles::counted_text;
use super::spans::unmatched;

/// `__itt_collection_scope_host`. Device work cannot be paused alone.
pub(super) const HOST: u32 = 1;

pub(super) fn pause() {
    process::change_control(Control::pause);
}

pub(super) fn resume() {
    process::change_control(Control::resume);
}

pub(super) fn detach() {
    process::change_control(Control::detach);
}

pub(super) unsafe fn thr_name_set(theirs: Option<c_int>, name: *const c_char, len: c_int) -> c_int {
    // SAFETY: ITT takes `len` bytes.
    unsafe { counted_text(name, len as usize) }.map_or_else(unmatched, writer::name_thread);
    theirs.unwrap_or(0)
}
