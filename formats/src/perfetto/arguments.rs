//! The names and arguments of events.

use base64::prelude::{BASE64_STANDARD, Engine};
use kernspan_model::{Attribute, Span, Text, Value};
use rustc_hash::FxHashMap;

use super::proto::{Fields, argument, event, interned};

/// What the events of one window refer to by number.
#[derive(Default)]
pub(super) struct Interned {
    ids: [FxHashMap<Text, u64>; 4],
    /// The fields of an `InternedData`.
    pub data: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Table {
    Category,
    EventName,
    ArgumentName,
    Text,
}

impl Interned {
    #[inline]
    fn id(&mut self, table: Table, text: &Text) -> u64 {
        let ids = &mut self.ids[table as usize];
        if let Some(id) = ids.get(text) {
            return *id;
        }
        let id = ids.len() as u64 + 1;
        ids.insert(text.clone(), id);
        let fields = [
            interned::CATEGORIES,
            interned::EVENT_NAMES,
            interned::ARGUMENT_NAMES,
            interned::STRINGS,
        ];
        self.data.nested(fields[table as usize], |out| {
            out.number(1, id).text(2, text);
        });
        id
    }

    pub fn clear(&mut self) {
        self.ids.iter_mut().for_each(FxHashMap::clear);
        self.data.clear();
    }

    /// The fields of a `TrackEvent` that name it and hold its attributes.
    pub fn named(&mut self, out: &mut Vec<u8>, name: &Text, attributes: &[Attribute]) {
        out.number(event::NAME, self.id(Table::EventName, name));
        attributes.iter().for_each(|(key, value)| self.argument(out, key, value));
    }

    /// The same for a span.
    pub fn span(&mut self, out: &mut Vec<u8>, span: &Span) {
        if !span.scope.is_empty() {
            out.number(event::CATEGORY, self.id(Table::Category, &span.scope));
        }
        self.named(out, &span.name, &span.attributes);
        each_identifier(span, |key, text| {
            let key = self.id(Table::ArgumentName, &key.into());
            out.nested(event::ARGUMENT, |out| {
                out.number(argument::NAME_IID, key).text(argument::TEXT, text);
            });
        });
        if !span.links.is_empty() {
            let links = span.links.iter().map(|link| Value::Text(link.context.to_string().into()));
            self.argument(out, &"links".into(), &Value::List(links.collect()));
        }
    }

    fn argument(&mut self, out: &mut Vec<u8>, key: &Text, value: &Value) {
        let key = self.id(Table::ArgumentName, key);
        out.nested(event::ARGUMENT, |out| self.value(out.number(argument::NAME_IID, key), value));
    }

    fn value(&mut self, out: &mut Vec<u8>, value: &Value) {
        match value {
            Value::Bool(flag) => out.number(argument::BOOL, (*flag).into()),
            Value::Int(number) => out.number(argument::INT, *number as u64),
            Value::Float(number) => out.fixed(argument::FLOAT, number.to_bits()),
            Value::Text(text @ Text::Borrowed(_)) => {
                out.number(argument::TEXT_IID, self.id(Table::Text, text))
            }
            Value::Text(text) => out.text(argument::TEXT, text),
            Value::Bytes(data) => out.text(argument::TEXT, &BASE64_STANDARD.encode(data)),
            Value::Triple(numbers) => numbers.iter().fold(out, |out, number| {
                out.nested(argument::ITEM, |out| self.value(out, &Value::Int((*number).into())))
            }),
            Value::List(items) if !items.is_empty() => items
                .iter()
                .fold(out, |out, item| out.nested(argument::ITEM, |out| self.value(out, item))),
            Value::Map(entries) if !entries.is_empty() => {
                entries.iter().fold(out, |out, (key, it)| {
                    out.nested(argument::ENTRY, |out| self.value(out.text(argument::NAME, key), it))
                })
            }
            // An argument must have a value.
            Value::List(_) => out.text(argument::TEXT, "[]"),
            Value::Map(_) | Value::Empty => out.text(argument::TEXT, ""),
        };
    }
}

/// The texts that every kind of slice carries, so that it can be found in a tracing backend.
pub(super) fn each_identifier(span: &Span, mut visit: impl FnMut(&'static str, &str)) {
    let mut digits = [0; 32];
    let ids = [
        ("trace_id", span.context.trace_id(), 32),
        ("span_id", span.context.span.into(), 16),
        ("parent_span_id", span.parent.into(), 16),
    ];
    for (key, id, len) in ids.into_iter().filter(|(_, id, _)| *id != 0) {
        for (place, digit) in digits[..len].iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[(id >> (4 * place)) as usize & 15];
        }
        visit(key, std::str::from_utf8(&digits[..len]).unwrap_or_default());
    }
    span.error.iter().for_each(|message| visit("error", message));
}
