//! The way from C into the SDK, and the header's types on it.
//!
//! Each of these types is valid only if its pointers are as the header says. That is the promise of
//! the C caller, who alone can make them.

use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{ptr, slice};

use kernspan::__private as sdk;
use kernspan_probe::{self as probe, MAX_TEXT, Name, NameSite, TextMap, Value, contain_panic};

/// Markers end on error paths, before the caller has read `errno`, and a first one makes system calls.
#[inline(always)]
pub(crate) fn entry<R: Default>(body: impl FnOnce() -> R) -> R {
    // SAFETY: the C library returns the address of this thread's `errno`.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let result = contain_panic(body);
        *errno = saved;
        result
    }
}

/// Null, or text that lasts for the call.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    /// Up to its NUL, or just past what a record takes.
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: it ends in a NUL.
        unsafe { self.with_length(usize::MAX) }
    }

    /// # Safety
    ///
    /// The text must have `length` bytes, or for `usize::MAX` end in a NUL.
    pub(crate) unsafe fn with_length(&self, length: usize) -> &[u8] {
        // SAFETY: the caller's promise.
        unsafe { self.up_to(length, MAX_TEXT + 1) }
    }

    /// # Safety
    ///
    /// As for [`with_length`](Self::with_length).
    pub(crate) unsafe fn up_to(&self, length: usize, limit: usize) -> &[u8] {
        if self.0.is_null() {
            return b"";
        }
        // SAFETY: the caller's promise.
        unsafe {
            let length = if length == usize::MAX { libc::strnlen(self.0, limit) } else { length };
            slice::from_raw_parts(self.0.cast(), length.min(limit))
        }
    }

    /// C has no call sites, so the text's address picks one. As in Rust, a site interns the first
    /// name that it sees, and no number of names can fill the table.
    #[inline(always)]
    fn sites(&self) -> &'static [NameSite; 2] {
        const SITE_BITS: u32 = 12;
        static SITES: [[NameSite; 2]; 1 << SITE_BITS] =
            [const { [NameSite::new(), NameSite::new()] }; 1 << SITE_BITS];
        let hash = (self.0.addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &SITES[(hash >> (64 - SITE_BITS)) as usize]
    }

    /// The id that [`name`](Self::name) has given this text, found in one pass over it.
    #[inline(always)]
    pub(crate) fn known_id(&self) -> Option<u32> {
        let is_it = |Name { text, .. }: &Name<'_>| {
            // SAFETY: `strncmp` stops at our NUL. An interned text has none, so if it matches, ours is
            // at least as long.
            unsafe {
                libc::strncmp(self.0, text.as_ptr().cast(), text.len()) == 0
                    && *self.0.add(text.len()) == 0
            }
        };
        if self.0.is_null() {
            return None;
        }
        self.sites().iter().find_map(|site| Some(site.first().filter(is_it)?.id))
    }

    pub(crate) fn name(&self) -> Name<'_> {
        const MAX_INTERNED: usize = 256;
        let text = self.bytes();
        if text.len() > MAX_INTERNED {
            return Name::inline(text);
        }
        let [first, second] = self.sites();
        Some(first.varying_bytes(text))
            .filter(|name| name.id != 0)
            .unwrap_or_else(|| second.varying_bytes(text))
    }
}

/// `kernspan_domain`.
#[repr(C)]
pub struct Domain {
    name: Text,
    resolved: AtomicPtr<kernspan::Domain>,
}

impl Domain {
    #[inline]
    pub(crate) fn resolve(domain: Option<&Self>) -> &'static kernspan::Domain {
        static UNNAMED: kernspan::Domain = sdk::new_domain("(no domain)");
        let Some(domain) = domain else { return &UNNAMED };
        domain.known().or_else(|| domain.look_up()).unwrap_or(&UNNAMED)
    }

    #[inline(always)]
    pub(crate) fn known(&self) -> Option<&'static kernspan::Domain> {
        // SAFETY: it is null, or what `look_up` took from a map that frees nothing.
        unsafe { self.resolved.load(Ordering::Acquire).as_ref() }
    }

    /// A header may give each source file its own copy of a domain.
    #[cold]
    fn look_up(&self) -> Option<&'static kernspan::Domain> {
        static DOMAINS: TextMap<kernspan::Domain> = TextMap::new();
        let name = Some(self.name.bytes()).filter(|name| !name.is_empty())?;
        let domain = DOMAINS.get_or_insert(name, |name| {
            sdk::new_domain(name.to_string_lossy().into_owned().leak())
        })?;
        self.resolved.store(ptr::from_ref(domain).cast_mut(), Ordering::Release);
        Some(domain)
    }
}

/// `kernspan_field`.
#[repr(C)]
pub struct Field {
    pub(crate) key: Text,
    kind: c_int,
    value: Payload,
    length: usize,
}

#[repr(C)]
union Payload {
    bits: u64,
    text: Text,
}

impl Field {
    /// `None` for a type that a later header has added.
    pub(crate) fn value(&self) -> Option<Value<'_>> {
        // SAFETY: the header's functions set the member and the length that go with the type.
        unsafe {
            Some(match self.kind {
                0 => Value::Bool(self.value.bits != 0),
                1 => Value::Int(self.value.bits as i64),
                2 => Value::Uint(self.value.bits),
                3 => Value::Float(f64::from_bits(self.value.bits)),
                4 => Value::Text(self.value.text.with_length(self.length)),
                _ => return None,
            })
        }
    }
}

/// # Safety
///
/// `items` must be null, or have `count` items that last for `'a`.
pub(crate) unsafe fn list<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if items.is_null() { &[] } else { unsafe { slice::from_raw_parts(items, count) } }
}

/// Lends fields as the probe takes them. Only a long list is allocated.
pub(crate) fn with_fields(fields: &[Field], borrow: impl FnOnce(&[probe::Field<'_>])) {
    const ON_STACK: usize = 8;
    let converted = fields.iter().filter_map(|field| Some((field.key.name(), field.value()?)));
    if fields.len() > ON_STACK {
        return borrow(&converted.collect::<Vec<_>>());
    }
    let mut room = [(Name::inline(b""), Value::Bool(false)); ON_STACK];
    let len = converted.zip(&mut room).map(|(field, place)| *place = field).count();
    borrow(&room[..len]);
}
