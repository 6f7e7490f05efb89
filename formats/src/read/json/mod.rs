//! JSON, a span at a time, so that one document may be of any size. It is OTLP, OTLP inside an answer
//! of Tempo or Jaeger, or Jaeger's own format.

mod answer;
mod jaeger;
mod model;
mod scalars;

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};

use answer::Answer;
use kernspan_model::{Span, Text};
use model::{JsonResource, JsonScope, JsonSpan};
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;

use super::batch::{Batch, Names};
use super::error::Stop;
use super::limits::{MAX_JSON_BYTES, TOO_DEEP};

pub(super) fn read(input: &mut dyn Read, batch: &mut Batch<'_>) -> Result<(), Stop> {
    let (unsettled, spans_before) = (Cell::new(0), batch.count());
    let input = BufReader::with_capacity(1 << 16, Limited { inner: input, unsettled: &unsettled });
    let mut parser = serde_json::Deserializer::from_reader(input);
    let mut state = State {
        batch,
        unsettled: &unsettled,
        names: Names::default(),
        has_resource: false,
        scope: None,
        held: Vec::new(),
        scoped: 0,
        jaeger: jaeger::Trace::default(),
        is_jaeger: false,
        answer: Answer::default(),
    };
    // `end` fails for as long as more than white space follows.
    while let Err(error) = parser.end() {
        let outcome = match error.classify() {
            Category::Io => Err(error),
            _ => Part(Level::Request, &mut state).deserialize(&mut parser),
        };
        state.release();
        state.jaeger.release(state.batch);
        let format = if std::mem::take(&mut state.is_jaeger) { "Jaeger's" } else { "OTLP" };
        outcome.map_err(|error| stop(error, format))?;
    }
    state.answer.verdict(state.batch.count() > spans_before)
}

fn stop(error: serde_json::Error, format: &str) -> Stop {
    match error.classify() {
        Category::Eof => Stop::CutShort,
        Category::Io if error.io_error_kind() == Some(io::ErrorKind::UnexpectedEof) => {
            Stop::CutShort
        }
        Category::Io => Stop::Invalid(error.to_string()),
        Category::Syntax | Category::Data => {
            let place = format!(" at line {} column {}", error.line(), error.column());
            let cause = error.to_string();
            let cause = match cause.strip_suffix(&place).unwrap_or(&cause) {
                "recursion limit exceeded" => TOO_DEEP,
                cause => cause,
            };
            Stop::Invalid(format!("not {format} JSON{place}: {cause:.200}"))
        }
    }
}

/// Fails once too much has been read that is still held in memory.
struct Limited<'a, R> {
    inner: R,
    unsettled: &'a Cell<usize>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unsettled.get() > MAX_JSON_BYTES {
            let limit = MAX_JSON_BYTES >> 20;
            return Err(io::Error::other(format!("no whole span in the limit of {limit} MiB")));
        }
        let len = self.inner.read(buffer)?;
        self.unsettled.set(self.unsettled.get() + len);
        Ok(len)
    }
}

struct State<'a, 'b> {
    batch: &'a mut Batch<'b>,
    unsettled: &'a Cell<usize>,
    names: Names,
    has_resource: bool,
    /// Its name and version.
    scope: Option<(Text, Text)>,
    /// Spans that came before their scope or resource, and their numbers of items.
    held: Vec<(Span, usize)>,
    /// How many of those have their scope.
    scoped: usize,
    jaeger: jaeger::Trace,
    /// Whether the document has had spans in Jaeger's format.
    is_jaeger: bool,
    answer: Answer,
}

impl State<'_, '_> {
    fn give_scope(&mut self) {
        let (name, version) = self.scope.get_or_insert_default();
        for (span, _) in &mut self.held[self.scoped..] {
            span.scope = name.clone();
            if !version.is_empty() {
                span.extras.get_or_insert_default().scope_version = version.clone();
            }
        }
        self.scoped = self.held.len();
    }

    /// Passes on the spans that are held, with as much as is known of their scope and resource.
    fn release(&mut self) {
        self.give_scope();
        if !self.has_resource && !self.held.is_empty() {
            self.batch.set_resource(Vec::new());
        }
        for (span, items) in self.held.drain(..) {
            *self.batch.place() = span;
            self.batch.commit(items);
        }
        self.scoped = 0;
        self.unsettled.set(0);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Request,
    ResourceSpans,
    ScopeSpans,
}

/// The names of the specification, of protobuf's own JSON, of OTLP before 1.0, and of backends.
#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Key {
    #[serde(alias = "resource_spans", alias = "batches")]
    ResourceSpans,
    Resource,
    #[serde(alias = "scope_spans", alias = "instrumentationLibrarySpans")]
    ScopeSpans,
    #[serde(alias = "instrumentationLibrary")]
    Scope,
    Spans,
    /// Around the spans in Tempo's API v2, Jaeger's API v3, and the API of Jaeger's UI.
    #[serde(rename = "trace", alias = "result", alias = "data")]
    Envelope,
    Processes,
    Traces,
    #[serde(alias = "errors")]
    Error,
    Status,
    Message,
    #[serde(other)]
    Other,
}

/// Makes a visitor that takes any JSON value its own seed.
macro_rules! seed {
    ($visitor:ident) => {
        impl<'de> DeserializeSeed<'de> for $visitor<'_, '_, '_> {
            type Value = ();

            fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
                parser.deserialize_any(self)
            }
        }
    };
}
seed!(Part);
seed!(Spans);

/// One message of a level, or a list of them.
struct Part<'s, 'a, 'b>(Level, &'s mut State<'a, 'b>);

impl<'de> Visitor<'de> for Part<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Level::Request => "an object with \"resourceSpans\"",
            Level::ResourceSpans => "objects with \"scopeSpans\"",
            Level::ScopeSpans => "objects with \"spans\"",
        })
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Part(self.0, self.1))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(level, state) = self;
        match level {
            Level::Request => {}
            Level::ResourceSpans => state.has_resource = false,
            Level::ScopeSpans => state.scope = None,
        }
        while let Some(key) = map.next_key()? {
            match (level, key) {
                (Level::Request, Key::ResourceSpans) => {
                    state.answer.has_otlp = true;
                    map.next_value_seed(Part(Level::ResourceSpans, state))?;
                }
                (Level::Request, Key::Envelope) => {
                    state.answer.has_envelope = true;
                    map.next_value_seed(Part(Level::Request, state))?;
                }
                (Level::Request, Key::Spans) => {
                    (state.is_jaeger, state.answer.has_others) = (true, true);
                    map.next_value_seed(Spans(level, state))?;
                }
                (Level::Request, Key::Processes) => {
                    state.answer.has_others = true;
                    let processes = map.next_value::<Option<_>>()?.unwrap_or_default();
                    let added = state.jaeger.add_processes(processes, &mut state.names);
                    added.map_err(de::Error::custom)?;
                }
                (Level::Request, Key::Error) => state.answer.set_error(&map.next_value()?),
                (Level::Request, Key::Status) => state.answer.set_status(&map.next_value()?),
                (Level::Request, Key::Message) => state.answer.set_message(&map.next_value()?),
                (Level::ResourceSpans, Key::Resource) => {
                    let resource = map.next_value::<Option<JsonResource>>()?.unwrap_or_default();
                    let attributes = resource.convert(&mut state.names);
                    state.batch.set_resource(attributes.map_err(de::Error::custom)?);
                    state.has_resource = true;
                }
                (Level::ResourceSpans, Key::ScopeSpans) => {
                    map.next_value_seed(Part(Level::ScopeSpans, state))?;
                }
                (Level::ScopeSpans, Key::Scope) => {
                    let scope = map.next_value::<Option<JsonScope>>()?.unwrap_or_default();
                    state.scope = Some(scope.convert(&mut state.names));
                }
                (Level::ScopeSpans, Key::Spans) => map.next_value_seed(Spans(level, state))?,
                (_, key) => {
                    state.answer.has_others = true;
                    state.answer.has_search_results |= matches!(key, Key::Traces);
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        match level {
            Level::ScopeSpans if !state.has_resource => state.give_scope(),
            _ => state.release(),
        }
        if level == Level::Request {
            state.jaeger.release(state.batch);
        }
        Ok(())
    }
}

/// The spans of a scope, or at the top level those of a trace in Jaeger's format.
struct Spans<'s, 'a, 'b>(Level, &'s mut State<'a, 'b>);

impl<'de> Visitor<'de> for Spans<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of spans")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Self(level, state) = self;
        if level == Level::Request {
            while let Some(span) = list.next_element()? {
                state.jaeger.add_span(span, &mut state.names).map_err(de::Error::custom)?;
                state.unsettled.set(0);
            }
            return Ok(());
        }
        while let Some(span) = list.next_element::<JsonSpan>()? {
            state.held.push(span.convert(&mut state.names).map_err(de::Error::custom)?);
            if state.has_resource && state.scope.is_some() {
                state.release();
            }
        }
        Ok(())
    }
}
