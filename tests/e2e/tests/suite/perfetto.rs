//! Perfetto traces, decoded with Google's protos.

use std::collections::BTreeSet;
use std::path::Path;

use kernspan::task;
use kernspan_tests::{Program, Trace};
use serde_json::{Value, json};

use crate::viewing::{self, EPOCH, folder_with, inspect, items, kernel, kernspan, launch, line};
use crate::{OPS, PHASES};

fn decode(file: &Path) -> Value {
    inspect("decode_perfetto.py", file)
}

/// Where the one arrow to `work` starts.
fn source<'a>(decoded: &'a Value, work: &Value) -> &'a Value {
    let all = items(&decoded["slices"]).chain(items(&decoded["instants"]));
    let sources: Vec<_> = all.filter(|it| it["links"] == work["links"] && *it != work).collect();
    assert_eq!(sources.len(), 1, "{work}");
    assert!(sources[0]["start"].as_u64() <= work["start"].as_u64());
    sources[0]
}

#[test]
fn two_processes_on_two_devices_stay_apart_in_both_layouts() {
    let program = viewing::two_processes_on_two_devices();
    launch(&program, &["-o", "t.otlp", "-o", "tracks.pftrace"]);
    kernspan(program.folder(), &["convert", "--perfetto-gpu=slices", "t.otlp", "slices.pftrace"])
        .succeeded();
    let trace = Trace::read(&program.folder().join("t.otlp"));

    for (file, list) in [("tracks.pftrace", "slices"), ("slices.pftrace", "gpu_slices")] {
        let decoded = decode(&program.folder().join(file));
        let slices = || items(&decoded["slices"]).chain(items(&decoded["gpu_slices"]));
        assert_eq!(slices().count(), trace.spans.len());
        for span in &trace.spans {
            let slice =
                slices().find(|it| it["args"]["span_id"] == format!("{:016x}", span.id)).unwrap();
            assert_eq!(slice["args"]["trace_id"], format!("{:032x}", span.trace_id));
            assert_eq!(
                [&slice["name"], &slice["duration"]],
                [&json!(span.name), &json!(span.end - span.start)]
            );
            let (pid, field) = (&span.resource["process.pid"], |key: &str| &span.attributes[key]);
            let (device, stream) = (field("gpu.device.index"), field("gpu.stream.id"));
            if field("gpu.op").is_null() {
                let place = if span.scope == "kernspan.gpu" { "Async" } else { "thread" };
                assert!(slice["track"].as_str().unwrap().starts_with(&format!("{pid} > {place} ")));
                continue;
            }
            assert_eq!(
                &source(&decoded, slice)["args"]["gpu.correlation_id"],
                field("gpu.correlation_id")
            );
            if list == "slices" {
                let name = field("gpu.device.name").as_str().unwrap();
                assert_eq!(
                    slice["track"],
                    format!("{pid} > Level Zero > Device {device}: {name} > Stream {stream}")
                );
            } else {
                assert_eq!(
                    [&slice["pid"], &slice["args"]["device"], &slice["args"]["stream"]],
                    [pid, device, stream]
                );
            }
        }
        let work = || items(&decoded[list]).filter(|slice| slice["args"]["gpu.op"].is_string());
        let distinct =
            |key: &str| work().map(|it| it[key].to_string()).collect::<BTreeSet<_>>().len();
        assert_eq!((work().count(), distinct("track"), distinct("links")), (24, 8, 24));
        assert!(list == "slices" || distinct("context") == 4);
    }
}

#[test]
fn spans_that_do_not_nest_keep_their_times() {
    let (thread, none) = (json!({"thread.id": 5}), json!({}));
    let sample = |us: u64, value| json!({"name": "sample", "timeUnixNano": EPOCH + 1000 * us, "attributes": [{"key": "value", "value": value}]});
    let samples = json!({"events": [sample(1, json!({"intValue": 3})), sample(2, json!({"doubleValue": 0.5}))]});
    let on_queue = json!({"gpu.op": "copy", "gpu.api": "opencl", "gpu.queue.id": 2});
    let launch = json!({"thread.id": 5, "gpu.call": "launch", "gpu.correlation_id": 1});
    let named = json!({"thread.id": 5, "thread.name": "decoder", "events": [sample(4, json!({"boolValue": true}))]});
    let (gpu, made_up_pid) = ("kernspan.gpu", (1 << 23) + 1);
    let cases = [
        ("a", 1, "app", "child with the same start", [0, 10], thread.clone(), "7 > thread decoder"),
        ("a", 0, "app", "parent", [0, 20], named, "7 > thread decoder"),
        ("a", 0, "app", "empty", [20, 20], thread.clone(), "7 > thread decoder"),
        ("a", 0, "app", "overlaps its thread", [15, 30], thread.clone(), "7 > Async spans"),
        (
            "a",
            0,
            "app",
            "async",
            [5, 25],
            json!({"thread.id": 5, "kernspan.async": true}),
            "7 > Async spans",
        ),
        ("a", 0, "app", "no thread", [6, 40], none, "7 > Async spans"),
        (
            "a",
            0,
            gpu,
            "first of a graph",
            [50, 60],
            kernel(0, 1, 7, 1),
            "7 > CUDA > Context 1 > Stream 7",
        ),
        (
            "a",
            0,
            gpu,
            "overlaps it",
            [58, 65],
            kernel(0, 1, 7, 1),
            "7 > CUDA > Context 1 > Stream 7",
        ),
        (
            "a",
            0,
            gpu,
            "has no call",
            [50, 60],
            kernel(0, 2, 7, 2),
            "7 > CUDA > Context 2 > Stream 7",
        ),
        ("a", 0, "kernspan.api", "cudaGraphLaunch", [41, 52], launch, "7 > thread decoder"),
        ("a", 0, gpu, "has no stream", [50, 60], on_queue, "7 > OpenCL > Queue 2"),
        (
            "b",
            0,
            "app",
            "same pid elsewhere",
            [5, 25],
            thread,
            &format!("{made_up_pid} > thread 5"),
        ),
    ];
    let lines = cases.iter().zip(1..).map(|((host, parent, scope, name, time, fields, _), id)| {
        line((host, 7), [1, id, 2 * parent], [scope, name], *time, fields.clone())
    });
    let counter = line(("a", 7), [2, 1, 0], ["kernspan.counters", "queue"], [1, 2], samples);
    let folder = folder_with(lines.chain([counter]));
    kernspan(folder.path(), &["convert", "in.jsonl", "out.pftrace"]).succeeded();
    let decoded = decode(&folder.path().join("out.pftrace"));

    let slice = |name: &str| items(&decoded["slices"]).find(|slice| slice["name"] == name).unwrap();
    for (_, _, _, name, [start, end], _, track) in &cases {
        let found = ["track", "start", "duration"].map(|key| &slice(name)[key]);
        assert_eq!(
            json!(found),
            json!([track, EPOCH + 1000 * start, 1000 * (end - start)]),
            "{name}"
        );
    }
    assert_eq!(source(&decoded, slice("first of a graph"))["name"], "cudaGraphLaunch");
    assert_eq!(source(&decoded, slice("overlaps it"))["track"], "7 > thread decoder");
    assert_eq!(source(&decoded, slice("has no call"))["track"], "7 > Launches");
    let instants: Vec<_> = items(&decoded["instants"])
        .take(3)
        .map(|it| [&it["track"], &it["value"], &it["args"]])
        .collect();
    let expected = json!([["7 > queue", 3, {}], ["7 > queue", 0.5, {}], ["7 > thread decoder", 0.0, {"value": true}]]);
    assert_eq!(json!(instants), expected);
}

#[test]
fn a_long_trace_of_two_sessions_is_whole() {
    let program = Program::new(|| {
        for _ in 0..2 {
            let session = kernspan::builder().output("t.pftrace").output("t.html").init().unwrap();
            let request = task!(PHASES, "request");
            (0..8_000).for_each(|_| drop(task!(OPS, "op", text = "a".repeat(100))));
            drop(request);
            assert_eq!(session.shutdown().exported, 8_001);
        }
    });
    program.run().succeeded();
    let decoded = decode(&program.folder().join("t.pftrace"));
    let slices: Vec<_> = items(&decoded["slices"]).collect();
    assert_eq!(slices.len(), 16_002);
    for session in slices.chunks(8_001) {
        let end =
            |slice: &Value| slice["start"].as_u64().unwrap() + slice["duration"].as_u64().unwrap();
        assert!(session[0]["name"] == "request" && end(session[0]) >= end(session[8_000]));
    }
    let page = std::fs::read_to_string(program.folder().join("t.html")).unwrap();
    assert_eq!(page.matches("<!doctype html>").count(), 1);
}

#[test]
fn stalls_lie_whole_under_their_thread_and_push_no_marker_off_it() {
    let folder = folder_with(viewing::stalled_requests(""));
    kernspan(folder.path(), &["convert", "in.jsonl", "out.pftrace"]).succeeded();
    let decoded = decode(&folder.path().join("out.pftrace"));
    let slices =
        items(&decoded["slices"]).filter(|it| it["args"]["trace_id"] == format!("{:032x}", 30));
    let slices = slices.map(|it| {
        let start = it["start"].as_u64().unwrap() - EPOCH - 3_000_000_000;
        json!([it["name"], it["track"], start / 1000, it["duration"].as_u64().unwrap() / 1000])
    });
    let expected = json!([
        ["request", "7 > thread 5", 0, 11_000],
        ["tokenize", "7 > thread 5", 0, 5500],
        ["event_loop", "7 > Async stalls", 100, 200],
        ["gc", "7 > thread 5 > Stalls", 500, 8000],
        ["forward", "7 > thread 5", 5500, 5500],
        ["gil", "7 > thread 5 > Stalls", 7000, 2500],
    ]);
    assert_eq!(Value::from_iter(slices), expected);
}
