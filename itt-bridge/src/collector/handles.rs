//! Domains and string handles.
//!
//! Handles that were made before we attached belong to ittnotify, which never tells us of them. So
//! what we know of a handle is cached in the fields that ITT reserves for the collector, which
//! start as zeros.

use std::ffi::{CStr, c_char, c_void};
use std::num::NonZeroU32;
use std::ptr;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicU64, Ordering};

use kernspan_probe::switch::Switch;
use kernspan_probe::{Loss, Name, TextMap, process, writer};

use super::chain;
use super::registry::Registry;
use super::rules::{OPERATOR_SUFFIX, Role};

/// `__itt_string_handle`, which is also the tail of `__itt_domain`.
#[repr(C)]
pub(super) struct Handle<E> {
    text: AtomicPtr<c_char>,
    wide_text: AtomicPtr<c_void>,
    /// Zero, or [`KNOWN`], a domain's role, and the name's id.
    memo: AtomicU32,
    extra: E,
    next: AtomicPtr<c_void>,
}

/// Its extra field is zero, or the id of its text as an operator's type.
pub(super) type StringHandle = Handle<AtomicU64>;

/// `__itt_domain`. Programs read `enabled` before each call, and may write to it.
#[repr(C)]
pub(super) struct Domain {
    enabled: AtomicI32,
    name: Handle<Switch>,
}

const KNOWN: u32 = 1 << 30;
const ROLE_SHIFT: u32 = 24;
const ID_MASK: u32 = (1 << ROLE_SHIFT) - 1;

static UNNAMED: StringHandle = Handle::new(c"(unnamed)", AtomicU64::new(0));
static TOO_MANY: StringHandle = Handle::new(c"(too many ITT names)", AtomicU64::new(0));
static TOO_MANY_DOMAINS: Domain = Domain::new(c"(too many ITT domains)", true);

/// Handles are indexed by their names' ids, so an id follows from a handle's address. That avoids a
/// cache miss for each operator: a model's weights evict the handle between two uses.
static BY_ID: [StringHandle; 1 << 16] = [StringHandle::BLANK; 1 << 16];

/// The domains that the patterns have disabled.
static DISABLED: Registry<&'static Domain> = Registry::new();

/// Counts a name that found its table full.
pub(super) fn unnamed<T>(instead: T) -> T {
    writer::count_loss(Loss::Unnamed, 1);
    instead
}

impl<E> Handle<E> {
    const fn new(text: &CStr, extra: E) -> Self {
        Self {
            text: AtomicPtr::new(text.as_ptr().cast_mut()),
            wide_text: AtomicPtr::new(ptr::null_mut()),
            memo: AtomicU32::new(0),
            extra,
            next: AtomicPtr::new(ptr::null_mut()),
        }
    }

    pub fn c_text(&self) -> &CStr {
        let text = self.text.load(Ordering::Relaxed);
        // SAFETY: a handle's text is null, or a C string that lives as long as the handle.
        if text.is_null() { c"(unnamed)" } else { unsafe { CStr::from_ptr(text) } }
    }

    pub fn text(&self) -> &[u8] {
        self.c_text().to_bytes()
    }

    #[inline(always)]
    fn memo(&self) -> u32 {
        match self.memo.load(Ordering::Acquire) {
            0 => self.fill_memo(),
            memo => memo,
        }
    }

    #[cold]
    fn fill_memo(&self) -> u32 {
        let text = self.text();
        // Ends are matched by their domain's id, and one domain can have two pointers.
        let memo = KNOWN | (Role::of(text) as u32) << ROLE_SHIFT | Name::shared(text).id;
        self.memo.store(memo, Ordering::Release);
        memo
    }

    #[inline(always)]
    fn as_name(&self) -> Name<'_> {
        match self.memo() & ID_MASK {
            0 => Name::inline(self.text()),
            id => Name { id, text: &[] },
        }
    }
}

impl StringHandle {
    #[expect(clippy::declare_interior_mutable_const, reason = "each use is meant to be a new one")]
    // SAFETY: zero is valid for atomics.
    const BLANK: Self = unsafe { std::mem::zeroed() };

    pub fn create(text: &[u8]) -> &'static Self {
        static HANDLES: TextMap<&StringHandle> = TextMap::new();
        let new = |text: &CStr| {
            // A racing thread's copy of the key is freed, so the handle needs its own.
            let text: &CStr = Box::leak(text.into());
            let id = Name::intern(text.to_bytes()).id;
            let placed = BY_ID.get(id as usize).filter(|_| id != 0);
            let handle = placed.unwrap_or_else(|| Box::leak(Box::new(Self::BLANK)));
            handle.text.store(text.as_ptr().cast_mut(), Ordering::Relaxed);
            handle.memo.store(KNOWN | id, Ordering::Release);
            handle
        };
        HANDLES.get_or_insert(text, new).copied().unwrap_or_else(|| unnamed(&TOO_MANY))
    }

    #[inline(always)]
    pub fn name(handle: Option<&Self>) -> Name<'_> {
        let handle = handle.unwrap_or(&UNNAMED);
        match handle.known_id() {
            Some(id) => Name { id: id.get(), text: &[] },
            None => handle.as_name(),
        }
    }

    /// Its name's id, if its address or its memo tells that.
    #[inline(always)]
    pub fn known_id(&self) -> Option<NonZeroU32> {
        let offset = ptr::from_ref(self).addr().wrapping_sub(BY_ID.as_ptr().addr());
        NonZeroU32::new(match offset < size_of_val(&BY_ID) {
            true => (offset / size_of::<Self>()) as u32,
            false => self.memo.load(Ordering::Acquire) & ID_MASK,
        })
    }

    #[inline(always)]
    pub fn operator_type(handle: Option<&Self>) -> Name<'_> {
        let handle = handle.unwrap_or(&UNNAMED);
        match handle.extra.load(Ordering::Acquire) {
            0 => {
                let text = handle.text();
                let name = Name::shared(text.strip_suffix(OPERATOR_SUFFIX).unwrap_or(text));
                handle.extra.store(name.id.into(), Ordering::Release);
                name
            }
            id => Name { id: id as u32, text: &[] },
        }
    }
}

impl Domain {
    const fn new(name: &CStr, enabled: bool) -> Self {
        Self { enabled: AtomicI32::new(enabled as i32), name: Handle::new(name, Switch::new()) }
    }

    pub fn create(name: &[u8]) -> &'static Self {
        static DOMAINS: TextMap<Domain> = TextMap::new();
        // A collector behind ours may want what we do not.
        let mut is_new = false;
        let domain = DOMAINS.get_or_insert(name, |name| {
            is_new = true;
            Self::new(name, chain::is_active() || Role::of(name.to_bytes()) != Role::Ignored)
        });
        let Some(domain) = domain else { return unnamed(&TOO_MANY_DOMAINS) };
        // Work tells an inference from an empty region, and is needed even where it is not recorded.
        if is_new
            && !matches!(domain.role(), Role::Work | Role::Ignored)
            && !chain::is_active()
            && process::is_recording()
            && !process::control().selects(name)
            && DISABLED.push(domain).is_some()
        {
            domain.enabled.store(0, Ordering::Relaxed);
        }
        domain
    }

    pub fn text(&self) -> &[u8] {
        self.name.text()
    }

    #[inline(always)]
    pub fn name(&self) -> Name<'_> {
        self.name.as_name()
    }

    #[inline(always)]
    pub fn id(&self) -> u32 {
        self.name.memo() & ID_MASK
    }

    #[inline(always)]
    pub fn role(&self) -> Role {
        Role::from_number((self.name.memo() & !KNOWN) >> ROLE_SHIFT)
    }

    /// Its id, if it has been used and no rule is about it.
    #[inline(always)]
    pub fn id_if_plain(&self) -> Option<NonZeroU32> {
        let memo = self.name.memo.load(Ordering::Acquire);
        let is_plain = memo & !ID_MASK == KNOWN | (Role::Plain as u32) << ROLE_SHIFT;
        NonZeroU32::new(memo & ID_MASK).filter(|_| is_plain)
    }

    /// Whether its switch was on when last asked, and nothing has changed since.
    #[inline(always)]
    pub fn is_known_on(&self) -> bool {
        self.name.extra.is_known_on()
    }

    /// Whether what begins in it now is recorded.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        process::is_recording() && (self.is_known_on() || self.ask_switch())
    }

    /// A disabled domain makes no calls, so the others look whether new patterns want it back. None
    /// is disabled once it is in use: its open tasks would lose their ends.
    #[inline(never)]
    fn ask_switch(&self) -> bool {
        static SEEN_PATTERNS: AtomicU64 = AtomicU64::new(0);
        let control = process::control();
        let patterns = control.patterns_version();
        if SEEN_PATTERNS.load(Ordering::Relaxed) != patterns {
            SEEN_PATTERNS.store(patterns, Ordering::Relaxed);
            for domain in DISABLED.iter().filter(|domain| control.selects(domain.text())) {
                domain.enabled.store(1, Ordering::Relaxed);
            }
        }
        self.name.extra.is_on(|| self.text())
    }
}

/// # Safety
///
/// `text` must be null or a C string.
pub(super) unsafe fn c_text<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for it.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// Programs pass a length of 0 or -1 for "up to the NUL".
///
/// # Safety
///
/// `text` must be null, `len` bytes or a C string.
pub(super) unsafe fn counted_text<'a>(text: *const c_char, len: usize) -> Option<&'a [u8]> {
    // One byte over the limit shows where to cut.
    let limit = if len == 0 { usize::MAX } else { len }.min(kernspan_probe::MAX_TEXT + 1);
    // SAFETY: `strnlen` stops at whichever ends first.
    (!text.is_null())
        .then(|| unsafe { std::slice::from_raw_parts(text.cast(), libc::strnlen(text, limit)) })
}

pub(super) unsafe fn domain_create(
    theirs: Option<Option<&'static Domain>>,
    name: *const c_char,
) -> Option<&'static Domain> {
    // SAFETY: ITT takes a C string.
    theirs.unwrap_or_else(|| unsafe { c_text(name) }.map(Domain::create))
}

pub(super) unsafe fn string_handle_create(
    theirs: Option<Option<&'static StringHandle>>,
    text: *const c_char,
) -> Option<&'static StringHandle> {
    // SAFETY: ITT takes a C string.
    theirs.unwrap_or_else(|| unsafe { c_text(text) }.map(StringHandle::create))
}
