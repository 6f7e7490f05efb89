//! Domains and string handles.
//!
//! Those made before we attach are ittnotify's own and never announced. So each keeps what we know
//! of it in the field that ITT reserves for the collector, which is zero in a new one.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, Ordering};

use kernspan_probe::{Name, TextMap};

use super::rules::Rule;

/// `__itt_string_handle`, which is also the tail of `__itt_domain`.
#[repr(C)]
pub(super) struct StringHandle {
    text: AtomicPtr<c_char>,
    wide_text: AtomicPtr<c_void>,
    /// Zero, or [`KNOWN`], a domain's rule, and the name's id.
    memo: AtomicU32,
    reserved: AtomicPtr<c_void>,
    next: AtomicPtr<c_void>,
}

/// `__itt_domain`. Programs write to `enabled`.
#[repr(C)]
pub(super) struct Domain {
    enabled: AtomicI32,
    name: StringHandle,
}

const KNOWN: u32 = 1 << 30;
const RULE_SHIFT: u32 = 24;
const ID_MASK: u32 = (1 << RULE_SHIFT) - 1;

static UNNAMED: StringHandle = StringHandle::new(c"(unnamed)");
static TOO_MANY: StringHandle = StringHandle::new(c"(too many ITT names)");
static TOO_MANY_DOMAINS: Domain = Domain::new(c"(too many ITT domains)", true);

impl StringHandle {
    const fn new(text: &CStr) -> Self {
        Self {
            text: AtomicPtr::new(text.as_ptr().cast_mut()),
            wide_text: AtomicPtr::new(ptr::null_mut()),
            memo: AtomicU32::new(0),
            reserved: AtomicPtr::new(ptr::null_mut()),
            next: AtomicPtr::new(ptr::null_mut()),
        }
    }

    pub fn create(text: &CStr) -> &'static Self {
        static HANDLES: TextMap<StringHandle> = TextMap::new();
        HANDLES.get_or_insert(text.to_bytes(), Self::new).unwrap_or(&TOO_MANY)
    }

    fn text(&self) -> &[u8] {
        let text = self.text.load(Ordering::Relaxed);
        // SAFETY: a handle's text is null, or a C string that lives as long as the handle.
        if text.is_null() { b"(unnamed)" } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
    }

    #[inline(always)]
    fn memo(&self) -> u32 {
        match self.memo.load(Ordering::Acquire) {
            0 => self.learn(),
            memo => memo,
        }
    }

    #[cold]
    fn learn(&self) -> u32 {
        let text = self.text();
        let memo = KNOWN | (Rule::of(text) as u32) << RULE_SHIFT | Name::intern(text).id;
        self.memo.store(memo, Ordering::Release);
        memo
    }

    #[inline(always)]
    pub fn name(handle: Option<&Self>) -> Name<'_> {
        let handle = handle.unwrap_or(&UNNAMED);
        match handle.memo() & ID_MASK {
            0 => Name::inline(handle.text()),
            id => Name { id, text: &[] },
        }
    }
}

impl Domain {
    const fn new(name: &CStr, enabled: bool) -> Self {
        Self { enabled: AtomicI32::new(enabled as i32), name: StringHandle::new(name) }
    }

    pub fn create(name: &CStr) -> &'static Self {
        static DOMAINS: TextMap<Domain> = TextMap::new();
        let new = |name: &CStr| Self::new(name, Rule::of(name.to_bytes()) != Rule::Ignore);
        DOMAINS.get_or_insert(name.to_bytes(), new).unwrap_or(&TOO_MANY_DOMAINS)
    }

    #[inline(always)]
    pub fn name(&self) -> Name<'_> {
        StringHandle::name(Some(&self.name))
    }

    #[inline(always)]
    pub fn rule(&self) -> Rule {
        let index = (self.name.memo() & !KNOWN) >> RULE_SHIFT;
        Rule::ALL.get(index as usize).copied().unwrap_or(Rule::Record)
    }
}
