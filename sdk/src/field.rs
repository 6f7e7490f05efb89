//! The types that fields can have.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use kernspan_probe::{Field, Name, Value};

/// A type that a field can have: `bool`, an integer of up to 64 bits, a float, or a string.
///
/// It cannot be implemented outside this crate.
pub trait FieldValue: Sealed {}

impl<T: Sealed + ?Sized> FieldValue for T {}

pub trait Sealed {
    fn to_field_value(&self) -> Value<'_>;
}

/// Converts a field's value for the macros.
#[inline(always)]
pub fn field_value<T: FieldValue + ?Sized>(value: &T) -> Value<'_> {
    value.to_field_value()
}

/// Makes the key `type` of `r#type`.
pub const fn unraw(key: &str) -> &str {
    if let [b'r', b'#', ..] = key.as_bytes() { key.split_at(2).1 } else { key }
}

/// A field whose key has no call site to be interned at.
pub(crate) fn field<'a>(key: &'a str, value: &'a impl FieldValue) -> Field<'a> {
    (Name::inline(key.as_bytes()), field_value(value))
}

macro_rules! field_values {
    ($($($type:ty),+ => |$this:ident| $value:expr;)*) => {$($(
        impl Sealed for $type {
            #[inline(always)]
            fn to_field_value(&self) -> Value<'_> {
                let $this = self;
                $value
            }
        }
    )+)*};
}

field_values! {
    bool => |flag| Value::Bool(*flag);
    i64 => |number| Value::Int(*number);
    u64 => |number| Value::Uint(*number);
    f64 => |number| Value::Float(*number);
    i8, i16, i32 => |number| Value::Int(i64::from(*number));
    u8, u16, u32 => |number| Value::Uint(u64::from(*number));
    isize => |number| Value::Int(*number as i64);
    usize => |number| Value::Uint(*number as u64);
    f32 => |number| Value::Float(f64::from(*number));
    str, String, Box<str>, Rc<str>, Arc<str>, Cow<'_, str> => |text| Value::Text(text.as_bytes());
}

impl<T: Sealed + ?Sized> Sealed for &T {
    #[inline(always)]
    fn to_field_value(&self) -> Value<'_> {
        T::to_field_value(self)
    }
}

impl<T: Sealed + ?Sized> Sealed for &mut T {
    #[inline(always)]
    fn to_field_value(&self) -> Value<'_> {
        T::to_field_value(self)
    }
}
