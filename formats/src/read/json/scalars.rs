//! The ways in which writers spell OTLP's numbers, ids and texts. `null` is the default of each.

use std::fmt;
use std::marker::PhantomData;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

/// A value that may be written as a JSON number or as a string.
pub(super) trait Scalar: Default {
    const EXPECTED: &str;

    fn from_text(text: &str) -> Option<Self>;

    fn from_integer(_: i128) -> Option<Self> {
        None
    }

    fn from_float(number: f64) -> Option<Self> {
        Self::from_integer(Some(number).filter(|it| it.fract() == 0.0)? as i128)
    }
}

#[derive(Default)]
pub(super) struct Any<T>(pub T);

impl<'de, T: Scalar> Deserialize<'de> for Any<T> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(AnyVisitor(PhantomData)).map(Self)
    }
}

struct AnyVisitor<T>(PhantomData<T>);

impl<T: Scalar> Visitor<'_> for AnyVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        T::from_text(text.trim())
            .ok_or_else(|| E::invalid_value(Unexpected::Str(&format!("{text:.60}")), &self))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        T::from_integer(number.into())
            .ok_or_else(|| E::invalid_value(Unexpected::Unsigned(number), &self))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        T::from_integer(number.into())
            .ok_or_else(|| E::invalid_value(Unexpected::Signed(number), &self))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<T, E> {
        T::from_float(number).ok_or_else(|| E::invalid_value(Unexpected::Float(number), &self))
    }
}

macro_rules! integer {
    ($type:ty, $expected:literal) => {
        impl Scalar for $type {
            const EXPECTED: &str = $expected;

            fn from_text(text: &str) -> Option<Self> {
                match text.parse() {
                    Ok(number) => Self::from_integer(number),
                    Err(_) => Self::from_float(text.parse().ok()?),
                }
            }

            fn from_integer(number: i128) -> Option<Self> {
                number.try_into().ok()
            }
        }
    };
}
integer!(u32, "a whole number from 0 to 4294967295");
integer!(u64, "a whole number of nanoseconds since 1970");
integer!(i64, "a whole number that fits 64 bits");

impl Scalar for f64 {
    const EXPECTED: &str = "a number";

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok()
    }

    fn from_integer(number: i128) -> Option<Self> {
        Some(number as f64)
    }

    fn from_float(number: f64) -> Option<Self> {
        Some(number)
    }
}

/// A span's kind or a status code, by number or by name.
#[derive(Default)]
pub(super) struct Code(pub u8);

impl Scalar for Code {
    const EXPECTED: &str = "a span kind or a status code";

    fn from_text(text: &str) -> Option<Self> {
        let kinds = ["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"];
        let index = |prefix, names: &[&str]| {
            names.iter().position(|name| Some(*name) == text.strip_prefix(prefix))
        };
        let named =
            index("SPAN_KIND_", &kinds).or(index("STATUS_CODE_", &["UNSET", "OK", "ERROR"]));
        named.map(|index| index as u8).or(text.parse().ok()).map(Self)
    }

    fn from_integer(number: i128) -> Option<Self> {
        number.try_into().ok().map(Self)
    }
}

/// An id of so many bytes, in hex. Protobuf's own JSON has base64, which its length gives away.
#[derive(Default)]
pub(super) struct Id<const BYTES: usize>(pub u128);

impl<const BYTES: usize> Scalar for Id<BYTES> {
    const EXPECTED: &str =
        if BYTES == 16 { "a trace id of 32 hex digits" } else { "a span id of 16 hex digits" };

    fn from_text(text: &str) -> Option<Self> {
        if text.is_empty() || text.len() == 2 * BYTES {
            let digit = |id: u128, digit: char| Some(id << 4 | u128::from(digit.to_digit(16)?));
            return text.chars().try_fold(0, digit).map(Self);
        }
        let bytes = Base64::from_text(text)?.0;
        let id = bytes.iter().fold(0, |id, byte| id << 8 | u128::from(*byte));
        (bytes.len() == BYTES && text.ends_with('=')).then_some(Self(id))
    }
}

#[derive(Default)]
pub(super) struct Base64(pub Vec<u8>);

impl Scalar for Base64 {
    const EXPECTED: &str = "base64";

    fn from_text(text: &str) -> Option<Self> {
        let standard = text.trim_end_matches('=').replace('-', "+").replace('_', "/");
        BASE64_STANDARD_NO_PAD.decode(standard).ok().map(Self)
    }
}

/// A string that need not be valid Unicode, as one is that JavaScript cut in the middle of a pair.
#[derive(Default)]
pub(super) struct Bytes(pub Vec<u8>);

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_option(Self::default())
    }
}

impl<'de> Visitor<'de> for Bytes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_some<D: Deserializer<'de>>(self, parser: D) -> Result<Self, D::Error> {
        parser.deserialize_bytes(self)
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(bytes.to_vec()))
    }
}
