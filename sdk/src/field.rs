//! The types that fields can have.

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kernspan_probe::{Field, Items, Name, Value};

use crate::scratch::Scratch;

/// A type that a field can have.
///
/// | Type | Attribute |
/// |---|---|
/// | `bool`, an integer of up to 64 bits, a float, a string | the same |
/// | [`Duration`] | its seconds, as a float |
/// | a slice, an array or a `Vec` of those, such as a tensor's shape | an array |
/// | `format_args!(…)`, and in the macros `%value` and `?value` | the formatted text |
/// | an `Option` of any of these | none for `None` |
///
/// It cannot be implemented outside this crate.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the value of a field",
    label = "write `%` before it to record its `Display`, or `?` for its `Debug`",
    note = "a field takes a bool, a number, a string, a `Duration`, a list or an `Option` of those, or `format_args!`"
)]
pub trait FieldValue: Sealed {}

#[diagnostic::do_not_recommend]
impl<T: Sealed + ?Sized> FieldValue for T {}

pub trait Sealed {
    /// Most types leave `scratch` alone, and the compiler then removes it.
    fn to_field_value<'a>(&'a self, scratch: &'a mut Scratch) -> Value<'a>;
}

/// What a list can hold. OpenTelemetry's arrays do not nest.
pub trait Item: Sealed {}

/// Converts a field's value for the macros.
#[inline(always)]
pub fn field_value<'a, T: FieldValue + ?Sized>(
    value: &'a T,
    scratch: &'a mut Scratch,
) -> Value<'a> {
    value.to_field_value(scratch)
}

/// Makes the key `type` of `r#type`.
pub const fn unraw(key: &str) -> &str {
    if let [b'r', b'#', ..] = key.as_bytes() { key.split_at(2).1 } else { key }
}

/// A field whose key has no call site to be interned at.
pub(crate) fn field<'a>(
    key: &'a str,
    value: &'a impl FieldValue,
    scratch: &'a mut Scratch,
) -> Field<'a> {
    (Name::inline(key.as_bytes()), field_value(value, scratch))
}

macro_rules! scalars {
    ($($($type:ty),+ => |$this:ident| $value:expr;)*) => {$($(
        impl Item for $type {}

        impl Sealed for $type {
            #[inline(always)]
            fn to_field_value<'a>(&'a self, _: &'a mut Scratch) -> Value<'a> {
                let $this = self;
                $value
            }
        }
    )+)*};
}

scalars! {
    bool => |flag| Value::Bool(*flag);
    i64 => |number| Value::Int(*number);
    u64 => |number| Value::Uint(*number);
    f64 => |number| Value::Float(*number);
    i8, i16, i32 => |number| Value::Int(i64::from(*number));
    u8, u16, u32 => |number| Value::Uint(u64::from(*number));
    isize => |number| Value::Int(*number as i64);
    usize => |number| Value::Uint(*number as u64);
    f32 => |number| Value::Float(f64::from(*number));
    Duration => |time| Value::Float(time.as_secs_f64());
    str, String, Cow<'_, str> => |text| Value::Text(text.as_bytes());
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T: Item + ?Sized> Item for $pointer {}

        impl<T: Sealed + ?Sized> Sealed for $pointer {
            #[inline(always)]
            fn to_field_value<'a>(&'a self, scratch: &'a mut Scratch) -> Value<'a> {
                T::to_field_value(self, scratch)
            }
        }
    )*};
}

pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

impl<T: Item> Item for Option<T> {}

impl<T: Sealed> Sealed for Option<T> {
    #[inline(always)]
    fn to_field_value<'a>(&'a self, scratch: &'a mut Scratch) -> Value<'a> {
        self.as_ref().map_or(Value::Absent, |value| value.to_field_value(scratch))
    }
}

impl<T: Item> Sealed for [T] {
    fn to_field_value<'a>(&'a self, scratch: &'a mut Scratch) -> Value<'a> {
        for item in self {
            if scratch.is_full() {
                break;
            }
            Items::push(scratch, Some(item.to_field_value(&mut Scratch::new())));
        }
        Value::Items(scratch.bytes())
    }
}

impl<T: Item, const N: usize> Sealed for [T; N] {
    fn to_field_value<'a>(&'a self, scratch: &'a mut Scratch) -> Value<'a> {
        self[..].to_field_value(scratch)
    }
}

impl<T: Item> Sealed for Vec<T> {
    fn to_field_value<'a>(&'a self, scratch: &'a mut Scratch) -> Value<'a> {
        self[..].to_field_value(scratch)
    }
}

impl Sealed for fmt::Arguments<'_> {
    fn to_field_value<'a>(&'a self, scratch: &'a mut Scratch) -> Value<'a> {
        // A `Display` that fails leaves what it has written.
        let _ = scratch.write_fmt(*self);
        Value::Text(scratch.bytes())
    }
}
