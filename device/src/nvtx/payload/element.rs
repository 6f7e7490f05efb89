//! The types that a payload's entries, and the elements of its arrays, can have.

use kernspan_cuda_sys::nvtx_payload as ext;
use kernspan_probe::Value;

use super::scratch::Scratch;
use crate::nvtx::strings::Handle;

/// A named value of an enumeration.
#[derive(PartialEq)]
pub(super) struct Variant {
    pub name: Box<[u8]>,
    pub value: u64,
    pub is_flag: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Signed,
    Unsigned,
    Float,
    /// The upper half of an `f32`.
    BrainFloat,
    /// A code unit of UTF-8, UTF-16 or UTF-32.
    Text,
    RegisteredString,
    Enum(&'static [Variant]),
    /// Only its size is known, which is enough to find what follows it.
    Opaque,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Element {
    pub class: Class,
    /// Never zero, and at most 8 unless it is opaque.
    pub size: usize,
}

pub(super) fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}

impl Element {
    /// With the sizes of 64-bit Linux.
    pub fn predefined(id: u64) -> Option<Self> {
        use Class::*;
        use ext::*;
        let (class, size) = match id {
            ENTRY_TYPE_CHAR | ENTRY_TYPE_INT8 => (Signed, 1),
            ENTRY_TYPE_SHORT | ENTRY_TYPE_INT16 => (Signed, 2),
            ENTRY_TYPE_INT | ENTRY_TYPE_INT32 | ENTRY_TYPE_WCHAR => (Signed, 4),
            ENTRY_TYPE_LONG | ENTRY_TYPE_LONGLONG | ENTRY_TYPE_INT64 => (Signed, 8),
            ENTRY_TYPE_UCHAR | ENTRY_TYPE_UINT8 | ENTRY_TYPE_CHAR8 | ENTRY_TYPE_BYTE => {
                (Unsigned, 1)
            }
            ENTRY_TYPE_USHORT | ENTRY_TYPE_UINT16 | ENTRY_TYPE_CHAR16 => (Unsigned, 2),
            ENTRY_TYPE_UINT | ENTRY_TYPE_UINT32 | ENTRY_TYPE_CHAR32 => (Unsigned, 4),
            ENTRY_TYPE_CATEGORY | ENTRY_TYPE_COLOR_ARGB => (Unsigned, 4),
            ENTRY_TYPE_PID_UINT32 | ENTRY_TYPE_TID_UINT32 => (Unsigned, 4),
            ENTRY_TYPE_ULONG | ENTRY_TYPE_ULONGLONG | ENTRY_TYPE_UINT64 => (Unsigned, 8),
            ENTRY_TYPE_SIZE | ENTRY_TYPE_ADDRESS | ENTRY_TYPE_SCOPE_ID => (Unsigned, 8),
            ENTRY_TYPE_PID_UINT64 | ENTRY_TYPE_TID_UINT64 => (Unsigned, 8),
            ENTRY_TYPE_FLOAT16 => (Float, 2),
            ENTRY_TYPE_FLOAT | ENTRY_TYPE_FLOAT32 | ENTRY_TYPE_TF32 => (Float, 4),
            ENTRY_TYPE_DOUBLE | ENTRY_TYPE_FLOAT64 => (Float, 8),
            ENTRY_TYPE_BF16 => (BrainFloat, 2),
            ENTRY_TYPE_CSTRING | ENTRY_TYPE_CSTRING_UTF8 => (Text, 1),
            ENTRY_TYPE_CSTRING_UTF16 => (Text, 2),
            ENTRY_TYPE_CSTRING_UTF32 => (Text, 4),
            ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE => (RegisteredString, 8),
            ENTRY_TYPE_INT128 | ENTRY_TYPE_UINT128 => (Opaque, 16),
            ENTRY_TYPE_LONGDOUBLE | ENTRY_TYPE_FLOAT128 => (Opaque, 16),
            _ => return None,
        };
        Some(Self { class, size })
    }

    /// One element's bits, widened to those of an `i64`, a `u64` or an `f64`.
    fn widen(self, bytes: &[u8]) -> u64 {
        let bits = bytes.iter().rfold(0, |bits, byte| bits << 8 | u64::from(*byte));
        let unused = 64 - 8 * self.size;
        match (self.class, self.size) {
            (Class::Signed, _) => ((bits << unused) as i64 >> unused) as u64,
            (Class::Float, 2) => half(bits).to_bits(),
            (Class::Float, 4) => f64::from(f32::from_bits(bits as u32)).to_bits(),
            (Class::BrainFloat, _) => f64::from(f32::from_bits((bits as u32) << 16)).to_bits(),
            _ => bits,
        }
    }

    /// The value of a whole number, as the length of an array.
    pub fn length(self, bytes: &[u8]) -> Option<usize> {
        matches!(self.class, Class::Signed | Class::Unsigned).then(|| self.widen(bytes) as usize)
    }

    pub fn value<'a>(
        self,
        bytes: &'a [u8],
        is_list: bool,
        scratch: &mut Scratch<'a>,
    ) -> Option<Value<'a>> {
        let mut words = bytes.chunks_exact(self.size).map(|element| self.widen(element));
        Some(match (self.class, is_list) {
            (Class::Opaque, _) | (Class::RegisteredString, true) => return None,
            (Class::Text, _) => {
                let units = words.take_while(|unit| *unit != 0);
                Value::Text(match self.size {
                    1 => &bytes[..units.count()],
                    2 => {
                        scratch.text(char::decode_utf16(units.map(|it| it as u16)).map(Result::ok))
                    }
                    _ => scratch.text(units.map(|unit| char::from_u32(unit as u32))),
                })
            }
            (Class::RegisteredString, false) => Value::Text(Handle::at(words.next()?)?.name().text),
            (Class::Enum(variants), false) => variant(variants, words.next()?, scratch),
            (Class::Signed, false) => Value::Int(words.next()? as i64),
            (Class::Signed, true) => Value::Ints(scratch.words(words)),
            (Class::Unsigned, false) => Value::Uint(words.next()?),
            (Class::Unsigned | Class::Enum(_), true) => Value::Uints(scratch.words(words)),
            (Class::Float | Class::BrainFloat, false) => {
                Value::Float(f64::from_bits(words.next()?))
            }
            (Class::Float | Class::BrainFloat, true) => Value::Floats(scratch.words(words)),
        })
    }
}

/// Its name, or those of the flags that make it up, or else the number.
fn variant<'a>(variants: &'a [Variant], value: u64, scratch: &mut Scratch<'a>) -> Value<'a> {
    if let Some(variant) = variants.iter().find(|variant| variant.value == value) {
        return Value::Text(&variant.name);
    }
    let set = || variants.iter().filter(|it| it.is_flag && it.value != 0 && it.value & !value == 0);
    if value == 0 || set().fold(0, |all, flag| all | flag.value) != value {
        return Value::Uint(value);
    }
    let names = set().flat_map(|flag| b"|".iter().chain(&flag.name)).skip(1);
    Value::Text(scratch.join(names.map(|byte| ([*byte], 1))))
}

/// IEEE 754's binary16.
fn half(bits: u64) -> f64 {
    let (exponent, fraction) = ((bits >> 10 & 31) as i32, (bits & 1023) as f64);
    let size = match exponent {
        0 => fraction * 2f64.powi(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
    };
    if bits >> 15 == 0 { size } else { -size }
}
