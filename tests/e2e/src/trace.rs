//! Spans as OpenTelemetry's own crate decodes them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::span::Link;
use prost::Message;
use serde_json::{Value, json};

/// A span, with its values as JSON so that they compare with literals.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the fields are OTLP's")]
pub struct Span {
    pub trace_id: u128,
    pub id: u64,
    pub parent: u64,
    pub scope: String,
    pub name: String,
    pub start: u64,
    pub end: u64,
    pub attributes: Value,
    pub events: Vec<(String, Value)>,
    pub error: Option<String>,
    /// The trace id, span id and attributes of each.
    pub links: Vec<(u128, u64, Value)>,
    pub kind: i32,
    pub flags: u32,
    pub trace_state: String,
    /// The W3C flags and the `tracestate` of each link.
    pub link_states: Vec<(u8, String)>,
    pub resource: Arc<Value>,
}

/// All spans of a run, in order of their start.
#[derive(Debug)]
pub struct Trace {
    /// The spans.
    pub spans: Vec<Span>,
    by_id: HashMap<u64, usize>,
}

impl Trace {
    /// Reads a `.jsonl` or an `.otlp` file.
    pub fn read(path: &Path) -> Self {
        let bytes =
            std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        if path.extension().is_some_and(|extension| extension == "jsonl") {
            let lines = str::from_utf8(&bytes).unwrap().lines();
            return Self::from_requests(lines.map(|line| serde_json::from_str(line).unwrap()));
        }
        let mut rest = &bytes[..];
        Self::from_requests(std::iter::from_fn(|| {
            let length = u32::from_be_bytes(rest.split_off(..rest.len().min(4))?.try_into().ok()?);
            Some(Message::decode(rest.split_off(..length as usize).unwrap()).unwrap())
        }))
    }

    /// Flattens requests, and asserts that no id is used twice.
    pub fn from_requests(requests: impl IntoIterator<Item = ExportTraceServiceRequest>) -> Self {
        let mut spans = Vec::new();
        for group in requests.into_iter().flat_map(|request| request.resource_spans) {
            let resource = Arc::new(object(group.resource.unwrap().attributes));
            for scope in group.scope_spans {
                let scope_name = scope.scope.unwrap().name;
                spans.extend(scope.spans.into_iter().map(|span| {
                    Span {
                        trace_id: u128::from_be_bytes(span.trace_id.try_into().unwrap()),
                        id: u64::from_be_bytes(span.span_id.try_into().unwrap()),
                        parent: span.parent_span_id.try_into().map_or(0, u64::from_be_bytes),
                        scope: scope_name.clone(),
                        name: span.name,
                        start: span.start_time_unix_nano,
                        end: span.end_time_unix_nano,
                        attributes: object(span.attributes),
                        events: span
                            .events
                            .into_iter()
                            .map(|event| (event.name, object(event.attributes)))
                            .collect(),
                        error: span
                            .status
                            .filter(|status| status.code == 2)
                            .map(|status| status.message),
                        link_states: (span.links.iter())
                            .map(|link| (link.flags as u8, link.trace_state.clone()))
                            .collect(),
                        trace_state: span.trace_state,
                        links: span.links.into_iter().map(link).collect(),
                        kind: span.kind,
                        flags: span.flags,
                        resource: Arc::clone(&resource),
                    }
                }));
            }
        }
        Self::from_spans(spans)
    }

    /// The trace without the host's calls of a GPU's interface.
    pub fn without_calls(&self) -> Self {
        let is_call = |span: &&Span| span.scope == "kernspan.api";
        let work: Vec<_> = self.spans.iter().filter(|span| !is_call(span)).collect();
        let parents: BTreeSet<_> = work.iter().map(|span| span.parent).collect();
        let had_only_calls =
            |span: &Span| span.name == "unmarked device work" && !parents.contains(&span.id);
        Self::from_spans(work.into_iter().filter(|span| !had_only_calls(span)).cloned().collect())
    }

    fn from_spans(mut spans: Vec<Span>) -> Self {
        spans.sort_by_key(|span| span.start);
        let by_id: HashMap<_, _> =
            spans.iter().enumerate().map(|(index, span)| (span.id, index)).collect();
        assert_eq!(by_id.len(), spans.len(), "a span id is used twice");
        Self { spans, by_id }
    }

    /// The one span of this name.
    #[track_caller]
    pub fn one(&self, name: &str) -> &Span {
        let found: Vec<_> = self.named(name).collect();
        assert_eq!(found.len(), 1, "spans named {name:?}");
        found[0]
    }

    /// All spans of this name.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(move |span| span.name == name)
    }

    /// All spans of this scope.
    pub fn in_scope(&self, scope: &str) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(move |span| span.scope == scope)
    }

    /// A span's parent, if it is here. Asserts that both are in one trace.
    pub fn parent(&self, span: &Span) -> Option<&Span> {
        let parent = &self.spans[*self.by_id.get(&span.parent)?];
        assert_eq!(
            parent.trace_id, span.trace_id,
            "{} is not in the trace of {}",
            span.name, parent.name
        );
        Some(parent)
    }

    /// How many trace ids there are.
    pub fn trace_count(&self) -> usize {
        self.spans.iter().map(|span| span.trace_id).collect::<BTreeSet<_>>().len()
    }

    /// The traces that have spans of some kind, and how many each has.
    pub fn matches(&self, is_of_kind: impl Fn(&Span) -> bool) -> BTreeMap<u128, u64> {
        let mut counts = BTreeMap::new();
        for span in self.spans.iter().filter(|span| is_of_kind(span)) {
            *counts.entry(span.trace_id).or_default() += 1;
        }
        counts
    }

    /// The forest on one line, as in `a(b, c(d)), e`. `^` marks a span whose parent is not here.
    pub fn shape(&self) -> String {
        let mut children: BTreeMap<u64, Vec<&Span>> = BTreeMap::new();
        for span in &self.spans {
            children.entry(self.parent(span).map_or(0, |parent| parent.id)).or_default().push(span);
        }
        shape_under(0, &children).unwrap_or_default()
    }
}

fn shape_under(parent: u64, children: &BTreeMap<u64, Vec<&Span>>) -> Option<String> {
    let shapes = children.get(&parent)?.iter().map(|span| {
        let mark = if parent != span.parent { "^" } else { "" };
        let below = shape_under(span.id, children).map(|below| format!("({below})"));
        format!("{mark}{}{}", span.name, below.unwrap_or_default())
    });
    Some(shapes.collect::<Vec<_>>().join(", "))
}

fn link(link: Link) -> (u128, u64, Value) {
    let trace_id = u128::from_be_bytes(link.trace_id.try_into().unwrap());
    (trace_id, u64::from_be_bytes(link.span_id.try_into().unwrap()), object(link.attributes))
}

fn object(attributes: Vec<KeyValue>) -> Value {
    let count = attributes.len();
    let map: serde_json::Map<_, _> =
        attributes.into_iter().map(|pair| (pair.key, plain(pair.value.unwrap()))).collect();
    assert_eq!(map.len(), count, "a key is used twice");
    map.into()
}

fn plain(value: AnyValue) -> Value {
    let Some(value) = value.value else { return Value::Null };
    match value {
        any_value::Value::StringValue(text) => json!(text),
        any_value::Value::BoolValue(flag) => json!(flag),
        any_value::Value::IntValue(number) => json!(number),
        any_value::Value::DoubleValue(number) => json!(number),
        any_value::Value::ArrayValue(list) => list.values.into_iter().map(plain).collect(),
        other => panic!("unexpected value {other:?}"),
    }
}
