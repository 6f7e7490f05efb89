//! What is known of a request in words: its fields, its failure and its recorded cause.

use std::fmt::Write;

use kernspan_probe::printable;

use crate::{Span, Text, Value, keys};

/// What the fields of one request may take, in bytes.
const MAX_FIELDS: usize = 1_000;
/// In characters.
const MAX_TEXT: usize = 200;

/// Those of a request, or what one of its spans adds to them.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// The fields of its root and of its generations, as `key=value` with one on each line. It is empty
    /// unless the finder [keeps fields](super::RequestFinder::with_fields).
    pub fields: String,
    /// That of the span that failed first.
    pub failure: Option<Failure>,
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
    /// Whether the root or a generation failed too. After any other error, the request went on.
    pub is_fatal: bool,
    end: u64,
}

impl Failure {
    /// Its message, or what it means to have none.
    pub fn text(&self) -> &str {
        self.message.as_deref().unwrap_or("still open when its process or the recording ended")
    }
}

impl Details {
    /// `None` if `span` has nothing to add.
    #[inline]
    pub(super) fn of(span: &Span, may_be_root: bool, keeps_fields: bool) -> Option<Box<Self>> {
        let has = |key| span.attribute(key).is_some();
        let has_fields = keeps_fields
            && !span.attributes.is_empty()
            && (may_be_root || has(keys::GEN_AI_OPERATION));
        let has_more =
            span.error.is_some() || may_be_root && (has(keys::UNFINISHED) || has(keys::SLOW_CAUSE));
        (has_fields || has_more).then(|| Box::new(Self::read(span, has_fields)))
    }

    /// Whether the request failed, and did not go on.
    pub fn has_failed(&self) -> bool {
        self.failure.as_ref().is_some_and(|it| it.is_fatal)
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
                is_fatal: true,
                end: span.end,
            }),
            cause: text(keys::SLOW_CAUSE).cloned(),
        }
    }

    /// Takes those of a span beneath the root, whose fields count if it is a generation.
    pub(super) fn add(&mut self, other: &Self, is_generation: bool) {
        if is_generation && self.fields.len() + other.fields.len() <= MAX_FIELDS {
            self.fields += &other.fields;
        }
        let Some(error) = other.failure.as_ref().filter(|it| it.message.is_some()) else { return };
        let is_fatal = self.has_failed() || is_generation;
        let first = self.failure.take().filter(|it| it.end < error.end);
        self.failure = Some(Failure { is_fatal, ..first.unwrap_or_else(|| error.clone()) });
    }
}
