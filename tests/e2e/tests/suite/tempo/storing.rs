//! Tempo keeps what it is sent.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kernspan::task;
use kernspan_tests::{Tempo, Trace, eventually, unix_seconds};
use serde_json::json;

use crate::viewing::kernspan;
use crate::{OPS, PHASES, in_session};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

/// Waits until Tempo has so many spans of a trace.
fn stored(tempo: &Tempo, id: u128, spans: u64) -> Trace {
    eventually(|| match tempo.trace(id) {
        trace if trace.spans.len() as u64 == spans => Ok(trace),
        trace => Err(format!("{} of {spans} spans of {id:032x}", trace.spans.len())),
    })
}

#[test]
#[ignore = "needs Tempo"]
fn a_trace_comes_back_as_it_was_sent_and_only_to_its_tenant() {
    let program = in_session(|| {
        let _request = task!(PHASES, "request", text = "x".repeat(4096));
        drop(task!(OPS, "op", n = 1));
    });
    let tempo = Tempo::multi_tenant();
    for (tenant, endpoint) in [("a", tempo.endpoint()), ("b", tempo.grpc_endpoint())] {
        let program = program.clone().env(ENDPOINT, endpoint);
        let program = program.env("OTEL_EXPORTER_OTLP_HEADERS", format!("X-Scope-OrgID={tenant}"));
        let sent = program.run_alone().trace();
        let id = sent.one("request").trace_id;
        let stored = stored(&tempo.as_tenant(tenant), id, 2);
        assert_eq!(stored.shape(), "request(op)");
        for (stored, sent) in stored.spans.iter().zip(&sent.spans) {
            assert_eq!(
                (stored.id, stored.start, stored.end, &stored.attributes, &stored.resource),
                (sent.id, sent.start, sent.end, &sent.attributes, &sent.resource)
            );
        }
        assert!(tempo.as_tenant("other").trace(id).spans.is_empty());
    }
}

#[test]
#[ignore = "needs Tempo"]
fn a_stack_is_not_cut() {
    let stack = "a_function_with_template_arguments at /a/long/path.cpp:1\n".repeat(300);
    let attribute = json!({"key": "code.stacktrace", "value": {"stringValue": stack}});
    let now = (unix_seconds() * 1_000_000_000).to_string();
    let span = json!({
        "traceId": format!("{:032x}", 7), "spanId": "1".repeat(16), "name": "gc",
        "startTimeUnixNano": now, "endTimeUnixNano": now, "attributes": [attribute],
    });
    let scope = json!({"scope": {"name": "kernspan.host"}, "spans": [span]});
    let (folder, tempo) = (tempfile::tempdir().unwrap(), Tempo::start());
    let file = json!({"resourceSpans": [{"scopeSpans": [scope]}]});
    std::fs::write(folder.path().join("t.json"), file.to_string()).unwrap();
    kernspan(folder.path(), &["send", "t.json", "--endpoint", &tempo.endpoint()]).succeeded();
    assert_eq!(stored(&tempo, 7, 1).one("gc").attributes["code.stacktrace"], stack);
}

#[test]
#[ignore = "needs Tempo"]
fn two_thousand_traces_a_second_for_a_minute_are_all_stored() {
    let program = in_session(|| {
        let started = Instant::now();
        for batch in 0..6_000 {
            let due = started + Duration::from_millis(10 * batch);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            for n in 0..20 {
                let _request = task!(PHASES, "request", n);
                for phase in ["prefill", "decode"] {
                    drop(task!(PHASES, phase, n));
                }
            }
        }
    });
    let (tempo, since) = (Tempo::start(), unix_seconds() - 1);
    let program = program.env(ENDPOINT, tempo.grpc_endpoint());
    let sent = program.env("KERNSPAN_SHUTDOWN_TIMEOUT", "1m").run_alone().trace();
    let (until, traces) = (unix_seconds() + 1, sent.matches(|_| true));
    assert_eq!((traces.len(), sent.spans.len()), (120_000, 360_000));

    // Searching for all is costly, so it waits until all is written, and older than search hides.
    eventually(|| {
        let metrics = String::from_utf8(tempo.get("/metrics", &[], "text/plain")?).unwrap();
        let open = metrics.lines().find(|line| line.starts_with("tempo_live_store_live_traces{"));
        let is_done = open.is_some_and(|it| it.ends_with(" 0")) && unix_seconds() > until + 45;
        is_done.then_some(()).ok_or(format!("{open:?}"))
    });
    // One answer cannot hold them all.
    let share = |n| tempo.matches(&format!("{{ span.n = {n} }}"), since..until);
    let found = BTreeMap::from_iter((0..20).flat_map(share));
    let whole = traces.iter().filter(|(id, spans)| found.get(id) == Some(spans)).count();
    let seconds = (sent.spans.last().unwrap().start - sent.spans[0].start) as f64 / 1e9;
    println!("{whole} of {} traces, made in {seconds:.1} s, are whole in Tempo", traces.len());
    assert_eq!((whole, found.len()), (traces.len(), traces.len()));
}
