//! NVTX's strings: narrow, wide, and registered under a handle.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::ptr;

use kernspan_probe::{Loss, MAX_TEXT, Name, TextMap, number_key, writer};

pub(super) const UNNAMED: &CStr = c"(unnamed)";

/// Each handle by its address, for those that come in payloads, where a wrong schema can point anywhere.
static BY_ADDRESS: TextMap<&Handle> = TextMap::new();

/// What a domain handle and a registered string handle point at.
pub(super) struct Handle {
    id: u32,
    text: Box<[u8]>,
}

impl Handle {
    /// `None`, which NVTX takes as no handle, once there are too many.
    pub fn of(text: &[u8]) -> Option<&'static Self> {
        static HANDLES: TextMap<Handle> = TextMap::new();
        let handle = HANDLES.get_or_insert(text, |text| Self {
            id: Name::intern(text.to_bytes()).id,
            text: text.to_bytes().into(),
        });
        match handle {
            Some(handle) => {
                BY_ADDRESS.get_or_insert(
                    &number_key([ptr::from_ref(handle).addr() as u64, 0, 0]),
                    |_| handle,
                );
            }
            None => writer::count_loss(Loss::Unnamed, 1),
        }
        handle
    }

    pub fn at(address: u64) -> Option<&'static Self> {
        BY_ADDRESS.get(&number_key([address, 0, 0])).copied()
    }

    pub fn name(&self) -> Name<'_> {
        Name { id: self.id, text: &self.text }
    }
}

/// # Safety
///
/// `text` must be null or a C string.
pub(super) unsafe fn narrow<'a>(text: *const c_char) -> Cow<'a, [u8]> {
    // SAFETY: the caller vouches for it.
    unsafe { crate::common::c_name(text) }.into()
}

/// # Safety
///
/// `text` must be null or a wide string, which on Linux is UTF-32.
pub(super) unsafe fn wide<'a>(text: *const u32) -> Cow<'a, [u8]> {
    if text.is_null() {
        return UNNAMED.to_bytes().into();
    }
    // SAFETY: the string is read up to its zero and no further.
    let units =
        (0..=MAX_TEXT).map(|index| unsafe { *text.add(index) }).take_while(|unit| *unit != 0);
    String::from_iter(units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)))
        .into_bytes()
        .into()
}
