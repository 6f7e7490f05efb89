//! The span model that sinks see.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use kernspan_probe::SpanContext;

use crate::{Text, keys};

/// The high and the low half of a trace id.
pub type TraceId = [u64; 2];
/// A span's trace id and its own id.
pub type SpanKey = (TraceId, u64);

/// A trace id as 32 hexadecimal digits.
pub fn hex([high, low]: TraceId) -> String {
    format!("{high:016x}{low:016x}")
}

/// The trace id of up to 32 hexadecimal digits.
pub fn from_hex(digits: &str) -> Option<TraceId> {
    u128::from_str_radix(digits, 16).ok().map(|id| [(id >> 64) as u64, id as u64])
}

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
    /// Bytes. Only other SDKs' files have them.
    Bytes(Vec<u8>),
    /// Keys and values. Only other SDKs' files have them.
    Map(Vec<Attribute>),
    /// No value, as an item of a list or in another SDK's file.
    Empty,
}

impl Value {
    /// The integer, if it is one.
    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    /// The number, also if it is written as text.
    pub fn as_number(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            Self::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    /// The text, if it is one.
    pub fn as_text(&self) -> Option<&Text> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::List(items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(", "))
            }
            Self::Triple(numbers) => write!(f, "{numbers:?}"),
            Self::Bytes(data) => data.iter().try_for_each(|byte| write!(f, "{byte:02x}")),
            Self::Map(entries) => {
                let pairs = entries.iter().map(|(key, value)| format!("{key}={value}"));
                write!(f, "{{{}}}", Vec::from_iter(pairs).join(" "))
            }
            Self::Empty => Ok(()),
        }
    }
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

/// A W3C `tracestate`, or none. The spans of a request share one text, at the size of a pointer each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TraceState(Option<Arc<Box<str>>>);

impl TraceState {
    /// Whether there is none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl From<&[u8]> for TraceState {
    fn from(text: &[u8]) -> Self {
        Self((!text.is_empty()).then(|| Arc::new(String::from_utf8_lossy(text).into())))
    }
}

impl Deref for TraceState {
    type Target = str;

    #[inline(always)]
    fn deref(&self) -> &str {
        self.0.as_deref().map_or("", |text| text)
    }
}

/// Something that happened during a span.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// Its name.
    pub name: Text,
    /// When, in nanoseconds since the Unix epoch.
    pub time: u64,
    /// Its attributes.
    pub attributes: Vec<Attribute>,
    /// How many more a limit left out.
    pub dropped_attributes: u32,
}

/// A span that another is related to, other than as its child.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    /// That span.
    pub context: SpanContext,
    /// That span's `tracestate`.
    pub trace_state: TraceState,
    /// What is known of the relation.
    pub attributes: Vec<Attribute>,
    /// How many more a limit left out.
    pub dropped_attributes: u32,
}

impl Link {
    /// One of kernspan's own, with its reason as [`keys::LINK`].
    pub fn because(reason: &'static str, context: SpanContext) -> Self {
        let attributes = vec![(keys::LINK.into(), Value::Text(reason.into()))];
        Self { context, attributes, ..Self::default() }
    }

    /// The value of an attribute.
    pub fn attribute(&self, key: &str) -> Option<&Value> {
        self.attributes.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    /// An attribute that counts something.
    pub fn count(&self, key: &str) -> Option<u64> {
        self.attribute(key)?.as_int()?.try_into().ok()
    }

    /// Whether [`because`](Self::because) would make it with this reason.
    pub fn is_because(&self, reason: &str) -> bool {
        self.attribute(keys::LINK).and_then(Value::as_text).is_some_and(|text| text == reason)
    }
}

/// Who made a span's parent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Parentage {
    /// kernspan, in the same process or request, or there is no parent. In a file: any parent that is
    /// not marked as remote.
    #[default]
    Own,
    /// Another SDK, an earlier session, or the process that this one was forked from.
    Foreign,
    /// Another process, which passed it on as a `traceparent`.
    Remote,
}

/// The parts of an OTLP span that nearly none of ours has.
#[derive(Clone, Debug, PartialEq)]
pub struct Extras {
    /// OTLP's `SpanKind`. The usual one is 1, internal.
    pub kind: u8,
    /// Whether the status is OK, rather than unset.
    pub is_ok: bool,
    /// The version of the instrumentation scope.
    pub scope_version: Text,
    /// How many attributes a limit left out.
    pub dropped_attributes: u32,
    /// How many events a limit left out.
    pub dropped_events: u32,
    /// How many links a limit left out.
    pub dropped_links: u32,
}

impl Extras {
    /// What a span with no extras has.
    pub const USUAL: Self = Self {
        kind: 1,
        is_ok: false,
        scope_version: Text::Borrowed(""),
        dropped_attributes: 0,
        dropped_events: 0,
        dropped_links: 0,
    };
}

impl Default for Extras {
    fn default() -> Self {
        Self::USUAL
    }
}

/// A finished span.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Span {
    /// Its trace and its own id.
    pub context: SpanContext,
    /// Its `tracestate`. The `state_id` in its context means nothing to a sink.
    pub trace_state: TraceState,
    /// Its parent's id, or zero for a root.
    pub parent: u64,
    /// Who made its parent.
    pub parentage: Parentage,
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
    /// Its links.
    pub links: Vec<Link>,
    /// `None` stands for [`Extras::USUAL`].
    pub extras: Option<Box<Extras>>,
}

impl Span {
    /// The value of an attribute other than `thread.id`.
    #[inline]
    pub fn attribute(&self, key: &str) -> Option<&Value> {
        self.attributes.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    /// An attribute that counts something.
    #[inline]
    pub fn count(&self, key: &str) -> Option<u64> {
        self.attribute(key)?.as_int()?.try_into().ok()
    }

    /// The attributes that the program gave it, without those that kernspan and its SDKs add.
    pub fn fields(&self) -> impl Iterator<Item = &Attribute> {
        let is_added = |key: &str| {
            ["kernspan.", "thread.", "code.", "gpu.collective."]
                .iter()
                .any(|it| key.starts_with(it))
        };
        self.attributes.iter().filter(move |(key, _)| !is_added(key))
    }

    /// Whether it has no parent, or one that another SDK or process made.
    #[inline]
    pub fn is_outermost(&self) -> bool {
        self.parent == 0 || self.parentage != Parentage::Own
    }

    /// Whether it is the copy of a span that another SDK exports itself.
    #[inline]
    pub fn is_imported(&self) -> bool {
        self.attributes.first().is_some_and(|(key, _)| key == keys::IMPORTED)
    }

    /// Whether it must be exported however much detail is folded: it failed, or another SDK exports
    /// a child of it.
    #[inline]
    pub fn resists_folding(&self) -> bool {
        self.error.is_some() || self.attribute(keys::PINNED).is_some()
    }

    /// Whether the program has asked for its request to be kept.
    pub fn asks_to_be_kept(&self) -> bool {
        let is_yes = |value: &Value| !matches!(value, Value::Bool(false) | Value::Int(0));
        self.name == keys::KEEP
            || self.attribute(keys::KEEP).is_some_and(is_yes)
            || self.events.iter().any(|event| event.name == keys::KEEP)
    }

    /// Its length in nanoseconds.
    #[inline]
    pub fn duration(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// False if it has no start, or ends before it starts. Analyses leave such a span out. A reader
    /// also marks so the spans that are outside its input's [`PossibleTimes`](crate::PossibleTimes).
    #[inline]
    pub fn has_possible_times(&self) -> bool {
        self.start != 0 && self.start <= self.end
    }

    /// Whether it has no attributes but `thread.id`, and no events, links or error, like most.
    #[inline(always)]
    pub fn is_bare(&self) -> bool {
        self.attributes.len() | self.events.len() | self.links.len() == 0 && self.error.is_none()
    }

    /// Whether it is work that a device did, rather than the root of such work.
    #[inline]
    pub fn is_device_work(&self) -> bool {
        self.scope == keys::GPU_SCOPE && self.attribute(keys::GPU_OP).is_some()
    }

    /// Whether it is known to have no children: device work, API calls and stalls have none.
    #[inline]
    pub fn is_leaf(&self) -> bool {
        self.parent != 0
            && matches!(&*self.scope, keys::GPU_SCOPE | keys::API_SCOPE | keys::HOST_SCOPE)
    }

    /// About how much memory a copy of it holds.
    pub fn bytes(&self) -> usize {
        let events = self.events.iter().map(|it| 64 + owned(&it.name) + weight(&it.attributes));
        let links =
            self.links.iter().map(|link| 72 + link.trace_state.len() + weight(&link.attributes));
        let texts =
            owned(&self.name) + self.trace_state.len() + self.error.as_ref().map_or(0, owned);
        size_of::<Self>() + texts + weight(&self.attributes) + events.chain(links).sum::<usize>()
    }

    /// Its extras, or the usual ones.
    #[inline]
    pub fn extras(&self) -> &Extras {
        self.extras.as_deref().unwrap_or(&Extras::USUAL)
    }
}

fn owned(text: &Text) -> usize {
    if let Text::Owned(text) = text { text.len() } else { 0 }
}

fn weight(attributes: &[Attribute]) -> usize {
    fn held(value: &Value) -> usize {
        match value {
            Value::Text(text) => owned(text),
            Value::Bytes(data) => data.len(),
            Value::List(items) => items.iter().map(|item| size_of::<Value>() + held(item)).sum(),
            Value::Map(entries) => weight(entries),
            _ => 0,
        }
    }
    attributes.iter().map(|(key, value)| size_of::<Attribute>() + owned(key) + held(value)).sum()
}

/// The process that spans came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resource {
    /// Its attributes, each key once.
    pub attributes: Vec<Attribute>,
}

impl Resource {
    /// The value of an attribute.
    pub fn attribute(&self, key: &str) -> Option<&Value> {
        self.attributes.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }
}

/// How many attributes, and events, a span can gather. Exporters have lower limits of their own.
pub const MAX_ITEMS: usize = 1024;

/// The place for the value of `key`, which is added if it is new. `None` if there is no room.
#[inline(always)]
pub fn value_of(attributes: &mut Vec<Attribute>, key: Text) -> Option<&mut Value> {
    let index = attributes.iter().position(|(known, _)| *known == key).unwrap_or(attributes.len());
    if index == attributes.len() && index < MAX_ITEMS {
        attributes.push((key, Value::Bool(false)));
    }
    attributes.get_mut(index).map(|(_, value)| value)
}

/// Adds an attribute, or replaces the one of its key. False if there is no room.
pub fn set_attribute(attributes: &mut Vec<Attribute>, (key, value): Attribute) -> bool {
    value_of(attributes, key).map(|place| *place = value).is_some()
}
