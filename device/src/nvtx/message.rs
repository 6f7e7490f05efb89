//! The texts and attributes that NVTX calls come with.

use std::borrow::Cow;
use std::ptr;

use kernspan_cuda_sys::nvtx::{self, EventAttributes};
use kernspan_cuda_sys::nvtx_payload;
use kernspan_probe::{Field, Name, NameSite, Value};

use super::payload::Payloads;
use super::strings::{Handle, UNNAMED, narrow, wide};

/// XLA's ranges have up to three.
const MAX_PAIRS: usize = 6;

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
                    let Name { id, text } = (*message.cast::<Handle>()).name();
                    (id, Cow::from(text))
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
        let (mut fields, mut count) = ([(Name::inline(b""), Value::Bool(false)); 3 + MAX_PAIRS], 0);
        for (site, (key, value)) in KEYS.iter().zip(values) {
            if let Some(value) = value {
                fields[count] = (site.fixed(key), value);
                count += 1;
            }
        }
        for (key, value) in xla_pairs(text).take(MAX_PAIRS) {
            fields[count] = (Name::inline(key), Value::Text(value));
            count += 1;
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

/// Those of XLA's `Name:#key=value,key=value#`.
fn xla_pairs(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let list = text.strip_suffix(b"#").and_then(|text| {
        text.windows(2).position(|it| it == b":#").map(|colon| &text[colon + 2..])
    });
    list.into_iter().flat_map(|list| list.split(|byte| *byte == b',')).filter_map(|pair| {
        let equals = pair.iter().position(|byte| *byte == b'=').filter(|at| *at > 0)?;
        Some((&pair[..equals], &pair[equals + 1..]))
    })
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
