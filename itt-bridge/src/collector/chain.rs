//! Chains another ITT collector, such as VTune's, behind ours. ITT supports only one, so ours
//! passes every call on.
//!
//! The other collector then creates the domains and string handles, and owns their reserved fields.

use std::ffi::{CStr, CString, OsString, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;

use kernspan_probe::dynamic::{self, Library};
use kernspan_probe::warn;

use super::{Global, Init, Slot};
use crate::NEXT_COLLECTOR_VARIABLE;

static NEXT: OnceLock<Option<Library>> = OnceLock::new();

/// Puts `collector` behind ours. False once ITT has started with ours.
#[cfg(feature = "linked")]
pub(crate) fn set_next(collector: Library) -> bool {
    NEXT.set(Some(collector)).is_ok()
}

/// The collector that the launcher found in ITT's variable.
pub(crate) fn named_by_launcher() -> Option<OsString> {
    let ours = std::env::var_os(crate::COLLECTOR_VARIABLE)?;
    let next = std::env::var_os(NEXT_COLLECTOR_VARIABLE)?;
    (dynamic::is_our_collector(&ours) && !next.is_empty() && !dynamic::is_our_collector(&next))
        .then_some(next)
}

pub(super) fn next() -> Option<Library> {
    *NEXT.get_or_init(|| {
        let opened = Library::open(&CString::new(named_by_launcher()?.into_vec()).ok()?);
        opened
            .inspect_err(|error| warn(format_args!("the other ITT collector is left out: {error}")))
            .ok()
    })
}

pub(super) fn is_active() -> bool {
    NEXT.get().is_some_and(Option::is_some)
}

/// Has `collector` fill the slots, as ittnotify would.
///
/// # Safety
///
/// As for [`api_init`](super::api_init), and `slots` must be those of `global`.
pub(super) unsafe fn start(collector: Library, global: *mut Global, groups: u32, slots: &[Slot]) {
    // SAFETY: a collector's functions have the types that ITT gives to their names.
    unsafe {
        // It looks itself up through this, and ittnotify its `__itt_api_fini`.
        (*global).library = collector.as_ptr();
        if let Ok(init) = collector.symbol::<Init>(c"__itt_api_init") {
            return init(global, groups);
        }
        for slot in slots {
            let theirs = collector.symbol(CStr::from_ptr(slot.name));
            slot.pointer.write_volatile(theirs.unwrap_or(slot.no_collector));
        }
    }
}

/// The entry points of one function.
pub(super) struct Function {
    pub alone: *const c_void,
    /// Also calls `next`, unless that is null.
    pub chained: *const c_void,
    pub next: &'static AtomicPtr<c_void>,
}
