//! Sets environment variables while other threads read and set theirs.
//!
//! Only `setenv` takes the lock that keeps other writers out. But it grows the list with `realloc`,
//! which may free it under a thread that is in `getenv`. So for the length of our call the C
//! library gets a `realloc` that copies, and frees nothing.

use std::ffi::{OsStr, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::got_patch::{self, Patch};

/// The `pthread_t` of the thread that is in [`set_variable`], or zero.
static SETTER: AtomicUsize = AtomicUsize::new(0);

/// Like [`set_variable`], unless the variable is set already.
pub fn add_variable(name: &str, value: &str) {
    if std::env::var_os(name).is_none() {
        set_variable(name, value.as_ref());
    }
}

/// Sets an environment variable. The value must have no NUL.
pub fn set_variable(name: &str, value: &OsStr) {
    let (from, to) = (libc::realloc as *const () as usize, keeping_realloc as *const () as usize);
    let (name_in_c, c_library) =
        (Some(c"realloc"), libc::gnu_get_libc_version as *const () as usize);
    while SETTER.compare_exchange(0, this_thread(), SeqCst, SeqCst).is_err() {
        std::thread::yield_now();
    }
    // SAFETY: either function can stand for the other. Writers wait for the lock in `setenv`, and
    // readers go on in a list that stays as it was.
    unsafe {
        got_patch::patch_library(c_library, Patch { name: name_in_c, from, to });
        std::env::set_var(name, value);
        got_patch::patch_library(c_library, Patch { name: name_in_c, from: to, to: from });
    }
    SETTER.store(0, SeqCst);
}

fn this_thread() -> usize {
    // SAFETY: the call takes no arguments.
    unsafe { libc::pthread_self() as usize }
}

unsafe extern "C" fn keeping_realloc(old: *mut c_void, bytes: usize) -> *mut c_void {
    // SAFETY: `old` is null or the allocator's, and no more is copied than both blocks have.
    unsafe {
        if old.is_null() || SETTER.load(SeqCst) != this_thread() {
            return libc::realloc(old, bytes);
        }
        let new = libc::malloc(bytes);
        if !new.is_null() {
            new.copy_from_nonoverlapping(old, bytes.min(libc::malloc_usable_size(old)));
        }
        new
    }
}
