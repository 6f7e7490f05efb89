//! Counters.

use kernspan_probe::{Name, writer};

use crate::field::field_value;
use crate::scratch::Scratch;
use crate::{Domain, FieldValue, mirror};

/// A type that a counter can have: an integer of up to 64 bits, or a float.
///
/// It cannot be implemented outside this crate.
pub trait CounterValue: FieldValue {}

macro_rules! counter_values {
    ($($type:ty),*) => {$(impl CounterValue for $type {})*};
}
counter_values!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize, f32, f64);

/// What `counter!` calls while tracing is on.
pub fn sample(domain: &Domain, name: Name<'_>, value: impl CounterValue) {
    let mut scratch = Scratch::new();
    let value = field_value(&value, &mut scratch);
    mirror::sample(domain.interned(), name, value);
    if domain.is_recorded() {
        writer::sample(domain.interned(), name, value);
    }
}
