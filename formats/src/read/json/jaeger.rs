//! Jaeger's own JSON, which its UI downloads and `/api/traces` answers with.
//!
//! Jaeger keeps OTLP's scope, kind and status as tags, and lists as JSON text. This undoes that.

use std::collections::BTreeMap;

use kernspan_model::{Attribute, Event, Link, Span, Text, Value, keys};
use serde::Deserialize;
use serde_json::Value as Json;

use super::scalars::{Any, Base64, Bytes, Scalar};
use crate::read::batch::{self, Batch, Loose, Names};
use crate::read::limits::{MAX_JAEGER_TRACE_BYTES, MAX_NESTING, TOO_DEEP};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a span")]
pub(super) struct JaegerSpan {
    #[serde(rename = "traceID")]
    trace_id: Any<Hex>,
    #[serde(rename = "spanID")]
    span_id: Any<Hex>,
    /// Only old versions have it.
    #[serde(rename = "parentSpanID")]
    parent_span_id: Any<Hex>,
    operation_name: Bytes,
    references: Option<Vec<Reference>>,
    start_time: Any<Micros>,
    duration: Any<Micros>,
    tags: Option<Vec<Tag>>,
    logs: Option<Vec<Log>>,
    #[serde(rename = "processID")]
    process_id: Option<String>,
    /// In place of `process_id`, in Jaeger's storage and in what its UI has loaded.
    process: Option<Process>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a reference")]
struct Reference {
    #[serde(rename = "refType")]
    kind: Bytes,
    #[serde(rename = "traceID")]
    trace_id: Any<Hex>,
    #[serde(rename = "spanID")]
    span_id: Any<Hex>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a log")]
struct Log {
    timestamp: Any<Micros>,
    fields: Option<Vec<Tag>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a process")]
pub(super) struct Process {
    service_name: Option<String>,
    tags: Option<Vec<Tag>>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with \"key\" and \"value\"")]
struct Tag {
    key: Bytes,
    #[serde(rename = "type")]
    kind: Bytes,
    value: Json,
}

/// An id, perhaps without its leading zeros.
#[derive(Default)]
struct Hex(u128);

impl Scalar for Hex {
    const EXPECTED: &str = "an id of up to 32 hex digits";

    fn from_text(text: &str) -> Option<Self> {
        if text.is_empty() { Some(0) } else { u128::from_str_radix(text, 16).ok() }.map(Self)
    }
}

impl Hex {
    fn span_id(&self) -> Result<u64, &'static str> {
        self.0.try_into().map_err(|_| "a span id has more than 16 hex digits")
    }
}

/// Microseconds, held as nanoseconds. `None` if they are out of range: Jaeger writes a negative
/// duration as a huge one.
struct Micros(Option<u64>);

impl Default for Micros {
    fn default() -> Self {
        Self(Some(0))
    }
}

impl Scalar for Micros {
    const EXPECTED: &str = "a whole number of microseconds";

    fn from_text(text: &str) -> Option<Self> {
        Self::from_integer(text.parse().ok()?)
    }

    fn from_integer(number: i128) -> Option<Self> {
        Some(Self(number.saturating_mul(1000).try_into().ok()))
    }
}

/// The spans of one trace, which wait for its processes.
#[derive(Default)]
pub(super) struct Trace {
    /// By process id.
    spans: BTreeMap<String, Vec<Span>>,
    resources: BTreeMap<String, Vec<Attribute>>,
    bytes: usize,
}

impl Trace {
    pub fn add_span(&mut self, mut span: JaegerSpan, names: &mut Names) -> Result<(), String> {
        let mut id = span.process_id.take().unwrap_or_default();
        if let Some(process) = span.process.take() {
            let attributes = process.convert(names)?;
            id = format!("{attributes:?}");
            self.resources.insert(id.clone(), attributes);
        }
        let span = span.convert(names)?;
        self.bytes += span.bytes() + if self.spans.contains_key(&id) { 0 } else { 4 * id.len() };
        if self.bytes > MAX_JAEGER_TRACE_BYTES {
            let limit = MAX_JAEGER_TRACE_BYTES >> 20;
            return Err(format!("a trace takes more than the limit of {limit} MiB"));
        }
        self.spans.entry(id).or_default().push(span);
        Ok(())
    }

    pub fn add_processes(
        &mut self,
        processes: BTreeMap<String, Process>,
        names: &mut Names,
    ) -> Result<(), &'static str> {
        for (id, process) in processes {
            self.resources.insert(id, process.convert(names)?);
        }
        Ok(())
    }

    /// Passes the spans on. In a file that is cut short, their processes may be unknown.
    pub fn release(&mut self, batch: &mut Batch<'_>) {
        let Self { spans, mut resources, .. } = std::mem::take(self);
        for (id, spans) in spans {
            batch.set_resource(resources.remove(&id).unwrap_or_default());
            for span in spans {
                let items = span.bytes() / 64;
                *batch.place() = span;
                batch.commit(items);
            }
        }
    }
}

impl Process {
    fn convert(self, names: &mut Names) -> Result<Vec<Attribute>, &'static str> {
        let mut attributes = attributes(self.tags, names)?;
        if let Some(name) = self.service_name {
            attributes.retain(|(key, _)| key != keys::SERVICE_NAME);
            attributes.insert(0, (keys::SERVICE_NAME.into(), Value::Text(name.into())));
        }
        Ok(attributes)
    }
}

impl JaegerSpan {
    fn convert(self, names: &mut Names) -> Result<Span, &'static str> {
        let (trace_id, start) = (self.trace_id.0.0, self.start_time.0.0.unwrap_or(0));
        let mut span = Span {
            parent: self.parent_span_id.0.span_id()?,
            name: names.text(&self.operation_name.0),
            start,
            end: self.duration.0.0.and_then(|it| start.checked_add(it)).unwrap_or(0),
            ..Span::default()
        };

        // As in Jaeger: the first CHILD_OF in the same trace, or else the first FOLLOWS_FROM there.
        let mut references = self.references.unwrap_or_default();
        let in_trace = references.iter().enumerate().filter(|(_, it)| it.trace_id.0.0 == trace_id);
        let parent = in_trace.min_by_key(|(_, it)| it.kind.0 != b"CHILD_OF");
        if let Some((index, reference)) = parent
            && [0, reference.span_id.0.span_id()?].contains(&span.parent)
        {
            span.parent = references.remove(index).span_id.0.span_id()?;
        }
        for Reference { trace_id, span_id, .. } in references {
            let context = batch::context(trace_id.0.0, span_id.0.span_id()?, 0);
            span.links.push(Link { context, ..Link::default() });
        }

        for Log { timestamp, fields } in self.logs.into_iter().flatten() {
            let mut attributes = attributes(fields, names)?;
            let find =
                |key| attributes.iter().position(|it| it.0 == key && it.1.as_text().is_some());
            let name = find("event").or(find("message")).map(|index| attributes.remove(index).1);
            let name = name.as_ref().and_then(Value::as_text).cloned().unwrap_or_default();
            let time = timestamp.0.0.unwrap_or(0);
            span.events.push(Event { name, time, attributes, dropped_attributes: 0 });
        }

        let mut loose = Loose { trace_id, span_id: self.span_id.0.span_id()?, ..Loose::default() };
        for (key, value) in attributes(self.tags, names)? {
            if !take_field(&key, &value, &mut span, &mut loose, names) {
                batch::add_attribute(&mut span, key, value);
            }
        }
        loose.apply(&mut span)?;
        Ok(span)
    }
}

/// False unless the tag stands for a field of OTLP, or is Jaeger's own.
fn take_field(
    key: &str,
    value: &Value,
    span: &mut Span,
    loose: &mut Loose,
    names: &mut Names,
) -> bool {
    const KINDS: [&str; 6] =
        ["unspecified", "internal", "server", "client", "producer", "consumer"];
    let text = match value {
        Value::Text(text) => &**text,
        Value::Bool(true) if key == "error" => "true",
        _ => return false,
    };
    match (key, text) {
        ("otel.scope.name" | "otel.library.name", _) => span.scope = names.text(text.as_bytes()),
        ("otel.scope.version" | "otel.library.version", _) => {
            loose.extras.scope_version = names.text(text.as_bytes());
        }
        ("span.kind", _) => match KINDS.iter().position(|kind| *kind == text) {
            Some(kind) => loose.extras.kind = kind as u8,
            None => return false,
        },
        ("error", "true") | ("otel.status_code", "ERROR") => loose.status_code = 2,
        ("otel.status_code", "OK") => loose.status_code = loose.status_code.max(1),
        ("otel.status_description", _) => loose.status_message = text.to_owned().into(),
        ("w3c.tracestate", _) => span.trace_state = text.as_bytes().into(),
        ("internal.span.format", _) => {}
        _ => return false,
    }
    true
}

fn attributes(tags: Option<Vec<Tag>>, names: &mut Names) -> Result<Vec<Attribute>, &'static str> {
    let attribute = |Tag { key, kind, value }| {
        let key = names.text(&key.0);
        // Jaeger writes large integers as text, and some of its stores write every value so.
        let typed = match (&kind.0[..], &value) {
            (b"int64", Json::String(text)) => text.parse().ok().map(Value::Int),
            (b"bool", Json::String(text)) => text.parse().ok().map(Value::Bool),
            (b"float64", Json::String(text)) => text.parse().ok().map(Value::Float),
            (b"float64", number) => number.as_f64().map(Value::Float),
            (b"binary", Json::String(text)) => Base64::from_text(text).map(|it| Value::Bytes(it.0)),
            (_, Json::String(text)) => restored(&key, text),
            _ => None,
        };
        Ok((key, typed.map_or_else(|| convert(value, 0), Ok)?))
    };
    tags.into_iter().flatten().map(attribute).collect()
}

/// The list, integer or flag that one of our own attributes was before it became this text. Other
/// attributes stay text, since they may always have been.
fn restored(key: &str, text: &str) -> Option<Value> {
    let is_ours = ["gpu.", "kernspan."].iter().any(|prefix| key.starts_with(prefix))
        || [keys::PROCESS_PID, keys::THREAD_ID].contains(&key);
    let is_text = [".name", ".uuid", ".symbol", ".domain"].iter().any(|end| key.ends_with(end));
    if !is_ours || is_text {
        return None;
    }
    let value = convert(serde_json::from_str(text).ok()?, 0).ok()?;
    matches!(value, Value::List(_) | Value::Triple(_) | Value::Int(_) | Value::Bool(_))
        .then_some(value)
}

fn convert(json: Json, depth: usize) -> Result<Value, &'static str> {
    Ok(match json {
        Json::Null => Value::Empty,
        Json::Bool(flag) => Value::Bool(flag),
        Json::Number(number) => match number.as_i64() {
            Some(number) => Value::Int(number),
            None => number.as_f64().map_or(Value::Empty, Value::Float),
        },
        Json::String(text) => Value::Text(text.into()),
        _ if depth == MAX_NESTING => return Err(TOO_DEEP),
        Json::Array(items) => batch::list(
            items.into_iter().map(|it| convert(it, depth + 1)).collect::<Result<_, _>>()?,
        ),
        Json::Object(entries) => {
            let entry = |(key, value)| convert(value, depth + 1).map(|it| (Text::Owned(key), it));
            Value::Map(entries.into_iter().map(entry).collect::<Result<_, _>>()?)
        }
    })
}
