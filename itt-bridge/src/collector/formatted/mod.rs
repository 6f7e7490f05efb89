//! Formatted metadata, whose functions are variadic.
//!
//! Stable Rust cannot define such a function, and not even C can pass its arguments on to the next
//! collector. So a few instructions save the registers as `va_start` does, and restore them for it.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};

use kernspan_probe::writer::{self, Selector};
use kernspan_probe::{MAX_TEXT, contain_panic, process};

#[cfg(target_arch = "aarch64")]
use self::aarch64::{List, call, entry};
#[cfg(target_arch = "x86_64")]
use self::x86_64::{List, call, entry};
use super::chain::Function;
use super::handles::{Domain, StringHandle, counted_text};
use super::ids::Id;
use super::metadata::add_formatted;
use super::spans::{unless_ignored, unmatched};
use super::translate::Translate;

/// The arguments of a call.
struct Call<'a> {
    domain: Option<&'a Domain>,
    id: Id,
    format: Option<&'a StringHandle>,
    /// The first variadic one, if that is a text.
    first: *const c_char,
    variadic: List,
}

impl Call<'_> {
    /// # Safety
    ///
    /// `domain` and `format` must be null or ITT's handles.
    unsafe fn new(
        domain: *const c_void,
        id: Id,
        format: *const c_void,
        first: *const c_void,
        variadic: List,
    ) -> Self {
        // SAFETY: the caller's promise.
        let (domain, format) =
            unsafe { (domain.cast::<Domain>().as_ref(), format.cast::<StringHandle>().as_ref()) };
        Self { domain, id, format, first: first.cast(), variadic }
    }
}

unsafe extern "C" {
    fn vsnprintf(text: *mut c_char, size: usize, format: *const c_char, list: *mut List) -> c_int;
}

static NEXT: [AtomicPtr<c_void>; 2] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 2];

pub(super) fn find(name: &[u8]) -> Option<Function> {
    fn function<const HAS_ID: bool>() -> Function {
        let (alone, chained) = (entry::<HAS_ID, false> as _, entry::<HAS_ID, true> as _);
        Function { alone, chained, next: &NEXT[usize::from(HAS_ID)] }
    }
    match name {
        b"formatted_metadata_add" => Some(function::<false>()),
        b"formatted_metadata_add_overlapped" => Some(function::<true>()),
        _ => None,
    }
}

/// Records the call, and returns the function to pass it on to, or null.
unsafe extern "C" fn take<const HAS_ID: bool, const CHAINED: bool>(
    registers: *const c_void,
    stack: *const c_void,
) -> *mut c_void {
    contain_panic(|| {
        // SAFETY: `entry` has saved the arguments of an ITT function of this type.
        let Call { mut domain, id, mut format, first, mut variadic } =
            unsafe { call::<HAS_ID>(registers, stack) };
        if CHAINED {
            (domain, format) = (domain.translate(), format.translate());
        }
        let Some(domain) = unless_ignored(domain).filter(|_| process::is_recording()) else {
            return;
        };
        let Some(format) = format else { return unmatched() };
        // oneDNN describes its task on each worker thread too, with a text that is not in the cache.
        if writer::is_skipped(Selector::Itt(id.key())) {
            return;
        }
        let mut buffer = [MaybeUninit::<c_char>::uninit(); MAX_TEXT + 2];
        // SAFETY: the program vouches that its arguments fit its format, and the list is as
        // `va_start` would make it. `vsnprintf` ends the text with a NUL unless it fails.
        let text = unsafe {
            if format.text() == b"%s" {
                counted_text(first, 0)
            } else {
                let (text, format) = (buffer.as_mut_ptr().cast(), format.c_text().as_ptr());
                let is_made = vsnprintf(text, buffer.len(), format, &mut variadic) >= 0;
                is_made.then(|| counted_text(text, 0)).flatten()
            }
        };
        text.map_or_else(unmatched, |text| add_formatted(domain, id, format, text));
    });
    if CHAINED { NEXT[usize::from(HAS_ID)].load(Ordering::Acquire) } else { std::ptr::null_mut() }
}
