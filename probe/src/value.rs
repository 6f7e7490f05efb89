//! The values that fields can have.

use crate::Name;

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
    /// Text.
    Text(&'a [u8]),
    /// `i64`s in native byte order.
    Ints(&'a [u8]),
    /// `u64`s in native byte order.
    Uints(&'a [u8]),
    /// `f64`s in native byte order.
    Floats(&'a [u8]),
}

/// A key and its value.
pub type Field<'a> = (Name<'a>, Value<'a>);
