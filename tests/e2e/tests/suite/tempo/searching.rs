//! Tempo's search finds what we say that it finds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use kernspan::task;
use kernspan_gpu_client::{Arg, Gpu};
use kernspan_tests::{
    Receiver, Span, Tempo, Trace, aged_recording, eventually, in_repository, unix_seconds,
};

use crate::viewing::kernspan;
use crate::{OPS, PHASES, REMOTE_TRACE, TRACEPARENT, in_session};

const HOUR: u64 = 3600;

/// Sends files to Tempo, and gives the spans that this sends.
fn upload(tempo: &Tempo, files: &[&Path]) -> Trace {
    let receiver = Receiver::start();
    for endpoint in [tempo.grpc_endpoint(), receiver.url()] {
        for file in files {
            let arguments = ["send", file.to_str().unwrap(), "--endpoint", &endpoint];
            kernspan(Path::new("."), &arguments).succeeded();
        }
    }
    receiver.trace()
}

#[track_caller]
fn wait_for_matches(tempo: &Tempo, query: &str, seconds: Range<u64>, all: BTreeMap<u128, u64>) {
    assert!(!all.is_empty(), "no span was sent for {query}");
    eventually(|| match tempo.matches(query, seconds.clone()) {
        found if found == all => Ok(()),
        found => Err(format!("{query} finds {} traces, and should {}", found.len(), all.len())),
    });
}

#[test]
#[ignore = "needs Tempo"]
fn a_day_old_recording_is_found_at_its_own_time() {
    let (tempo, now) = (Tempo::start(), unix_seconds());
    let file = aged_recording("ranks-eager-kept", Duration::from_secs(24 * HOUR));
    let sent = upload(&tempo, &[&file]);
    wait_for_matches(&tempo, "{}", now - 25 * HOUR..now - 23 * HOUR, sent.matches(|_| true));
    assert_eq!(tempo.search("{}", now - HOUR..now).len(), 0);
}

/// The query of the row of the table of TraceQL that has these words.
fn documented_query(question: &str) -> String {
    let page = std::fs::read_to_string(in_repository("otel-collector/README.md")).unwrap();
    let mut rows = page.lines().filter_map(|line| line.strip_suffix("` |")?.split_once("? | `"));
    rows.find(|row| row.0.contains(question)).expect(question).1.replace(r"\|", "|")
}

#[test]
#[ignore = "needs Tempo"]
fn the_documented_queries_find_the_right_spans() {
    let program = in_session(|| {
        let gpu = Gpu::open(0).unwrap();
        let mut stream = gpu.stream().unwrap();
        let _request = task!(PHASES, "request");
        for ns in [1_000, 60_000_000] {
            let _decode = task!(PHASES, "decode");
            stream.launch("spin", [1, 1, 1], &[Arg::U64(ns)]).unwrap();
            stream.synchronize().unwrap();
        }
    });
    let program = program.on_soft_gpu();
    program.run_alone().succeeded();
    let recording = aged_recording("openvino-async", Duration::from_secs(300));
    let tempo = Tempo::start();
    let sent = upload(&tempo, &[&recording, &program.folder().join("alone.otlp")]);
    let seconds = unix_seconds() - 600..unix_seconds() + 60;

    let lasts = |span: &Span, ms: u64| span.end - span.start > ms * 1_000_000;
    let number = |span: &Span, key| span.attributes[key].as_u64().unwrap_or(0);
    let is = |span: &Span, op| span.attributes["gpu.op"] == op;
    let is_in_slow_decode =
        |span: &Span| sent.parent(span).is_some_and(|it| it.name == "decode" && lasts(it, 50));
    let mut large_copies = sent.matches(|it| is(it, "copy"));
    large_copies.retain(|id, _| {
        let copies = sent.spans.iter().filter(|it| it.trace_id == *id && is(it, "copy"));
        copies.map(|it| number(it, "gpu.bytes")).sum::<u64>() > 100_000_000
    });
    for (question, expected) in [
        ("were slow", sent.matches(|it| it.scope.contains("::phases") && lasts(it, 500))),
        ("slow `decode`", sent.matches(|it| is(it, "kernel") && is_in_slow_decode(it))),
        ("waited", sent.matches(|it| number(it, "gpu.queue_delay_ns") > 5_000_000)),
        ("copied", large_copies),
    ] {
        wait_for_matches(&tempo, &documented_query(question), seconds.clone(), expected);
    }

    let kernels = sent.spans.iter().filter(|it| is(it, "kernel"));
    let kernels = BTreeSet::from_iter(kernels.map(|it| it.name.clone()));
    eventually(|| {
        let series = tempo.series(&documented_query("p99"), seconds.clone());
        let labels = series.iter().flat_map(|it| it["labels"].as_array().unwrap());
        let names = labels.filter_map(|it| it["value"]["stringValue"].as_str());
        let names = BTreeSet::from_iter(names.map(str::to_owned));
        (names == kernels).then_some(()).ok_or(format!("{names:?} are not {kernels:?}"))
    });
}

#[test]
#[ignore = "needs Tempo"]
fn a_request_of_12_mb_is_stored_whole_and_the_documented_query_finds_its_parts() {
    let program = in_session(|| {
        let _request = task!(PHASES, "request");
        (0..12_000).for_each(|n| drop(task!(OPS, "op", text = format!("{n:01000}"))));
    });
    let (tempo, since) = (Tempo::start(), unix_seconds() - 60);
    let program = program.env("TRACEPARENT", TRACEPARENT).env("KERNSPAN_SHUTDOWN_TIMEOUT", "1m");
    program.env("OTEL_EXPORTER_OTLP_ENDPOINT", tempo.endpoint()).run().succeeded();
    let seconds = since..unix_seconds() + 60;
    let mut parts = eventually(|| match tempo.matches("{ span:name = `op` }", seconds.clone()) {
        parts if parts.values().sum::<u64>() == 12_000 => Ok(parts),
        parts => Err(format!("the parts have {parts:?}")),
    });
    parts.remove(&REMOTE_TRACE).unwrap();
    let roots = parts.into_keys().map(|id| (id, 1)).collect();
    wait_for_matches(&tempo, &documented_query("split"), seconds, roots);
}
