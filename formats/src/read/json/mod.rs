//! OTLP JSON, a span at a time, so that one document may be of any size.

mod model;
mod scalars;

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};

use kernspan_model::{Span, Text};
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;

use super::batch::{Batch, Names};
use super::{MAX_JSON_BYTES, Stop};
use model::{JsonResource, JsonScope, JsonSpan};

pub(super) fn read(input: impl Read, batch: &mut Batch<'_>) -> Result<(), Stop> {
    let unsettled = Cell::new(0);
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
        has_traces: false,
        has_others: false,
    };
    // `end` fails for as long as more than white space follows.
    while let Err(error) = parser.end() {
        let outcome = match error.classify() {
            Category::Io => Err(error),
            _ => Part(Level::Request, &mut state).deserialize(&mut parser),
        };
        state.release();
        outcome.map_err(stop)?;
    }
    if state.has_others && !state.has_traces {
        return Err(Stop::Invalid("it is JSON, but not OTLP traces: no \"resourceSpans\"".into()));
    }
    Ok(())
}

fn stop(error: serde_json::Error) -> Stop {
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
                "recursion limit exceeded" => super::TOO_DEEP,
                cause => cause,
            };
            Stop::Invalid(format!("not OTLP JSON{place}: {cause:.200}"))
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
    has_traces: bool,
    has_others: bool,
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

/// The names of the specification, of protobuf's own JSON, and of OTLP before 1.0.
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
                    state.has_traces = true;
                    map.next_value_seed(Part(Level::ResourceSpans, state))?;
                }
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
                (Level::ScopeSpans, Key::Spans) => map.next_value_seed(Spans(state))?,
                _ => {
                    state.has_others = true;
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        match level {
            Level::ScopeSpans if !state.has_resource => state.give_scope(),
            _ => state.release(),
        }
        Ok(())
    }
}

struct Spans<'s, 'a, 'b>(&'s mut State<'a, 'b>);

impl<'de> Visitor<'de> for Spans<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of spans")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Self(state) = self;
        while let Some(span) = list.next_element::<JsonSpan>()? {
            state.held.push(span.convert(&mut state.names).map_err(de::Error::custom)?);
            if state.has_resource && state.scope.is_some() {
                state.release();
            }
        }
        Ok(())
    }
}
