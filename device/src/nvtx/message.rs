//! The texts and attributes that NVTX calls come with.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::ptr;

use kernspan_cuda_sys::nvtx::{self, EventAttributes};
use kernspan_cuda_sys::nvtx_payload;
use kernspan_probe::{Field, Loss, MAX_TEXT, Name, NameSite, TextMap, Value, writer};

use super::payload::{Payloads, map_key};

const UNNAMED: &CStr = c"(unnamed)";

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
                BY_ADDRESS
                    .get_or_insert(&map_key(ptr::from_ref(handle).addr() as u64, 0), |_| handle);
            }
            None => writer::count_loss(Loss::Unnamed, 1),
        }
        handle
    }

    pub fn at(address: u64) -> Option<&'static Self> {
        BY_ADDRESS.get(&map_key(address, 0)).copied()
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
    if text.is_null() { UNNAMED } else { unsafe { CStr::from_ptr(text) } }.to_bytes().into()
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

/// The name and the fields of a range or a mark.
pub(super) struct Message<'a> {
    id: u32,
    text: Cow<'a, [u8]>,
    payload: Option<Value<'static>>,
    category: u32,
    payloads: Payloads<'a>,
}

impl<'a> Message<'a> {
    pub fn plain(text: Cow<'a, [u8]>) -> Self {
        Self { id: 0, text, payload: None, category: 0, payloads: Payloads::NONE }
    }

    pub fn from_payloads(payloads: Payloads<'a>) -> Self {
        Self { payloads, ..Self::plain(UNNAMED.to_bytes().into()) }
    }

    /// # Safety
    ///
    /// `attributes` must be null or as NVTX defines them, with any handle in them from [`Handle::of`].
    pub unsafe fn from_attributes(attributes: *const EventAttributes) -> Self {
        // SAFETY: every version starts with its size, and the rest is read only if it is there.
        let attributes = unsafe {
            let is_whole = !attributes.is_null()
                && usize::from((*attributes).size) >= size_of::<EventAttributes>();
            if is_whole { *attributes } else { EventAttributes::default() }
        };
        let EventAttributes { category, payload: bits, message, .. } = attributes;
        // SAFETY: the type says what the message points at.
        let (id, text) = unsafe {
            match (attributes.message_type, message.is_null()) {
                (nvtx::MESSAGE_TYPE_REGISTERED, false) => {
                    let handle: &'static Handle = &*message.cast();
                    (handle.id, Cow::from(&*handle.text))
                }
                (nvtx::MESSAGE_TYPE_UNICODE, _) => (0, wide(message.cast())),
                (nvtx::MESSAGE_TYPE_ASCII, _) => (0, narrow(message.cast())),
                _ => (0, UNNAMED.to_bytes().into()),
            }
        };
        let payload = match attributes.payload_type {
            nvtx::PAYLOAD_TYPE_UNSIGNED_INT64 => Some(Value::Uint(bits)),
            nvtx::PAYLOAD_TYPE_INT64 => Some(Value::Int(bits as i64)),
            nvtx::PAYLOAD_TYPE_DOUBLE => Some(Value::Float(f64::from_bits(bits))),
            nvtx::PAYLOAD_TYPE_UNSIGNED_INT32 => Some(Value::Int((bits as u32).into())),
            nvtx::PAYLOAD_TYPE_INT32 => Some(Value::Int((bits as i32).into())),
            nvtx::PAYLOAD_TYPE_FLOAT => Some(Value::Float(f32::from_bits(bits as u32).into())),
            _ => None,
        };
        let count = match attributes.payload_type {
            nvtx_payload::TYPE_EXT => attributes.reserved0.try_into().unwrap_or(0),
            _ => 0,
        };
        // SAFETY: with that type, the payload is the address of so many.
        let payloads = unsafe { Payloads::new(ptr::with_exposed_provenance(bits as usize), count) };
        Self { id, text, payload, category, payloads }
    }

    pub fn with_parts<R>(
        &self,
        domain_key: u64,
        take: impl FnOnce(Name<'_>, &[Field<'_>]) -> R,
    ) -> R {
        static KEYS: [NameSite; 3] = [const { NameSite::new() }; 3];
        let (text, detail) =
            if self.id == 0 { split_detail(&self.text) } else { (&*self.text, None) };
        let category = (self.category != 0).then_some(Value::Int(self.category.into()));
        let values = [
            ("nvtx.payload", self.payload),
            ("nvtx.category", category),
            ("nvtx.detail", detail.map(Value::Text)),
        ];
        let (mut fields, mut count) = ([(Name::inline(b""), Value::Bool(false)); 3], 0);
        for (site, (key, value)) in KEYS.iter().zip(values) {
            if let Some(value) = value {
                fields[count] = (site.fixed(key), value);
                count += 1;
            }
        }
        let (name, fields) = (Name { id: self.id, text }, &fields[..count]);
        if self.payloads.is_empty() {
            return take(name, fields);
        }
        let takes_message = text == UNNAMED.to_bytes();
        self.payloads.with_fields(domain_key, fields, takes_message, |message, fields| {
            take(message.map_or(name, Name::inline), fields)
        })
    }
}

/// PyTorch numbers each range in its text, which would give every span a name of its own.
fn split_detail(text: &[u8]) -> (&[u8], Option<&[u8]>) {
    let starts_detail = |rest: &[u8]| {
        [", seq = ", ", op_id = ", ", sizes = "]
            .iter()
            .any(|start| rest.starts_with(start.as_bytes()))
    };
    match (0..text.len()).find(|index| text[*index] == b',' && starts_detail(&text[*index..])) {
        Some(comma) => (&text[..comma], Some(&text[comma + 2..])),
        None => (text, None),
    }
}
