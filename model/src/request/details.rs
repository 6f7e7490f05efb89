//! What a list of requests shows of each, beyond its times.

use std::fmt::Write;

use kernspan_probe::printable;

use crate::{Span, Text, Value, keys};

/// What the fields of one request may take, in bytes.
const MAX_FIELDS: usize = 1_000;
/// In characters.
const MAX_TEXT: usize = 200;

/// The words of a request, or what one of its spans adds to them.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// The fields of its root and of its generations, as `key=value` with one on each line.
    pub fields: String,
    /// That of the span that failed first.
    pub failure: Option<Failure>,
    /// Whether the root or a generation failed. After any other error, the request went on.
    pub is_fatal: bool,
    /// `kernspan.slow.cause`.
    pub cause: Option<Text>,
}

/// A span's error. As for the tail sampler, a root that never ended has failed too.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The span's name.
    pub span: Text,
    /// The first line of its error, or `None` if it never ended.
    pub message: Option<String>,
    end: u64,
}

impl Details {
    /// `None` if `span` has nothing to add.
    #[inline]
    pub(super) fn of(span: &Span, may_be_root: bool) -> Option<Box<Self>> {
        let has_fields = !span.attributes.is_empty()
            && (may_be_root || span.attribute(keys::GEN_AI_OPERATION).is_some());
        (has_fields || span.error.is_some()).then(|| Box::new(Self::read(span, has_fields)))
    }

    fn read(span: &Span, has_fields: bool) -> Self {
        let mut fields = String::new();
        for (key, value) in span.fields().filter(|_| has_fields) {
            let field = printable(&format!("{:.MAX_TEXT$}", format!("{key}={value}")));
            if fields.len() + field.len() < MAX_FIELDS {
                let _ = writeln!(fields, "{field}");
            }
        }
        let text = |key| span.attribute(key).and_then(Value::as_text);
        let message = span.error.as_ref().map(|error| {
            let line = error.lines().next().or(text(keys::ERROR_TYPE).map(|it| &**it));
            format!("{:.MAX_TEXT$}", line.unwrap_or("an error with no message"))
        });
        let has_failed = message.is_some() || span.attribute(keys::UNFINISHED).is_some();
        Self {
            fields,
            failure: has_failed.then(|| Failure {
                span: span.name.clone(),
                message,
                end: span.end,
            }),
            is_fatal: has_failed,
            cause: text(keys::SLOW_CAUSE).cloned(),
        }
    }

    /// Takes those of a span beneath the root, whose fields count if it is a generation.
    pub(super) fn add(&mut self, other: &Self, is_generation: bool) {
        if is_generation && self.fields.len() + other.fields.len() <= MAX_FIELDS {
            self.fields += &other.fields;
        }
        self.is_fatal |=
            is_generation && other.failure.as_ref().is_some_and(|it| it.message.is_some());
        let is_earlier = |failure: &&Failure| {
            failure.message.is_some()
                && self.failure.as_ref().is_none_or(|it| failure.end <= it.end)
        };
        if let Some(failure) = other.failure.as_ref().filter(is_earlier) {
            self.failure = Some(failure.clone());
        }
    }
}
