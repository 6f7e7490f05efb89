//! Names in records. A name that repeats is interned, and written as an id; any other is written
//! out in full.

use std::num::NonZeroU32;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use crate::{TextMap, process};

/// A name as records take it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Name<'a> {
    /// Its place in the name table, or zero if the text travels with the record.
    pub id: u32,
    /// The text. The reader leaves it empty when there is an id.
    pub text: &'a [u8],
}

impl<'a> Name<'a> {
    /// A name that travels with each record, for texts that may never repeat.
    #[inline]
    pub const fn inline(text: &'a [u8]) -> Self {
        Self { id: 0, text }
    }

    /// Adds `text` to the name table. It stays inline if the table is full.
    pub fn intern(text: &'a [u8]) -> Self {
        Self { id: process::intern(text), text }
    }

    /// Like [`intern`](Self::intern), for callers with nowhere to keep the id.
    pub fn shared(text: &'a [u8]) -> Self {
        static IDS: TextMap<u32> = TextMap::new();
        let id = IDS.get_or_insert(text, |_| process::intern(text));
        Self { id: id.copied().unwrap_or(0), text }
    }
}

/// A call site's cache of its name's id.
#[derive(Default)]
pub struct NameSite {
    id: AtomicU32,
    first: AtomicPtr<(u32, Box<[u8]>)>,
}

/// Stored for a name that the table refused, so that it is not tried again.
const INLINE: u32 = 1 << 31;

impl NameSite {
    /// A site that has seen no name.
    pub const fn new() -> Self {
        Self { id: AtomicU32::new(0), first: AtomicPtr::new(ptr::null_mut()) }
    }

    /// For a site that is always given the same `text`.
    #[inline(always)]
    pub fn fixed<'a>(&self, text: &'a str) -> Name<'a> {
        let text = text.as_bytes();
        let mut id = self.id.load(Ordering::Acquire);
        if id == 0 {
            id = self.register_fixed(text);
        }
        Name { id: id & !INLINE, text }
    }

    /// The id that [`fixed`](Self::fixed) has found, if any.
    #[inline(always)]
    pub fn fixed_id(&self) -> Option<NonZeroU32> {
        let id = self.id.load(Ordering::Acquire);
        // As a signed number, `INLINE` is negative.
        if id.cast_signed() <= 0 {
            return None;
        }
        NonZeroU32::new(id)
    }

    #[cold]
    fn register_fixed(&self, text: &[u8]) -> u32 {
        let id = match process::intern(text) {
            0 => INLINE,
            id => id,
        };
        self.id.store(id, Ordering::Release);
        id
    }

    /// For a site whose `text` may change. The first is interned, which makes constants cheap; any
    /// other travels inline, so that no number of names can fill the table.
    #[inline]
    pub fn varying<'a>(&self, text: &'a str) -> Name<'a> {
        self.varying_bytes(text.as_bytes())
    }

    /// [`varying`](Self::varying) for C, whose text need not be UTF-8.
    #[inline]
    pub fn varying_bytes<'a>(&self, text: &'a [u8]) -> Name<'a> {
        match self.first() {
            Some(first) if first.text == text => first,
            Some(_) => Name::inline(text),
            None => self.register_first(text),
        }
    }

    /// The name that [`varying`](Self::varying) has interned, if any.
    #[inline(always)]
    pub fn first(&self) -> Option<Name<'static>> {
        // SAFETY: the pointer is null, or a box that `register_first` leaked and nobody changes.
        let (id, text) = unsafe { self.first.load(Ordering::Acquire).as_ref() }?;
        Some(Name { id: *id, text })
    }

    #[cold]
    fn register_first<'a>(&self, text: &'a [u8]) -> Name<'a> {
        let name = Name::intern(text);
        let first = Box::new((name.id, crate::text::clip(text).into()));
        // Threads that race here each leak one entry, and any of them is right.
        self.first.store(Box::into_raw(first), Ordering::Release);
        name
    }
}
