//! What all commands that read files share: several files, duplicates, impossible times, and traces
//! that were split.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use kernspan_tests::{Program, Receiver, Trace, built};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use prost::Message;
use serde_json::{Value, json};

use crate::viewing::{EPOCH, folder_with, items, json_report, kernspan, line};

const SLOW: &str = "0000000000000000000000000000a007";

/// Ten requests of 12 steps with so many operators each. One operator of one request is slow.
fn requests(operators: u64) -> Vec<String> {
    let (mut lines, mut now) = (Vec::new(), 0);
    for trace in 0xa000..0xa00a {
        let mut add = |ids: [u64; 2], names, time| {
            let [id, parent] = ids.map(|id| if id == 0 { 0 } else { trace << 16 | id });
            lines.push(line(
                ("host", 9),
                [trace, id, parent],
                names,
                time,
                json!({"thread.id": 5}),
            ));
        };
        let start = now;
        for step in 2..14 {
            let start = now;
            for op in 0..operators {
                let length = if (trace, step, op) == (0xa007, 9, 0) { 50_000 } else { 10 };
                add([100 * step + op, step], ["app::op", "matmul"], [now, now + length]);
                now += length;
            }
            add([step, 1], ["app::phases", "decode"], [start, now]);
        }
        add([1, 0], ["app::phases", "request"], [start, now]);
    }
    lines
}

/// What `report`, `explain` and `view` make of some files.
fn findings(folder: &Path, files: &[&str]) -> [String; 3] {
    let run =
        |words: &[&str]| kernspan(folder, &[words, files].concat()).succeeded().stdout.clone();
    run(&["view", "-o", "page.html"]);
    let page = fs::read_to_string(folder.join("page.html")).unwrap();
    // The page names its files.
    let (before, rest) = page.split_once(r#""source":"#).unwrap();
    let page = format!("{before}{}", rest.split_once(',').unwrap().1);
    [run(&["report", "--json"]), run(&["explain"]), page]
}

fn send(folder: &Path, files: &[&str], budget: &str) -> Receiver {
    let receiver = Receiver::start();
    let words = [built("kernspan"), "send".into(), format!("--endpoint={}", receiver.url()).into()];
    let program =
        Program::external(words.into_iter().chain(files.iter().map(|it| folder.join(it))));
    program.env("KERNSPAN_TRACE_SPANS", budget).run().succeeded();
    receiver
}

#[test]
fn several_files_that_overlap_are_read_as_one() {
    let lines = requests(1);
    let folder = folder_with(lines.clone());
    let folder = folder.path();
    for (name, range) in
        [("a.rotated.jsonl", 0..60), ("a.jsonl", 60..200), ("b-2026-01-31.json", 150..250)]
    {
        fs::write(folder.join(name), lines[range].concat()).unwrap();
    }
    fs::write(folder.join("retried"), [&lines[..100], &lines[90..]].concat().concat()).unwrap();
    let files = ["a.rotated.jsonl", "a.jsonl", "./a.jsonl", "b-2026-01-31.json"];
    let expected = findings(folder, &["in.jsonl"]);
    assert!(expected[1].contains(SLOW), "{}", expected[1]);
    assert_eq!(findings(folder, &files), expected);
    assert_eq!(findings(folder, &["retried"]), expected);
    assert_eq!(send(folder, &files, "5000").trace().spans.len(), 250);
    kernspan(folder, &["convert", "retried", "out.otlp"]).said_once("250 spans written");
    let diff = |b| kernspan(folder, &["diff", "--json", "in.jsonl", b]).succeeded().stdout.clone();
    assert_eq!(diff("retried"), diff("in.jsonl"));

    fs::write(folder.join("none.json"), r#"{"data":[],"errors":null}"#).unwrap();
    assert_eq!(findings(folder, &["none.json", "in.jsonl"]), expected);
    kernspan(folder, &["report", "none.json", "in.jsonl"]).said_once("none.json is an answer");

    let viewed = kernspan(folder, &[&["view"], &files[..]].concat());
    assert_eq!(
        (&*viewed.stdout, &*viewed.stderr),
        ("a.html\n", "kernspan: duplicate spans dropped: 50\n")
    );
    std::os::unix::fs::symlink("retried", folder.join("in.html")).unwrap();
    kernspan(folder, &["view", "in.jsonl", "retried"])
        .said_once("it is the file that is being read");

    let script = r#"cat "$1" "$1" | "$0" report --json /dev/stdin"#;
    let pipe =
        ["sh".into(), "-c".into(), script.into(), built("kernspan"), folder.join("in.jsonl")];
    assert_eq!(Program::external(pipe.clone()).run().succeeded().stdout, expected[0]);
    Program::external(pipe)
        .env("TMPDIR", "/nonexistent")
        .run()
        .said_once("could not be written in TMPDIR");
}

#[test]
fn the_last_word_of_explain_is_a_file_or_a_trace_id() {
    let lines = requests(1);
    let folder = folder_with(lines[..100].to_vec());
    let folder = folder.path();
    for name in ["a003", "rest"] {
        fs::write(folder.join(name), lines[100..].concat()).unwrap();
    }
    for (line, trace) in [
        ("in.jsonl rest", "a007"),
        ("in.jsonl rest a008", "a008"),
        ("in.jsonl a003", "a003"),
        ("in.jsonl ./a003", "a007"),
        ("in.jsonl in.jsonl a003", "a007"),
    ] {
        let outcome =
            kernspan(folder, &Vec::from_iter(["explain"].into_iter().chain(line.split(' '))));
        assert!(
            outcome.succeeded().stdout.contains(&format!("{trace:0>32}")),
            "{line}: {outcome:?}"
        );
        assert_eq!(outcome.stderr.contains("write ./a003 for the file"), line == "in.jsonl a003");
    }
    for (line, status, cause) in [
        ("explain in.jsonl b.jsonl", 125, "cannot read b.jsonl"),
        ("explain in.jsonl other", 2, "there is no file other, and a trace id has"),
        ("explain in.jsonl a008 --from 1ms --to 2ms", 2, "cannot be used with --from"),
        ("send . --endpoint http://127.0.0.1:1", 125, "Is a directory"),
    ] {
        let outcome = kernspan(folder, &Vec::from_iter(line.split(' ')));
        assert_eq!(outcome.said_once(cause).status.code(), Some(status), "{line}");
    }
}

#[test]
fn impossible_times_are_noted_and_left_out_but_are_still_copied() {
    let timed = |id, [start, end]: [u64; 2]| {
        let line = line(("host", 9), [id, id, 0], ["app::phases", "request"], [1, 2], json!({}));
        let [from, to] = [1000, 2000].map(|ns| (EPOCH + ns).to_string());
        line.replace(&from, &start.to_string()).replace(&to, &end.to_string())
    };
    let folder = folder_with(requests(1));
    let folder = folder.path();
    let bad =
        [timed(1, [3_000_000, EPOCH]), timed(2, [EPOCH, 5 * EPOCH]), timed(3, [EPOCH + 9, EPOCH])];
    fs::write(folder.join("bad.jsonl"), bad.concat() + &requests(1).concat()).unwrap();
    let diff = kernspan(folder, &["diff", "in.jsonl", "bad.jsonl"]).stdout;
    let found = findings(folder, &["bad.jsonl"]);
    for text in found.iter().chain([&diff]) {
        assert!(text.contains("left out for impossible times: 3"), "{text}");
    }
    assert!(found[1].contains(SLOW) && diff.starts_with("No change"), "{}\n{diff}", found[1]);
    let [good, bad] = ["in.jsonl", "bad.jsonl"].map(|it| json_report(folder, &["--trace", it]));
    assert!(["wall_ns", "markers", "events"].iter().all(|key| good[key] == bad[key]));

    kernspan(folder, &["convert", "bad.jsonl", "out.otlp"]).succeeded();
    let copied = Trace::read(&folder.join("out.otlp")).spans;
    assert!(copied == send(folder, &["bad.jsonl"], "5000").trace().spans);
    assert_eq!(copied.iter().filter(|span| span.start == 3_000_000).count(), 1);

    // A clock that was never set is no fault.
    let unset = requests(1).concat().replace("Nano\":17000000", "Nano\":1");
    fs::write(folder.join("unset.jsonl"), unset).unwrap();
    assert_eq!(json_report(folder, &["--trace", "unset.jsonl"]), good);
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What a backend would answer for each trace id, with a resource for each span.
fn stored(receiver: &Receiver) -> BTreeMap<String, Request> {
    let mut traces: BTreeMap<_, Request> = BTreeMap::new();
    for group in receiver.requests().into_iter().flat_map(|request| request.resource_spans) {
        for (scope, span) in
            group.scope_spans.iter().flat_map(|it| it.spans.iter().map(move |span| (it, span)))
        {
            let scope = ScopeSpans {
                scope: scope.scope.clone(),
                spans: vec![span.clone()],
                ..Default::default()
            };
            let one = ResourceSpans {
                resource: group.resource.clone(),
                scope_spans: vec![scope],
                ..Default::default()
            };
            traces.entry(hex(&span.trace_id)).or_default().resource_spans.push(one);
        }
    }
    traces
}

/// As Jaeger's UI downloads it: in microseconds, and with no attributes on links.
fn as_jaeger(trace: &Request) -> Value {
    let tags = |attributes: &[KeyValue]| {
        let tag = |it: &KeyValue| match it.value.clone().and_then(|it| it.value) {
            Some(Any::IntValue(number)) => json!({"key": it.key, "type": "int64", "value": number}),
            Some(Any::StringValue(text)) => json!({"key": it.key, "type": "string", "value": text}),
            other => panic!("{other:?}"),
        };
        Vec::from_iter(attributes.iter().map(tag))
    };
    let spans = trace.resource_spans.iter().map(|group| {
        let (scope, span) = (&group.scope_spans[0].scope, &group.scope_spans[0].spans[0]);
        let refer = |kind, trace, span| json!({"refType": kind, "traceID": hex(trace), "spanID": hex(span)});
        let parent = (!span.parent_span_id.is_empty()).then(|| refer("CHILD_OF", &span.trace_id, &span.parent_span_id));
        let links = span.links.iter().map(|it| refer("FOLLOWS_FROM", &it.trace_id, &it.span_id));
        let scope = json!({"key": "otel.library.name", "type": "string", "value": scope.as_ref().unwrap().name});
        json!({
            "traceID": hex(&span.trace_id), "spanID": hex(&span.span_id), "operationName": span.name,
            "references": Vec::from_iter(parent.into_iter().chain(links)), "processID": "p1",
            "startTime": span.start_time_unix_nano / 1000,
            "duration": (span.end_time_unix_nano - span.start_time_unix_nano) / 1000,
            "tags": ([vec![scope], tags(&span.attributes)].concat()),
        })
    });
    let resource = tags(&trace.resource_spans[0].resource.as_ref().unwrap().attributes);
    json!({"spans": Vec::from_iter(spans), "processes": {"p1": {"serviceName": "host", "tags": resource}}})
}

#[test]
fn a_trace_that_was_split_for_a_backend_comes_back_as_one_request() {
    let folder = folder_with(requests(30));
    let folder = folder.path();
    let traces = stored(&send(folder, &["in.jsonl"], "120"));
    let slow_parts =
        Vec::from_iter(traces.keys().map(String::as_str).filter(|id| id.ends_with("a007")));
    assert!(slow_parts.len() >= 4 && slow_parts[0] == SLOW, "{slow_parts:?}");
    traces.iter().for_each(|(id, it)| {
        fs::write(folder.join(format!("{id}.pb")), it.encode_to_vec()).unwrap()
    });
    let download = json!({"data": Vec::from_iter(traces.values().map(as_jaeger))});
    fs::write(folder.join("jaeger.json"), download.to_string()).unwrap();

    let expected = findings(folder, &["in.jsonl"]);
    let names = Vec::from_iter(traces.keys().map(|id| format!("{id}.pb")));
    let files = Vec::from_iter(names.iter().map(String::as_str));
    let reversed = Vec::from_iter(files.iter().copied().rev());
    for files in [&files[..], &reversed, &["jaeger.json"], &["jaeger.json", "in.jsonl"]] {
        let found = findings(folder, files);
        assert_eq!(found[..2], expected[..2], "{files:?}");
        let has_links = ["continuation", "continued in"].iter().any(|it| found[2].contains(it));
        assert!(found[2].contains(SLOW) && !has_links, "{files:?}");
    }
    let diff = |b| kernspan(folder, &["diff", "--json", "in.jsonl", b]).succeeded().stdout.clone();
    assert_eq!(diff("jaeger.json"), diff("in.jsonl"));
    let by_part = kernspan(folder, &["explain", "jaeger.json", &slow_parts[1][..12]]);
    by_part.said_once(&format!("split traces joined: 10, from {} parts", traces.len()));
    assert_eq!(by_part.stdout, expected[1]);

    // Any two parts are one request, in which no step counts twice.
    for pair in slow_parts.windows(2) {
        let names = [0, 1].map(|index| format!("{}.pb", pair[index]));
        let report = json_report(folder, &["--trace", &names[0], &names[1]]);
        let mut ids = Vec::from_iter(items(&report["events"]).map(|it| it["span_id"].to_string()));
        ids.sort();
        assert!(ids.windows(2).all(|it| it[0] != it[1]), "{ids:?}");
        let named = |name| items(&report["events"]).filter(|it| it["name"] == name).count();
        let spans = pair.iter().flat_map(|id| &traces[*id].resource_spans);
        let operators = spans.filter(|it| it.scope_spans[0].spans[0].name == "matmul").count();
        assert_eq!((named("request"), named("matmul")), (1, operators));
        assert_eq!(1 + named("decode") + operators, ids.len());
    }
}
