//! Python's strings as names.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};

use kernspan_probe::Name;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyString;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::gil::UnderGil;

/// Python has no call sites that tell a constant from a request's id. So the first names are
/// interned, and later ones travel with their records.
const MAX_INTERNED: usize = 8192;
const MAX_INTERNED_BYTES: usize = 200;

static INTERNED: UnderGil<RefCell<FxHashMap<&'static [u8], u32>>> =
    UnderGil::new(RefCell::new(FxHashMap::with_hasher(FxBuildHasher)));

/// A name that borrows nothing.
pub struct Label {
    id: u32,
    text: Cow<'static, [u8]>,
}

impl Label {
    #[inline]
    pub fn new(text: &Bound<'_, PyString>) -> Self {
        let utf8 = text.to_string_lossy();
        let found = INTERNED.get(text.py()).borrow().get_key_value(utf8.as_bytes()).map(pair);
        found.unwrap_or_else(|| Self::first(text.py(), utf8.as_bytes()))
    }

    #[cold]
    fn first(py: Python<'_>, text: &[u8]) -> Self {
        let mut interned = INTERNED.get(py).borrow_mut();
        if interned.len() >= MAX_INTERNED || text.len() > MAX_INTERNED_BYTES {
            return Self { id: 0, text: text.to_vec().into() };
        }
        let Name { id, text } = Name::intern(text.to_vec().leak());
        interned.insert(text, id);
        pair((&text, &id))
    }

    #[inline]
    pub fn name(&self) -> Name<'_> {
        Name { id: self.id, text: &self.text }
    }
}

#[inline]
fn pair((text, id): (&&'static [u8], &u32)) -> Label {
    Label { id: *id, text: Cow::Borrowed(text) }
}

/// Names by the address of their string, which each entry keeps alive. A literal is one object.
static RECENT: UnderGil<[Cell<(usize, Name<'static>)>; 1024]> =
    UnderGil::new([const { Cell::new((0, Name::inline(b""))) }; _]);

/// `None` unless `text` is a plain string that is interned.
#[inline(always)]
pub fn quick(text: &Bound<'_, PyAny>) -> Option<Name<'static>> {
    let (recent, address) = (RECENT.get(text.py()), text.as_ptr().expose_provenance());
    let entry = &recent[(address >> 4 ^ address >> 14) % recent.len()];
    match entry.get() {
        (found, name) if found == address => Some(name),
        _ => remember(text, entry),
    }
}

#[cold]
fn remember(
    text: &Bound<'_, PyAny>,
    entry: &Cell<(usize, Name<'static>)>,
) -> Option<Name<'static>> {
    let Label { id, text: Cow::Borrowed(bytes) } = Label::new(text.cast_exact().ok()?) else {
        return None;
    };
    let name = Name { id, text: bytes };
    let (former, _) = entry.replace((text.clone().into_ptr().expose_provenance(), name));
    // SAFETY: it is null, or the count that an earlier call took. Freeing a string runs no code.
    unsafe { ffi::Py_DecRef(std::ptr::with_exposed_provenance_mut(former)) };
    Some(name)
}
