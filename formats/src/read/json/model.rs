//! OTLP's messages below a scope as JSON has them, and what they become.

use kernspan_model::{Attribute, Event, Extras, Link, Span, Text, Value};
use serde::Deserialize;

use super::scalars::{Any, Base64, Bytes, Code, Id};
use crate::read::batch::{self, Loose, Names, owned};
use crate::read::limits::{MAX_ITEMS, MAX_NESTING, TOO_DEEP, TOO_MANY};

type List<T> = Option<Vec<T>>;

/// Declares messages whose fields are all optional, and may also have their names in the `.proto`.
macro_rules! messages {
    ($($name:ident, $expected:literal { $($field:ident $($alias:literal)?: $type:ty,)+ })+) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = $expected)]
        pub(super) struct $name {
            $($(#[serde(alias = $alias)])? $field: $type,)+
        }
    )+};
}

messages! {
    JsonResource, "a resource" {
        attributes: List<Pair>,
    }
    JsonScope, "a scope" {
        name: Bytes,
        version: Bytes,
    }
    JsonSpan, "a span" {
        trace_id "trace_id": Any<Id<16>>,
        span_id "span_id": Any<Id<8>>,
        parent_span_id "parent_span_id": Any<Id<8>>,
        trace_state "trace_state": Bytes,
        flags: Any<u32>,
        name: Bytes,
        kind: Any<Code>,
        start_time_unix_nano "start_time_unix_nano": Any<u64>,
        end_time_unix_nano "end_time_unix_nano": Any<u64>,
        attributes: List<Pair>,
        dropped_attributes_count "dropped_attributes_count": Any<u32>,
        events: List<JsonEvent>,
        dropped_events_count "dropped_events_count": Any<u32>,
        links: List<JsonLink>,
        dropped_links_count "dropped_links_count": Any<u32>,
        status: Option<Status>,
    }
    JsonEvent, "an event" {
        time_unix_nano "time_unix_nano": Any<u64>,
        name: Bytes,
        attributes: List<Pair>,
        dropped_attributes_count "dropped_attributes_count": Any<u32>,
    }
    JsonLink, "a link" {
        trace_id "trace_id": Any<Id<16>>,
        span_id "span_id": Any<Id<8>>,
        trace_state "trace_state": Bytes,
        flags: Any<u32>,
        attributes: List<Pair>,
        dropped_attributes_count "dropped_attributes_count": Any<u32>,
    }
    Status, "a status" {
        code: Any<Code>,
        message: Bytes,
    }
    Pair, "an object with \"key\" and \"value\"" {
        key: Bytes,
        value: Option<AnyValue>,
    }
    AnyValue, "an object with \"stringValue\" or the like" {
        string_value "string_value": Option<Bytes>,
        bool_value "bool_value": Option<bool>,
        int_value "int_value": Option<Any<i64>>,
        double_value "double_value": Option<Any<f64>>,
        bytes_value "bytes_value": Option<Any<Base64>>,
        array_value "array_value": Option<Items>,
        kvlist_value "kvlist_value": Option<Entries>,
    }
    Items, "an object with \"values\"" {
        values: List<AnyValue>,
    }
    Entries, "an object with \"values\"" {
        values: List<Pair>,
    }
}

impl JsonResource {
    pub fn convert(self, names: &mut Names) -> Result<Vec<Attribute>, &'static str> {
        Converter { names, items: 0, bytes: 0 }.attributes(self.attributes, 0)
    }
}

impl JsonScope {
    /// Its name and version.
    pub fn convert(self, names: &mut Names) -> (Text, Text) {
        (names.text(&self.name.0), names.text(&self.version.0))
    }
}

impl JsonSpan {
    /// The span, with no scope, and how much it holds.
    pub fn convert(self, names: &mut Names) -> Result<(Span, usize), &'static str> {
        let mut span = Span {
            trace_state: self.trace_state.0[..].into(),
            parent: self.parent_span_id.0.0 as u64,
            name: names.text(&self.name.0),
            start: self.start_time_unix_nano.0,
            end: self.end_time_unix_nano.0,
            ..Span::default()
        };
        let mut converter =
            Converter { names, items: 0, bytes: self.name.0.len() + span.trace_state.len() };
        for pair in self.attributes.into_iter().flatten() {
            let (key, value) = converter.attribute(pair, 0)?;
            batch::add_attribute(&mut span, key, value);
        }
        for event in self.events.into_iter().flatten() {
            converter.count_item()?;
            span.events.push(Event {
                name: converter.names.text(&event.name.0),
                time: event.time_unix_nano.0,
                attributes: converter.attributes(event.attributes, 0)?,
                dropped_attributes: event.dropped_attributes_count.0,
            });
        }
        for link in self.links.into_iter().flatten() {
            converter.count_item()?;
            converter.bytes += link.trace_state.0.len();
            span.links.push(Link {
                context: batch::context(link.trace_id.0.0, link.span_id.0.0 as u64, link.flags.0),
                trace_state: link.trace_state.0[..].into(),
                attributes: converter.attributes(link.attributes, 0)?,
                dropped_attributes: link.dropped_attributes_count.0,
            });
        }
        let status = self.status.unwrap_or_default();
        let loose = Loose {
            trace_id: self.trace_id.0.0,
            span_id: self.span_id.0.0 as u64,
            flags: self.flags.0,
            status_code: status.code.0.0.into(),
            status_message: owned(&status.message.0),
            extras: Extras {
                kind: self.kind.0.0,
                dropped_attributes: self.dropped_attributes_count.0,
                dropped_events: self.dropped_events_count.0,
                dropped_links: self.dropped_links_count.0,
                ..Extras::USUAL
            },
        };
        loose.apply(&mut span)?;
        Ok((span, converter.items + converter.bytes / 64))
    }
}

struct Converter<'a> {
    names: &'a mut Names,
    items: usize,
    bytes: usize,
}

impl Converter<'_> {
    fn count_item(&mut self) -> Result<(), &'static str> {
        self.items += 1;
        if self.items > MAX_ITEMS { Err(TOO_MANY) } else { Ok(()) }
    }

    fn attributes(
        &mut self,
        pairs: List<Pair>,
        depth: usize,
    ) -> Result<Vec<Attribute>, &'static str> {
        pairs.into_iter().flatten().map(|pair| self.attribute(pair, depth)).collect()
    }

    fn attribute(&mut self, pair: Pair, depth: usize) -> Result<Attribute, &'static str> {
        Ok((self.names.text(&pair.key.0), self.value(pair.value.unwrap_or_default(), depth)?))
    }

    fn value(&mut self, any: AnyValue, depth: usize) -> Result<Value, &'static str> {
        self.count_item()?;
        Ok(match any {
            AnyValue { string_value: Some(Bytes(text)), .. } => {
                self.bytes += text.len();
                let text = String::from_utf8(text);
                Value::Text(text.map_or_else(|invalid| owned(invalid.as_bytes()), Text::Owned))
            }
            AnyValue { bool_value: Some(flag), .. } => Value::Bool(flag),
            AnyValue { int_value: Some(Any(number)), .. } => Value::Int(number),
            AnyValue { double_value: Some(Any(number)), .. } => Value::Float(number),
            AnyValue { bytes_value: Some(Any(Base64(data))), .. } => {
                self.bytes += data.len();
                Value::Bytes(data)
            }
            AnyValue { array_value: None, kvlist_value: None, .. } => Value::Empty,
            _ if depth == MAX_NESTING => return Err(TOO_DEEP),
            AnyValue { array_value: Some(Items { values }), .. } => {
                let items = values.into_iter().flatten().map(|item| self.value(item, depth + 1));
                batch::list(items.collect::<Result<_, _>>()?)
            }
            AnyValue { kvlist_value: Some(Entries { values }), .. } => {
                Value::Map(self.attributes(values, depth + 1)?)
            }
        })
    }
}
