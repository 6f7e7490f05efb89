//! Copies of the fields of `tracing` spans and events.

use std::fmt;

use kernspan_probe::{self as probe, Name, Value};
use tracing::field::{Field, Visit};

enum Owned {
    Plain(Value<'static>),
    Text(String),
}

#[derive(Default)]
pub(super) struct Fields(Vec<(&'static str, Owned)>);

impl Fields {
    pub fn borrowed(&self) -> Vec<probe::Field<'_>> {
        let fields = self.0.iter().map(|(key, value)| match value {
            Owned::Plain(value) => (Name::shared(key.as_bytes()), *value),
            Owned::Text(text) => (Name::shared(key.as_bytes()), Value::Text(text.as_bytes())),
        });
        fields.collect()
    }

    /// Takes out the text of an event.
    pub fn take_message(&mut self) -> Option<String> {
        let is_message =
            |(key, value): &mut (_, _)| *key == "message" && matches!(value, Owned::Text(_));
        match self.0.extract_if(.., is_message).next()? {
            (_, Owned::Text(message)) => Some(message),
            _ => None,
        }
    }

    /// Whether they make tracing-opentelemetry's span a server's or a consumer's.
    pub fn begin_a_request(&self) -> bool {
        let is_start =
            |kind: &str| ["server", "consumer"].iter().any(|it| it.eq_ignore_ascii_case(kind));
        self.0.iter().any(|it| matches!(it, ("otel.kind", Owned::Text(kind)) if is_start(kind)))
    }

    /// Newer values replace older ones.
    pub fn merge(&mut self, newer: Self) {
        self.0.retain(|(key, _)| newer.0.iter().all(|(new_key, _)| new_key != key));
        self.0.extend(newer.0);
    }

    fn set(&mut self, field: &Field, value: Owned) {
        self.0.push((field.name(), value));
    }
}

impl Visit for Fields {
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, Owned::Plain(Value::Bool(value)));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, Owned::Plain(Value::Int(value)));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, Owned::Plain(Value::Uint(value)));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field, Owned::Plain(Value::Float(value)));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, Owned::Text(value.to_owned()));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, Owned::Text(format!("{value:?}")));
    }
}
