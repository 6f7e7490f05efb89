//! The values that fields can have.

use std::io::Write;

use crate::record::value_type;
use crate::{MAX_TEXT, Name};

/// A field's value. Text is bytes, because C programs send any; the engine makes it UTF-8.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// True or false.
    Bool(bool),
    /// A signed integer.
    Int(i64),
    /// An unsigned integer.
    Uint(u64),
    /// A floating-point number.
    Float(f64),
    /// No value, so that the field is left out.
    Absent,
    /// Text.
    Text(&'a [u8]),
    /// `i64`s in native byte order.
    Ints(&'a [u8]),
    /// `u64`s in native byte order.
    Uints(&'a [u8]),
    /// `f64`s in native byte order.
    Floats(&'a [u8]),
    /// Any other list, as [`Items::push`] writes it.
    Items(&'a [u8]),
}

impl<'a> Value<'a> {
    /// The items, if it is a list.
    pub fn items(self) -> Option<Items<'a>> {
        let (kind, rest) = match self {
            Self::Ints(bytes) => (Some(value_type::INT), bytes),
            Self::Uints(bytes) => (Some(value_type::UINT), bytes),
            Self::Floats(bytes) => (Some(value_type::FLOAT), bytes),
            Self::Items(bytes) => (None, bytes),
            _ => return None,
        };
        Some(Items { kind, rest, is_first: true })
    }
}

/// A key and its value.
pub type Field<'a> = (Name<'a>, Value<'a>);

/// The items of a list, of which `None` is one with no value.
///
/// A list may have been cut at any byte. What is left of its last item is not given, unless that is
/// a text and the only one.
pub struct Items<'a> {
    /// That of all items, or else each begins with its own.
    kind: Option<u8>,
    rest: &'a [u8],
    is_first: bool,
}

impl Items<'_> {
    /// Appends to the bytes of a [`Value::Items`]. A list in a list has no value.
    pub fn push(list: &mut impl Write, item: Option<Value<'_>>) {
        let mut put = |kind, bytes: &[u8]| list.write_all(&[kind]).and(list.write_all(bytes));
        // A list that has no more room is cut, which its readers allow for.
        let _ = match item {
            Some(Value::Bool(flag)) => put(value_type::BOOL, &[flag.into()]),
            Some(Value::Int(number)) => put(value_type::INT, &number.to_ne_bytes()),
            Some(Value::Uint(number)) => put(value_type::UINT, &number.to_ne_bytes()),
            Some(Value::Float(number)) => put(value_type::FLOAT, &number.to_ne_bytes()),
            Some(Value::Text(text)) => {
                // With its head that is still too long, so the writer counts the cut.
                let text = &text[..text.len().min(MAX_TEXT)];
                put(value_type::TEXT, &(text.len() as u16).to_ne_bytes()).and(list.write_all(text))
            }
            _ => put(value_type::NONE, &[]),
        };
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Option<Value<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        let is_first = std::mem::take(&mut self.is_first);
        Some(match self.kind.or_else(|| self.rest.split_off_first().copied())? {
            value_type::BOOL => Some(Value::Bool(self.take()? != [0])),
            value_type::INT => Some(Value::Int(i64::from_ne_bytes(self.take()?))),
            value_type::UINT => Some(Value::Uint(u64::from_ne_bytes(self.take()?))),
            value_type::FLOAT => Some(Value::Float(f64::from_ne_bytes(self.take()?))),
            value_type::TEXT => {
                let length = usize::from(u16::from_ne_bytes(self.take()?));
                let text = self.rest.split_off(..length).or_else(|| {
                    let start = std::mem::take(&mut self.rest).utf8_chunks().next();
                    start.filter(|_| is_first).map(|start| start.valid().as_bytes())
                });
                Some(Value::Text(text?))
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_is_cut_anywhere_gives_its_first_items() {
        let items = [
            Some(Value::Int(-1)),
            Some(Value::Text("é".as_bytes())),
            None,
            Some(Value::Text(b"")),
            Some(Value::Float(0.5)),
            Some(Value::Bool(true)),
        ];
        let (mut list, mut ends) = (Vec::new(), Vec::new());
        for item in items {
            Items::push(&mut list, item);
            ends.push(list.len());
        }
        for length in 0..=list.len() {
            let read: Vec<_> = Value::Items(&list[..length]).items().unwrap().collect();
            assert_eq!(read, items[..ends.partition_point(|end| *end <= length)], "{length}");
        }
    }
}
