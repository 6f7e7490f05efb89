//! A protobuf message of a few fields, such as a receiver's answer.

use super::wire::{self, Field};

/// Its fields, by number. Where one is wanted of several, the last counts, as protobuf has it.
#[derive(Default)]
pub struct SmallMessage<'a>(Vec<(u64, Field<'a>)>);

impl<'a> SmallMessage<'a> {
    /// `None` if it is not protobuf.
    pub fn parse(mut data: &'a [u8]) -> Option<Self> {
        let fields = std::iter::from_fn(|| (!data.is_empty()).then(|| wire::next(&mut data).ok()));
        fields.collect::<Option<_>>().map(Self)
    }

    /// A field of bytes.
    pub fn bytes(&self, number: u64) -> Option<&'a [u8]> {
        self.all_bytes(number).last()
    }

    /// A field of text.
    pub fn text(&self, number: u64) -> Option<&'a str> {
        str::from_utf8(self.bytes(number)?).ok()
    }

    /// The items of a repeated field of messages.
    pub fn messages(&self, number: u64) -> impl Iterator<Item = Self> {
        self.all_bytes(number).filter_map(Self::parse)
    }

    /// An `int32` or an `int64`, which is zero if it is absent.
    pub fn integer(&self, number: u64) -> i64 {
        let value = |field: &(u64, Field<'_>)| match *field {
            (found, Field::Varint(value)) if found == number => Some(value.cast_signed()),
            _ => None,
        };
        self.0.iter().rev().find_map(value).unwrap_or(0)
    }

    fn all_bytes(&self, number: u64) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter_map(move |field| match *field {
            (found, Field::Bytes(bytes)) if found == number => Some(bytes),
            _ => None,
        })
    }
}
