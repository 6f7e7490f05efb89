//! Trace files as other writers, editors and accidents leave them.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use kernspan_formats::read::{Contents, TraceFile};
use kernspan_model::{Cause, Event, Extras, Link, Resource, Span, Value};
use kernspan_probe::SpanContext;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use proptest::prelude::*;
use prost::Message;
use serde_json::json;

type Spans = Vec<(Arc<Resource>, Span)>;

fn read_path(path: &Path) -> Result<(Spans, Contents), String> {
    let mut all = Vec::new();
    let contents = TraceFile::open(path).and_then(|mut file| {
        file.read(|resource, spans, _| {
            all.extend(spans.iter().map(|span| (Arc::clone(resource), Span::clone(span))));
        })
    });
    contents.map(|contents| (all, contents)).map_err(|error| error.to_string())
}

fn read(bytes: impl AsRef<[u8]>) -> Result<(Spans, Contents), String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read_path(file.path())
}

fn request(ids: std::ops::Range<u64>) -> serde_json::Value {
    let span = |id: u64| {
        json!({
            "traceId": "0af7651916cd43dd8448eb211c80319c", "spanId": format!("{:016x}", 0xab00 + id),
            "name": "step", "kind": 2, "startTimeUnixNano": "1700000000000000001",
            "endTimeUnixNano": "1700000000000000901", "status": {"code": 2, "message": "no"},
            "attributes": [{"key": "thread.id", "value": {"intValue": "7"}}],
        })
    };
    let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": "s"}}]});
    let spans: Vec<_> = ids.map(span).collect();
    json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": "d"}, "spans": spans}]}]})
}

fn protobuf(request: &serde_json::Value) -> Vec<u8> {
    serde_json::from_str::<ExportTraceServiceRequest>(&request.to_string()).unwrap().encode_to_vec()
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_be_bytes(), message].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// An answer of Tempo's API v2 in protobuf: the trace, and metrics.
fn tempo(request: &[u8]) -> Vec<u8> {
    let mut answer = vec![b'\n'];
    prost::encode_length_delimiter(request.len(), &mut answer).unwrap();
    [&answer, request, b"\x12\x02\x08\x01"].concat()
}

/// Four spans in each layout.
fn layouts() -> [Vec<u8>; 4] {
    let (first, second) = (request(0..2), request(2..4));
    [
        format!("{first}\n{second}\n").into(),
        format!("{:#}", request(0..4)).into(),
        [framed(&protobuf(&first)), framed(&protobuf(&second))].concat(),
        [protobuf(&first), protobuf(&second)].concat(),
    ]
}

#[test]
fn every_spelling_gives_the_same_spans() {
    let (expected, _) = read(&layouts()[0]).unwrap();
    let (resource, span) = &expected[3];
    assert_eq!(resource.attributes, [("service.name".into(), Value::Text("s".into()))]);
    assert_eq!((&*span.scope, &*span.name, span.thread, span.duration()), ("d", "step", 7, 900));
    assert_eq!((span.context.span, span.extras().kind), (0xab03, 2));
    assert_eq!(span.error.as_deref(), Some("no"));
    assert!(Arc::ptr_eq(&expected[0].0, resource));

    let lines = String::from_utf8(layouts()[0].clone()).unwrap();
    let one = request(0..4);
    let group = &one["resourceSpans"][0];
    let (resource, spans) = (&group["resource"], &group["scopeSpans"][0]["spans"]);
    let texts = [
        format!("\u{feff}\r\n{}\r\n  \r\n", lines.replace('\n', "\r\n\r\n")),
        format!("\n{one:#}"),
        format!("[{one}]"),
        format!("{{\"resourceMetrics\":[{{}}]}}\n{{}}\n{lines}"),
        format!(
            r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":{spans},"scope":{{"name":"d"}}}}],"resource":{resource}}}]}}"#
        ),
        lines.replace("0af7651916cd43dd8448eb211c80319c", "0AF7651916CD43DD8448EB211C80319C"),
        lines.replace("0af7651916cd43dd8448eb211c80319c", "CvdlGRbNQ92ESOshHIAxnA=="),
        lines.replace("\"1700000000000000001\"", "1700000000000000001").replace("\"7\"", "7"),
        lines.replace("\"kind\":2", r#""kind":"SPAN_KIND_SERVER","new":[{"a":1}],"events":null"#),
        lines.replace("\"code\":2", "\"code\":\"STATUS_CODE_ERROR\""),
        lines.replace("\"kind\":2", "\"kind\":\"2\",\"parentSpanId\":\"\""),
        lines.replace("resourceSpans", "resource_spans").replace("spanId", "span_id"),
        lines.replace("resourceSpans", "batches"),
        json!({"trace": one, "metrics": {"inspectedBytes": "1"}, "status": "COMPLETE"}).to_string(),
        format!("{}\n{}", json!({"result": request(0..1)}), json!({"result": request(1..4)})),
        json!([{"result": request(0..1)}, {"result": request(1..4)}]).to_string(),
    ];
    let unknown_field = [protobuf(&one), vec![0x78, 1]].concat();
    let others = [
        framed(&unknown_field),
        tempo(&protobuf(&one)),
        [0..3, 3..4].map(|ids| tempo(&protobuf(&request(ids)))).concat(),
        [0..3, 3..4].map(|ids| framed(request(ids).to_string().as_bytes())).concat(),
    ];
    for bytes in texts.map(Vec::from).into_iter().chain(layouts()).chain(others) {
        let (first, second) = bytes.split_at(bytes.len() / 2);
        let skippable_frame = b"\x50\x2a\x4d\x18\x01\0\0\0!".to_vec();
        for bytes in [
            gzip(&bytes),
            [gzip(first), gzip(second)].concat(),
            zstd(&bytes),
            [skippable_frame, zstd(first), zstd(second)].concat(),
            bytes.clone(),
        ] {
            let (spans, contents) = read(&bytes).unwrap();
            assert_eq!(spans, expected, "{}", String::from_utf8_lossy(&bytes));
            assert!(!contents.is_cut_short && contents.counts.exported == 4);
        }
    }
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_spans() {
    let (expected, _) = read(&layouts()[0]).unwrap();
    for (is_gzipped, bytes) in layouts().into_iter().flat_map(|it| [(true, gzip(&it)), (false, it)])
    {
        let (mut counts, mut unwarned) = (Vec::new(), 0);
        // The first bytes of a bare request look like text.
        for len in if is_gzipped { 60 } else { 24 }..bytes.len() {
            let (spans, contents) = read(&bytes[..len]).unwrap_or_else(|why| panic!("{len} {why}"));
            assert_eq!(spans, expected[..spans.len()]);
            counts.push(spans.len());
            unwarned += usize::from(!contents.is_cut_short);
        }
        assert!(counts.is_sorted());
        assert!(is_gzipped || (0..4).all(|count| counts.contains(&count)), "{counts:?}");
        // Only a cut between two messages cannot be seen.
        assert!(unwarned <= if is_gzipped { 0 } else { 3 }, "{unwarned}");
    }
}

#[test]
fn zstd_frames_and_tempos_protobuf_cut_anywhere_give_their_whole_spans() {
    let (expected, _) = read(&layouts()[0]).unwrap();
    let requests = [request(0..2), request(2..4)];
    let lines = requests.each_ref().map(|it| zstd(it.to_string().as_bytes()));
    let messages = requests.each_ref().map(|it| zstd(&protobuf(it)));
    for pieces in [
        lines.clone(),
        requests.each_ref().map(|it| zstd(&framed(&protobuf(it)))),
        // As the Collector's file exporter compresses.
        lines.map(|it| framed(&it)),
        messages.map(|it| framed(&it)),
        requests.each_ref().map(|it| tempo(&protobuf(it))),
    ] {
        let bytes = pieces.concat();
        let (spans, contents) = read(&bytes).unwrap();
        assert_eq!((spans, contents.is_cut_short), (expected.clone(), false));
        for len in 24..bytes.len() {
            let (spans, contents) = read(&bytes[..len]).unwrap_or_else(|why| panic!("{len} {why}"));
            assert_eq!(spans, expected[..spans.len()]);
            assert!(len < pieces[0].len() || spans.len() >= 2, "{len}");
            let is_between =
                len == pieces[0].len() || bytes[len..].starts_with(b"\x12\x02\x08\x01");
            assert_eq!(contents.is_cut_short, !is_between, "{len}");
        }
    }
}

fn jaeger_trace() -> serde_json::Value {
    let tag = |key: &str, kind: &str, value| json!({"key": key, "type": kind, "value": value});
    let text = |key, value: &str| tag(key, "string", json!(value));
    let reference = |kind, trace, span| json!({"refType": kind, "traceID": trace, "spanID": span});
    json!({
        "traceID": "a1",
        "spans": [{
            "traceID": "00000000000000a1", "spanID": "b2", "operationName": "gemm", "processID": "p2",
            "startTime": 1_700_000_000_000_001_u64, "duration": 9, "warnings": null,
            "references": [reference("FOLLOWS_FROM", "a1", "c3"), reference("CHILD_OF", "a1", "1")],
            "tags": [
                text("otel.scope.name", "kernspan.gpu"), text("otel.scope.version", "2"),
                text("span.kind", "client"), tag("error", "bool", json!(true)),
                text("otel.status_description", "no"), text("w3c.tracestate", "a=1"),
                text("internal.span.format", "otlp"), tag("thread.id", "int64", json!(7)),
                text("gpu.grid", "[128,1,1]"), text("gpu.stream.id", "7"), text("gpu.device.name", "7"),
                text("mine", "[1]"), tag("big", "int64", json!("9223372036854775807")),
                tag("ratio", "float64", json!(2)), tag("data", "binary", json!("AQI=")),
            ],
            "logs": [{"timestamp": 1_700_000_000_000_002_u64, "fields": [text("event", "hit"), text("by", "x")]}],
        }, {
            "traceID": "a1", "spanID": "1", "operationName": "request", "processID": "p1",
            "startTime": 1_700_000_000_000_000_u64, "duration": u64::MAX, "tags": null,
            "references": [reference("CHILD_OF", "ff", "5")],
        }],
        "processes": {
            "p1": {"serviceName": "front"},
            "p2": {"serviceName": "back", "tags": [tag("process.pid", "int64", json!(9))]},
        },
    })
}

#[test]
fn jaegers_tags_references_and_logs_become_otlps_fields_again() {
    let download = json!({"data": [jaeger_trace()], "total": 0, "errors": null});
    let (spans, contents) = read(format!("{download:#}")).unwrap();
    assert!(contents.counts.is_clean());
    assert_eq!(read(jaeger_trace().to_string()).unwrap().0, spans);
    let [(front, request), (back, kernel)] = &spans[..] else { panic!("{spans:?}") };
    let text = |key: &'static str, value: &'static str| (key.into(), Value::Text(value.into()));
    assert_eq!(front.attributes, [text("service.name", "front")]);
    assert_eq!(
        back.attributes,
        [text("service.name", "back"), ("process.pid".into(), Value::Int(9))]
    );
    assert_eq!((request.parent, request.links[0].context.trace), (0, [0, 0xff]));
    assert!(!request.has_possible_times(), "a negative duration");

    let (start, extras) =
        (1_700_000_000_000_001_000, Extras { kind: 3, scope_version: "2".into(), ..Extras::USUAL });
    let event = Event {
        name: "hit".into(),
        time: start + 1000,
        attributes: vec![text("by", "x")],
        ..Event::default()
    };
    let expected = Span {
        context: SpanContext::new(0xa1, 0xb2, true),
        trace_state: b"a=1"[..].into(),
        parent: 1,
        scope: "kernspan.gpu".into(),
        name: "gemm".into(),
        start,
        end: start + 9000,
        thread: 7,
        attributes: vec![
            ("gpu.grid".into(), Value::Triple([128, 1, 1])),
            ("gpu.stream.id".into(), Value::Int(7)),
            text("gpu.device.name", "7"),
            text("mine", "[1]"),
            ("big".into(), Value::Int(i64::MAX)),
            ("ratio".into(), Value::Float(2.0)),
            ("data".into(), Value::Bytes(vec![1, 2])),
        ],
        events: vec![event],
        error: Some("no".into()),
        links: vec![Link { context: SpanContext::new(0xa1, 0xc3, true), ..Link::default() }],
        extras: Some(extras.into()),
        ..Span::default()
    };
    assert_eq!(*kernel, expected);
}

#[test]
fn a_backends_error_is_quoted_and_a_partial_answer_is_incomplete() {
    let v3_error = r#"{"error":{"httpCode":404,"message":"no such trace"}}"#;
    let bad_id = json!({"data": [jaeger_trace()]}).to_string().replace("b2", "bx");
    let cases: [(&[u8], _); 10] = [
        (
            br#"{"data":null,"errors":[{"code":404,"msg":"gone\u001b"}]}"#,
            r#"error answer, and no trace: the server said "gone\u{1b}""#,
        ),
        (v3_error.as_bytes(), "the server said \"no such trace\""),
        (br#"{"message":"Unauthorized"}"#, "the server said \"Unauthorized\""),
        (b"no org id\n", "error answer: \"no org id\""),
        (b"<html><head><title>502 Bad Gateway", "web page"),
        (br#"{"trace":{},"metrics":{}}"#, "found no trace"),
        (br#"{"data":[],"errors":null}"#, "found no trace"),
        (&tempo(b""), "found no trace"),
        (br#"{"traces":[{"traceID":"a1"}],"metrics":{}}"#, "a search in Tempo"),
        (bad_id.as_bytes(), "not Jaeger's JSON at line 1"),
    ];
    for (bytes, part) in cases {
        let why = read(bytes).unwrap_err();
        assert!(why.contains(part), "{part}: {why}");
    }
    for (bytes, reason) in [
        (
            json!({"trace": request(0..2), "status": "PARTIAL", "message": "big"})
                .to_string()
                .into(),
            "big",
        ),
        ([tempo(&protobuf(&request(0..2))), b"\x18\x01\x22\x03big".into()].concat(), "big"),
        (format!("{}\n{v3_error}", json!({"result": request(0..2)})).into(), "no such trace"),
    ] {
        let (spans, contents) = read(bytes).unwrap();
        assert_eq!((spans.len(), contents.counts.damage()), (2, 1));
        assert_eq!(contents.partial, Some(format!("the server said \"{reason}\"")));
    }
}

#[test]
fn invalid_text_becomes_replacement_characters() {
    let line = request(0..1).to_string();
    let (before, after) = line.split_once("step").unwrap();
    let (spans, _) = read([before.as_bytes(), b"a\xff\\u0000", after.as_bytes()].concat()).unwrap();
    assert_eq!(spans[0].1.name, "a\u{fffd}\0");
}

#[test]
fn a_refusal_has_the_place_and_the_cause() {
    let line = request(0..1).to_string();
    let second_line = |from, to: &str| format!("{line}\n{}\n", line.replace(from, to)).into_bytes();
    let nested = |depth| {
        let (open, close) = (r#"{"arrayValue":{"values":["#.repeat(depth), "]}}".repeat(depth));
        line.replace(r#"{"intValue":"7"}"#, &format!("{open}{close}"))
    };
    assert!(read(nested(24)).is_ok());
    let message = protobuf(&request(0..1));
    let after_one = |rest: &[u8]| [&framed(&message), rest].concat();
    let at = |offset| format!("byte {}", message.len() + offset);
    let cases: [(Vec<u8>, &[&str]); 14] = [
        (second_line("ab00\"", "ab0x\""), &["line 2 column", "ab0x", "16 hex digits"]),
        (second_line("000000000000ab00", "0000000000000000"), &["line 2", "missing or zero"]),
        (second_line("\"1700000000000000001\"", "-5"), &["line 2", "-5", "nanoseconds"]),
        (second_line("\"step\"", "step"), &["line 2", "expected value"]),
        (nested(25).into(), &["line 1", "limit of 24"]),
        (nested(100_000).into(), &["line 1", "limit of 24"]),
        (framed(&protobuf(&nested(25).parse().unwrap())), &["at byte", "limit of 24"]),
        (second_line("step", &"x".repeat(17 << 20)), &["limit of 16 MiB", "line 2"]),
        (after_one(b"\x7f\xff\xff\xff\n"), &[&at(8), "limit is 64 MiB"]),
        (after_one(&framed(b"\x0a\x05ab")), &[&at(8), "past the end"]),
        (br#"{"traceEvents": []}"#.into(), &["no \"resourceSpans\""]),
        (b"\xff\xfe{\0}\0".into(), &["UTF-16"]),
        (
            framed(b"\x28\xb5\x2f\xfd\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"),
            &["zstd"],
        ),
        (b"\x7fELF\x02\x01\x01\0".into(), &["neither"]),
    ];
    for (bytes, parts) in cases {
        let why = read(bytes).unwrap_err();
        assert!(parts.iter().all(|part| why.contains(part)), "{parts:?}: {why}");
    }
    assert!(read_path(Path::new("no\x1b.otlp")).unwrap_err().contains("no\\u{1b}.otlp: No such"));
}

#[test]
fn the_rotated_part_is_read_first_and_noted_losses_add_up() {
    let folder = tempfile::tempdir().unwrap();
    let key = "kernspan.dropped.pool_full";
    let lost = json!({"resourceSpans": [{"resource": {"attributes": [{"key": key, "value": {"intValue": 3}}]}}]});
    for (name, ids) in [("a.b.rotated.jsonl", 0..2), ("a.b.jsonl", 2..3)] {
        let text = format!("{}\n{lost}\n", request(ids));
        std::fs::write(folder.path().join(format!("{name}.gz")), gzip(text.as_bytes())).unwrap();
        std::fs::write(folder.path().join(format!("{name}.zst")), zstd(text.as_bytes())).unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    for name in ["a.b.jsonl", "a.b.jsonl.gz", "a.b.jsonl.zst"] {
        let (spans, contents) = read_path(&folder.path().join(name)).unwrap();
        let ids: Vec<_> = spans.iter().map(|(_, span)| span.context.span).collect();
        assert_eq!((ids, contents.counts[Cause::PoolFull]), (vec![0xab00, 0xab01, 0xab02], 6));
    }
}

proptest! {
    #[test]
    fn damage_gives_spans_or_a_message(layout in 0..4usize, changes in any::<[(usize, u8); 3]>()) {
        let mut bytes = layouts()[layout].clone();
        let len = bytes.len();
        changes.into_iter().for_each(|(at, byte)| bytes[at % len] = byte);
        match read(bytes) {
            Ok((spans, _)) => prop_assert!(spans.len() <= 4),
            Err(why) => prop_assert!(why.starts_with("cannot read")),
        }
    }
}
