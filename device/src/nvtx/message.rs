//! The texts and attributes that NVTX calls come with.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

use kernspan_cuda_sys::nvtx::{self, EventAttributes};
use kernspan_probe::{Field, Loss, MAX_TEXT, Name, NameSite, TextMap, Value, writer};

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
        if handle.is_none() {
            writer::count_loss(Loss::Unnamed, 1);
        }
        handle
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
    if text.is_null() { c"(unnamed)" } else { unsafe { CStr::from_ptr(text) } }.to_bytes().into()
}

/// # Safety
///
/// `text` must be null or a wide string, which on Linux is UTF-32.
pub(super) unsafe fn wide<'a>(text: *const u32) -> Cow<'a, [u8]> {
    if text.is_null() {
        return b"(unnamed)".into();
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
}

impl<'a> Message<'a> {
    pub fn plain(text: Cow<'a, [u8]>) -> Self {
        Self { id: 0, text, payload: None, category: 0 }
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
                _ => (0, narrow(std::ptr::null())),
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
        Self { id, text, payload, category }
    }

    pub fn with_parts<R>(&self, take: impl FnOnce(Name<'_>, &[Field<'_>]) -> R) -> R {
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
        take(Name { id: self.id, text }, &fields[..count])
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
