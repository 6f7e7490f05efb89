//! Counters. ITT leaves their values to the collector, so they are kept here, and each change is a
//! sample.

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

use kernspan_probe::switch::Switch;
use kernspan_probe::{TextMap, Value, number_key, process, writer};

use super::handles::{Domain, StringHandle, c_text};
use super::metadata::{U64, number};
use super::registry::ByHandle;
use super::spans::{unless_ignored, unmatched};

/// A pointer to a counter, which may be another collector's.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub(super) struct Handle(usize);

/// `__itt_counter_info`, with its pointers as numbers.
#[repr(C)]
struct Info {
    name: usize,
    wide_name: usize,
    domain: usize,
    wide_domain: usize,
    kind: u32,
    reserved: [usize; 4],
}

#[repr(C)]
struct Counter {
    info: Info,
    names: [&'static StringHandle; 2],
    switch: Switch,
    /// The bits of a `u64`, an `i64` or an `f64`, whichever holds its kind.
    value: AtomicU64,
}

static BY_HANDLE: ByHandle<Counter> = ByHandle::new();

impl Counter {
    fn of(domain: &[u8], name: &[u8], kind: u32) -> Option<&'static Self> {
        static COUNTERS: TextMap<Counter> = TextMap::new();
        let names = [domain, name].map(StringHandle::create);
        let [domain, name] = names.map(|name| name.c_text().as_ptr().expose_provenance());
        let kind = if kind == 0 { U64 } else { kind };
        let key = number_key([domain as u64, name as u64, kind.into()]);
        COUNTERS
            .get_or_insert(&key, |_| Self {
                info: Info { name, wide_name: 0, domain, wide_domain: 0, kind, reserved: [0; 4] },
                names,
                switch: Switch::new(),
                value: AtomicU64::new(0),
            })
            .or_else(|| super::handles::unnamed(None))
    }

    fn with_bits(&self, bits: u64) -> Option<Value<'static>> {
        // SAFETY: eight bytes hold a number of any kind.
        Some(match unsafe { number(self.info.kind, (&raw const bits).cast(), 0) }? {
            Value::Uint(_) => Value::Uint(bits),
            Value::Float(_) => Value::Float(f64::from_bits(bits)),
            _ => Value::Int(bits as i64),
        })
    }

    fn record(&self, bits: u64) {
        let [domain, name] = self.names.map(|name| StringHandle::name(Some(name)));
        let is_on = process::is_recording() && self.switch.is_on(|| self.names[0].text());
        match self.with_bits(bits) {
            Some(value) if is_on => writer::sample(domain, name, value),
            Some(_) => {}
            None => unmatched(),
        }
    }

    /// Unsigned counters stop at zero.
    fn add(&self, delta: i128) {
        let changed = |bits| match self.with_bits(bits) {
            Some(Value::Float(number)) => (number + delta as f64).to_bits(),
            Some(Value::Uint(number)) => {
                (i128::from(number) + delta).clamp(0, u64::MAX.into()) as u64
            }
            _ => bits.wrapping_add(delta as u64),
        };
        let update = self
            .value
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |bits| Some(changed(bits)));
        self.record(changed(update.unwrap_or_default()));
    }
}

impl Handle {
    fn new(theirs: Option<Self>, domain: &[u8], name: Option<&[u8]>, kind: u32) -> Self {
        let counter = name.and_then(|name| Counter::of(domain, name, kind));
        let ours = counter.map_or(0, |counter| std::ptr::from_ref(counter).expose_provenance());
        let handle = theirs.unwrap_or(Self(ours));
        counter.inspect(|counter| BY_HANDLE.set(handle.0, counter));
        handle
    }

    fn counter(self) -> Option<&'static Counter> {
        // SAFETY: a handle that we have not seen is ittnotify's own, from before we attached, and
        // has its layout. Its texts are null or C strings.
        let adopt = || unsafe {
            let info = std::ptr::with_exposed_provenance::<Info>(self.0).as_ref()?;
            let [domain, name] = [info.domain, info.name]
                .map(|text| c_text(std::ptr::with_exposed_provenance(text)));
            Self::new(Some(self), domain.unwrap_or_default(), name, info.kind);
            BY_HANDLE.get(self.0)
        };
        let counter = (self.0 != 0).then(|| BY_HANDLE.get(self.0).or_else(adopt)).flatten();
        if counter.is_none() {
            unmatched();
        }
        counter
    }
}

pub(super) unsafe fn counter_create_typed(
    theirs: Option<Handle>,
    name: *const c_char,
    domain: *const c_char,
    kind: u32,
) -> Handle {
    // SAFETY: ITT takes C strings.
    unsafe { Handle::new(theirs, c_text(domain).unwrap_or_default(), c_text(name), kind) }
}

pub(super) unsafe fn counter_create(
    theirs: Option<Handle>,
    name: *const c_char,
    domain: *const c_char,
) -> Handle {
    // SAFETY: the arguments mean the same there.
    unsafe { counter_create_typed(theirs, name, domain, U64) }
}

pub(super) unsafe fn counter_create_v3(
    theirs: Option<Handle>,
    domain: Option<&Domain>,
    name: *const c_char,
    kind: u32,
) -> Handle {
    // SAFETY: ITT takes a C string.
    Handle::new(theirs, domain.map_or(b"", Domain::text), unsafe { c_text(name) }, kind)
}

pub(super) unsafe fn counter_set_value(handle: Handle, value: *const c_void) {
    let Some(counter) = handle.counter() else { return };
    // SAFETY: ITT takes one number of the counter's kind.
    let bits = match unsafe { number(counter.info.kind, value, 0) } {
        Some(Value::Uint(number)) => number,
        Some(Value::Int(number)) => number as u64,
        Some(Value::Float(number)) => number.to_bits(),
        _ => return unmatched(),
    };
    counter.value.store(bits, Ordering::Relaxed);
    counter.record(bits);
}

pub(super) fn add(handle: Handle, delta: i128) {
    handle.counter().inspect(|counter| counter.add(delta));
}

pub(super) fn add_by_name(domain: Option<&Domain>, name: Option<&StringHandle>, delta: i128) {
    let Some(domain) = unless_ignored(domain) else { return };
    match name.and_then(|name| Counter::of(domain.text(), name.text(), U64)) {
        Some(counter) => counter.add(delta),
        None => unmatched(),
    }
}
