//! The ITT functions that we implement. Each may be given null for any pointer.

use std::ffi::{CStr, c_char, c_void};
use std::num::NonZeroU32;
use std::slice;

use kernspan_probe::writer::{self, Annotation, Kind, Marker, Nested, Pick};
use kernspan_probe::{Loss, MAX_TEXT, Value, contain_panic, process};

use super::handles::{Domain, StringHandle};
use super::rules::Rule;

pub(super) fn by_name(name: &[u8]) -> Option<*const c_void> {
    Some(match name.strip_prefix(b"__itt_")? {
        b"domain_create" => domain_create as _,
        b"string_handle_create" => string_handle_create as _,
        b"task_begin" => task_begin as _,
        b"task_end" => task_end as _,
        b"region_begin" => region_begin as _,
        b"region_end" => region_end as _,
        b"metadata_add" => metadata_add as _,
        b"metadata_str_add" => metadata_str_add as _,
        b"metadata_add_with_scope" => metadata_add_with_scope as _,
        b"metadata_str_add_with_scope" => metadata_str_add_with_scope as _,
        _ => return None,
    })
}

/// `__itt_id`
#[repr(C)]
#[derive(Clone, Copy)]
struct Id([u64; 3]);

impl Id {
    const NULL: Self = Self([0; 3]);

    /// Zero for the null id.
    #[inline(always)]
    fn key(self) -> u64 {
        let mix =
            |key: u64, part: u64| (key ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
        self.0.into_iter().fold(0, mix)
    }
}

/// `__itt_scope_task`. The wider scopes describe no span.
const SCOPE_TASK: u32 = 4;

/// Runs `call`, which gives false if it found no task, unless the domain's rule leaves it out.
#[inline(always)]
fn by_rule(domain: Option<&Domain>, call: impl FnOnce(&Domain) -> bool) {
    contain_panic(|| {
        let Some(domain) = domain else { return };
        let wanted = match domain.rule() {
            Rule::Record => true,
            Rule::Ignore => false,
            Rule::NestedOnly => writer::is_inside_span() || process::ambient().is_some(),
        };
        if wanted && !call(domain) {
            writer::count_loss(Loss::Unmatched, 1);
        }
    });
}

/// Ends do not go through this: a task that outlasts a session must still leave the stack.
#[inline(always)]
fn when_recorded(domain: Option<&Domain>, call: impl FnOnce(&Domain) -> bool) {
    by_rule(domain, |domain| !process::is_recording() || call(domain));
}

#[inline(always)]
fn begin(domain: Option<&Domain>, id: Id, name: Option<&StringHandle>, kind: Kind) {
    when_recorded(domain, |domain| {
        let (domain, name, key) = (domain.name(), StringHandle::name(name), id.key());
        let ambient = process::ambient();
        let ambient_id = ambient.map_or(0, |ambient| ambient.span);
        let nested = |(domain, name)| Nested { domain, name, fields: &[], ambient: ambient_id };
        let nested = NonZeroU32::new(domain.id).zip(NonZeroU32::new(name.id)).map(nested);
        if nested.and_then(|nested| writer::try_begin(&nested, kind, key)).is_none() {
            writer::begin(
                &Marker { ambient: ambient.as_ref(), ..Marker::new(domain, name) },
                kind,
                key,
            );
        }
        true
    });
}

fn add(domain: Option<&Domain>, id: Id, key: Option<&StringHandle>, value: Value<'_>) {
    when_recorded(domain, |_| {
        writer::annotate(
            Pick::Itt(id.key()),
            Annotation::Fields(&[(StringHandle::name(key), value)]),
        )
    });
}

unsafe extern "C" fn domain_create(name: *const c_char) -> Option<&'static Domain> {
    // SAFETY: ITT takes a C string.
    contain_panic(|| (!name.is_null()).then(|| Domain::create(unsafe { CStr::from_ptr(name) })))
}

unsafe extern "C" fn string_handle_create(text: *const c_char) -> Option<&'static StringHandle> {
    contain_panic(|| {
        // SAFETY: ITT takes a C string.
        (!text.is_null()).then(|| StringHandle::create(unsafe { CStr::from_ptr(text) }))
    })
}

extern "C" fn task_begin(
    domain: Option<&Domain>,
    id: Id,
    _parent: Id,
    name: Option<&StringHandle>,
) {
    begin(domain, id, name, Kind::IttTask);
}

extern "C" fn task_end(domain: Option<&Domain>) {
    by_rule(domain, |_| writer::end(Pick::Innermost(Kind::IttTask)));
}

extern "C" fn region_begin(
    domain: Option<&Domain>,
    id: Id,
    _parent: Id,
    name: Option<&StringHandle>,
) {
    begin(domain, id, name, Kind::IttRegion);
}

extern "C" fn region_end(domain: Option<&Domain>, id: Id) {
    by_rule(domain, |_| writer::end(Pick::Keyed(Kind::IttRegion, id.key())));
}

unsafe extern "C" fn metadata_add(
    domain: Option<&Domain>,
    id: Id,
    key: Option<&StringHandle>,
    kind: u32,
    count: usize,
    data: *const c_void,
) {
    const MAX_ITEMS: usize = 64;
    if data.is_null() || count == 0 {
        return;
    }
    // SAFETY: ITT takes `count` numbers of the type that `kind` names.
    let item = |index| unsafe { number(kind, data, index) };
    let Some(first) = item(0) else { return };
    if count == 1 {
        return add(domain, id, key, first);
    }
    let mut items = [[0; 8]; MAX_ITEMS];
    let items = &mut items[..count.min(MAX_ITEMS)];
    for (index, bytes) in items.iter_mut().enumerate() {
        *bytes = match item(index) {
            Some(Value::Int(number)) => number.to_ne_bytes(),
            Some(Value::Uint(number)) => number.to_ne_bytes(),
            Some(Value::Float(number)) => number.to_ne_bytes(),
            _ => return,
        };
    }
    let list = match first {
        Value::Float(_) => Value::Floats,
        Value::Uint(_) => Value::Uints,
        _ => Value::Ints,
    };
    add(domain, id, key, list(items.as_flattened()));
}

/// # Safety
///
/// `data` must hold more than `index` numbers of the `__itt_metadata_type` `kind`.
unsafe fn number(kind: u32, data: *const c_void, index: usize) -> Option<Value<'static>> {
    macro_rules! read {
        ($type:ty) => {
            // SAFETY: the caller vouches for the type and the length.
            unsafe { data.cast::<$type>().add(index).read_unaligned() }
        };
    }
    Some(match kind {
        1 => Value::Uint(read!(u64)),
        2 => Value::Int(read!(i64)),
        3 => Value::Int(read!(u32).into()),
        4 => Value::Int(read!(i32).into()),
        5 => Value::Int(read!(u16).into()),
        6 => Value::Int(read!(i16).into()),
        7 => Value::Float(read!(f32).into()),
        8 => Value::Float(read!(f64)),
        _ => return None,
    })
}

unsafe extern "C" fn metadata_str_add(
    domain: Option<&Domain>,
    id: Id,
    key: Option<&StringHandle>,
    text: *const c_char,
    len: usize,
) {
    if text.is_null() {
        return;
    }
    // Programs pass 0 or -1 for "up to the NUL". One byte over the limit shows where to cut.
    let limit = if len == 0 { usize::MAX } else { len }.min(MAX_TEXT + 1);
    // SAFETY: ITT takes `len` bytes or a C string, and `strnlen` stops at whichever ends first.
    let text = unsafe { slice::from_raw_parts(text.cast(), libc::strnlen(text, limit)) };
    add(domain, id, key, Value::Text(text));
}

unsafe extern "C" fn metadata_add_with_scope(
    domain: Option<&Domain>,
    scope: u32,
    key: Option<&StringHandle>,
    kind: u32,
    count: usize,
    data: *const c_void,
) {
    if scope == SCOPE_TASK {
        // SAFETY: the arguments mean the same there.
        unsafe { metadata_add(domain, Id::NULL, key, kind, count, data) };
    }
}

unsafe extern "C" fn metadata_str_add_with_scope(
    domain: Option<&Domain>,
    scope: u32,
    key: Option<&StringHandle>,
    text: *const c_char,
    len: usize,
) {
    if scope == SCOPE_TASK {
        // SAFETY: the arguments mean the same there.
        unsafe { metadata_str_add(domain, Id::NULL, key, text, len) };
    }
}
