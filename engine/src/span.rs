//! The span model that sinks see.

use std::borrow::Cow;

use kernspan_probe::SpanContext;

/// Names that repeat are static, so that most spans need no allocation.
pub type Text = Cow<'static, str>;

/// An attribute's value.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A floating-point number.
    Float(f64),
    /// Text.
    Text(Text),
    /// A list.
    List(Vec<Value>),
    /// A list of three integers, which each kernel has two of, with no allocation.
    Triple([u32; 3]),
}

impl From<u64> for Value {
    /// OTLP has no unsigned integers, so the largest become decimal text rather than turn negative.
    #[inline(always)]
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or_else(|_| Self::Text(number.to_string().into()), Self::Int)
    }
}

/// A key and its value.
pub type Attribute = (Text, Value);

/// Something that happened during a span.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Its name.
    pub name: Text,
    /// When, in nanoseconds since the Unix epoch.
    pub time: u64,
    /// Its attributes.
    pub attributes: Vec<Attribute>,
}

/// A finished span.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Span {
    /// Its trace and its own id.
    pub context: SpanContext,
    /// Its parent's id, or zero for a root.
    pub parent: u64,
    /// The instrumentation scope: a marker's domain.
    pub scope: Text,
    /// Its name.
    pub name: Text,
    /// Nanoseconds since the Unix epoch.
    pub start: u64,
    /// Nanoseconds since the Unix epoch.
    pub end: u64,
    /// The attribute `thread.id`, or zero. It is apart because nearly all spans have no other.
    pub thread: u32,
    /// Its other attributes, each key once.
    pub attributes: Vec<Attribute>,
    /// Its events, in order.
    pub events: Vec<Event>,
    /// The message of an error status.
    pub error: Option<Text>,
}

/// The process that spans came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resource {
    /// Its attributes, each key once.
    pub attributes: Vec<Attribute>,
}

/// The default limit of OpenTelemetry's SDKs, for a span's attributes and for its events.
pub(crate) const MAX_ITEMS: usize = 128;

/// The place for the value of `key`, which is added if it is new. `None` if there is no room.
#[inline(always)]
pub(crate) fn value_of(attributes: &mut Vec<Attribute>, key: Text) -> Option<&mut Value> {
    let index = attributes.iter().position(|(known, _)| *known == key).unwrap_or(attributes.len());
    if index == attributes.len() && index < MAX_ITEMS {
        attributes.push((key, Value::Bool(false)));
    }
    attributes.get_mut(index).map(|(_, value)| value)
}

/// Adds an attribute, or replaces the one of its key. False if there is no room.
pub(crate) fn set_attribute(attributes: &mut Vec<Attribute>, (key, value): Attribute) -> bool {
    value_of(attributes, key).map(|place| *place = value).is_some()
}
