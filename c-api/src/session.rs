//! `kernspan_init` and `kernspan_shutdown`.

use std::cell::RefCell;
use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use kernspan::Session;

use crate::arguments::{Text, entry, list};

/// `kernspan_setting`.
#[repr(C)]
pub struct Setting {
    name: Text,
    value: Text,
}

/// `kernspan_totals`.
#[repr(C)]
#[derive(Default)]
pub struct Totals {
    recorded: u64,
    exported: u64,
    folded: u64,
    dropped: u64,
    complete: bool,
}

/// The lock is held only for the exchange, so that a fork hardly ever copies it locked.
fn replace_session(new: Option<Session>) -> Option<Session> {
    static SESSION: Mutex<Option<Session>> = Mutex::new(None);
    std::mem::replace(&mut SESSION.lock().unwrap_or_else(PoisonError::into_inner), new)
}

fn start(settings: &[Setting]) -> Result<Session, String> {
    let mut builder = kernspan::builder();
    for Setting { name, value } in settings {
        let name = String::from_utf8_lossy(name.bytes());
        // SAFETY: it is null or ends in a NUL.
        let value = unsafe { value.up_to(usize::MAX, isize::MAX as usize) };
        builder = match &*name {
            _ if value.is_empty() => builder,
            "KERNSPAN_OUTPUT" => builder.output(OsStr::from_bytes(value)),
            name => match str::from_utf8(value) {
                Ok(value) => builder.setting(name, value),
                Err(_) => return Err(format!("the value of {name} is not UTF-8")),
            },
        };
    }
    builder.init().map_err(|error| error.to_string())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernspan_init(settings: *const Setting, count: usize) -> *const c_char {
    thread_local!(static ERROR: RefCell<CString> = RefCell::default());
    // SAFETY: the header asks for so many settings.
    let settings = unsafe { list(settings, count) };
    let answer = entry(|| match start(settings) {
        // What it replaces can only have come through a fork.
        Ok(session) => Some(ptr::null()).inspect(|_| drop(replace_session(Some(session)))),
        Err(error) => ERROR.with_borrow_mut(|text| {
            *text = CString::new(error).ok()?;
            Some(text.as_ptr())
        }),
    });
    answer.unwrap_or(c"an internal error".as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn kernspan_shutdown() -> Totals {
    entry(|| {
        let kernspan::Totals { recorded, exported, folded, dropped, complete, .. } =
            replace_session(None).map(Session::shutdown).unwrap_or_default();
        Totals { recorded, exported, folded, dropped, complete }
    })
}
