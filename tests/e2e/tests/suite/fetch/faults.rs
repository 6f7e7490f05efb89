//! Gateways, limits and failures, laid over the real backends' answers.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use flate2::Compression;
use flate2::write::GzEncoder;
use kernspan_tests::{Answer, Certificates, Heard, Outcome, Receiver, free_ports};
use serde_json::{Value, json};

use super::recording::{Recording, UNKNOWN};
use super::{command, explain, verdict};
use crate::viewing::{items, json_report};

const MATE: &str = "batch_mate: 900-token prefill";

fn text(status: u16, body: &str) -> Answer {
    Answer::Reply(status, Vec::new(), body.into())
}

fn json_answer(body: Value) -> Answer {
    text(200, &body.to_string())
}

fn parameters(target: &str) -> BTreeMap<&str, &str> {
    let query = target.split_once('?').map_or("", |(_, query)| query);
    query.split('&').filter_map(|pair| pair.split_once('=')).collect()
}

/// The trace that it asks for.
fn asked(heard: &Heard) -> Option<&str> {
    heard.target.split_once("traces/")?.1.get(..32)
}

pub fn explain_mate(recording: &Recording, flag: &str, backend: &Receiver) -> Outcome {
    explain(&[flag, &backend.url()], recording.run.trace("mate")).run()
}

#[track_caller]
pub fn assert_fails(outcome: &Outcome, status: i32, words: &str) {
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(status), ""), "{}", outcome.stderr);
    outcome.said_once(words);
    assert!(!outcome.stderr.contains("s3cret"), "{}", outcome.stderr);
}

#[test]
fn a_gateway_gets_its_prefix_key_credentials_and_tenant_over_tls_and_may_compress() {
    let (recording, certificates) = (Recording::read("tempo-slow"), Certificates::make());
    let trace = recording.run.trace("mate").to_owned();
    let gateway =
        Receiver::of_queries(Some(certificates.acceptor("server", false)), move |heard| {
            let target = heard.target.strip_prefix("/api/datasources/proxy/uid/t").unwrap();
            let (path, query) = target.split_once("?key=k").unwrap();
            let Answer::Reply(status, _, body) =
                recording.answer(&(path.to_owned() + &query.replacen('&', "?", 1)))
            else {
                unreachable!()
            };
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&body).unwrap();
            Answer::Reply(status, vec![("content-encoding", "gzip".into())], gzip.finish().unwrap())
        });
    let url = format!("https://me:s3cret@{}/api/datasources/proxy/uid/t/?key=k", gateway.address());
    let options = ["--tempo", &url, "--header", "X-Scope-OrgID: a|b", "--header", "X-Two=1%2C: 2"];
    let program = explain(&options, &trace)
        .env("KERNSPAN_QUERY_HEADERS", "X-Scope-OrgID=overridden,X-Key=a%20b")
        .env("OTEL_EXPORTER_OTLP_HEADERS", "X-For-Writing=1");
    let other_roots = program.clone().env("SSL_CERT_FILE", certificates.path("client.pem"));
    assert_fails(&other_roots.run(), 125, "SSL_CERT_FILE names the certificates to trust");

    let outcome = program.env("SSL_CERT_FILE", certificates.path("ca.pem")).run();
    assert_eq!(verdict(&outcome).1, MATE);
    assert!(!outcome.stderr.contains("s3cret") && !outcome.stderr.contains("key=k"));
    for Heard { headers, .. } in gateway.heard() {
        let sent = ["authorization", "x-scope-orgid", "x-two", "x-key"].map(|it| &headers[it]);
        assert_eq!(sent, ["Basic bWU6czNjcmV0", "a|b", "1%2C: 2", "a b"]);
        assert!(!headers.contains_key("x-for-writing"));
    }
}

#[test]
fn a_proxy_gets_the_whole_url_with_the_usual_port() {
    let recording = Recording::read("jaeger-slow");
    let proxy = recording.replay_with(|recording, heard| {
        Some(recording.answer(heard.target.strip_prefix("http://jaeger:16686").unwrap()))
    });
    let program = explain(&["--jaeger", "jaeger"], recording.run.trace("mate"));
    assert_eq!(verdict(&program.env("http_proxy", proxy.url()).run()).1, MATE);
}

#[test]
fn an_answer_that_is_no_trace_is_explained_without_secrets_or_control_characters() {
    let page = |status| {
        Answer::Reply(status, vec![("content-type", "text/html".into())], "<html>s3cret".into())
    };
    let login = vec![("location", "https://login.invalid/start?state=s3cret".into())];
    for (answer, words) in [
        (text(401, "bad s3cret\x1b[2J"), r"401 Unauthorized: bad ***\u{1b}[2J; --header or"),
        (text(403, r#"{"message":"no scope"}"#), "403 Forbidden: no scope; --header or"),
        (page(403), "403 Forbidden; --header or"),
        (page(200), "it answered with a web page; the URL must be the base of"),
        (
            Answer::Reply(302, login, Vec::new()),
            "302 Found: https://login.invalid/start; redirects",
        ),
        (text(404, "404 page not found"), "query API, usually on port"),
        (text(200, "OK s3cret"), "its answer is not"),
        (text(200, r#"{"status":"up"}"#), "its answer is not"),
        (text(500, r#"{"errors":[{"msg":"no store"}]}"#), "500 Internal Server Error: no store"),
        (Answer::Hang, "it did not answer within 300ms; KERNSPAN_QUERY_TIMEOUT"),
    ] {
        let timeout = if matches!(answer, Answer::Hang) { "300ms" } else { "60s" };
        let server = Receiver::of_queries(None, move |_| answer.clone());
        for flag in ["--tempo", "--jaeger"] {
            let program = explain(&[flag, &server.url()], UNKNOWN)
                .env("KERNSPAN_QUERY_HEADERS", "Authorization=Bearer%20s3cret");
            assert_fails(&program.env("KERNSPAN_QUERY_TIMEOUT", timeout).run(), 125, words);
        }
    }
    let closed = format!("me:s3cret@127.0.0.1:{}", free_ports::<1>()[0]);
    assert_fails(&explain(&["--tempo", &closed], UNKNOWN).run(), 125, "Connection refused");
}

#[test]
fn bad_arguments_are_refused_before_anything_is_asked_and_are_not_repeated() {
    let server = Receiver::of_queries(None, |_| text(200, r#"{"trace":{}}"#));
    let url = server.url();
    for (options, trace, words) in [
        (&["--header", "Authorization:", "Bearer", "s3cret"][..], UNKNOWN, "takes one trace id"),
        (&["--header", "a: b", "--header", "s3cret"], UNKNOWN, "--header number 2 is wrong"),
        (&["--header", "a: s3cret\r\nb: c"], UNKNOWN, "has a control character"),
        (&[], "trace.otlp", "takes one trace id, and no files"),
        (&[], "0", "cannot be zero"),
        (&["--jaeger", &url], UNKNOWN, "cannot be used with"),
        (&["--from", "1s", "--to", "2s"], UNKNOWN, "cannot be used with"),
    ] {
        assert_fails(&explain(&[&["--tempo", &url], options].concat(), trace).run(), 2, words);
    }
    assert_fails(&explain(&["--tempo", "ftp://me:s3cret@x"], UNKNOWN).run(), 2, "not ftp://");
    assert_fails(&explain(&["--header", "a: s3cret"], "t.otlp").run(), 2, "required arguments");
    assert!(server.heard().is_empty());

    assert_fails(&explain(&["--tempo", &url], "4bf92f35").run(), 125, "needs the whole id");
    assert_eq!(asked(&server.heard()[0]), Some("0000000000000000000000004bf92f35"));
}

/// How many traces it says that it has fetched.
fn fetched(outcome: &Outcome) -> &str {
    outcome.stderr.split_once(": traces: ").unwrap().1.lines().next().unwrap()
}

#[test]
fn tempos_limits_on_a_search_are_learned_and_paged_through() {
    let recording = Recording::read("tempo-all");
    let mut listed = BTreeMap::<String, BTreeMap<u64, Value>>::new();
    for (target, answer) in recording.answers.iter().filter(|it| it.0.starts_with("/api/search")) {
        // A refusal is no JSON, and lists nothing.
        let listing: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let start = |it: &Value| it["startTimeUnixNano"].as_str().unwrap().parse().unwrap();
        let traces = listing["traces"].as_array().into_iter().flatten();
        let known = listed.entry(parameters(target)["q"].to_owned()).or_default();
        known.extend(traces.map(|it| (start(it), it.clone())));
    }
    // No second has more than a page, which is less than all.
    let mut seconds = BTreeMap::<_, u64>::new();
    let all = listed.values().max_by_key(|it| it.len()).unwrap();
    all.keys().for_each(|ns| *seconds.entry(ns / 1_000_000_000).or_default() += 1);
    let max_limit = seconds.values().max().unwrap() + 1;
    assert!(max_limit < 48, "{seconds:?}");

    let limited = |max_limit, max_seconds| {
        let listed = listed.clone();
        recording.replay_with(move |_, heard| {
            let query = parameters(&heard.target);
            let traces = &listed[*query.get("q")?];
            let [start, end, limit] =
                ["start", "end", "limit"].map(|it| query[it].parse::<u64>().unwrap());
            if limit > max_limit {
                return Some(text(400, &format!("limit {limit} exceeds max limit {max_limit}")));
            }
            if end - start > max_seconds {
                let why = "range specified by start and end exceeds 20m0s. received";
                return Some(text(400, &format!("{why} start={start} end={end}")));
            }
            let page = traces.range(start * 1_000_000_000..=end * 1_000_000_000).rev();
            let page = Vec::from_iter(page.take(limit as usize).map(|(_, trace)| trace));
            Some(json_answer(json!({"traces": page, "metrics": {}})))
        })
    };
    let whole = explain_mate(&recording, "--tempo", &limited(u64::MAX, u64::MAX));
    let paged = explain_mate(&recording, "--tempo", &limited(max_limit, 1200));
    assert_eq!(verdict(&paged).1, MATE);
    assert_eq!((&paged.succeeded().stdout, fetched(&paged)), (&whole.stdout, fetched(&whole)));
    assert!(!paged.stderr.contains("Incomplete"), "{}", paged.stderr);
}

#[test]
fn a_tempo_with_only_the_first_api_for_traces_is_asked_there() {
    /// The second API's answer, whose first field is the first API's.
    #[derive(prost::Message)]
    struct Envelope {
        #[prost(bytes = "vec", tag = 1)]
        trace: Vec<u8>,
    }
    let recording = Recording::read("tempo-slow");
    let backend = recording.replay_with(|recording, heard| match &*heard.target {
        "/api/echo" => Some(text(200, "echo")),
        path if path.starts_with("/api/v2/") => Some(text(404, "404 page not found")),
        _ => {
            let rest = heard.target.strip_prefix("/api/traces/")?;
            let body = &recording.answers[&format!("/api/v2/traces/{rest}")].body;
            let Envelope { trace } = prost::Message::decode(&body[..]).unwrap();
            Some(Answer::Reply(if trace.is_empty() { 404 } else { 200 }, Vec::new(), trace))
        }
    });
    assert_eq!(verdict(&explain_mate(&recording, "--tempo", &backend)).1, MATE);
    assert_fails(&explain(&["--tempo", &backend.url()], UNKNOWN).run(), 125, "has no trace");
}

#[test]
fn a_jaeger_that_has_dropped_its_uis_search_is_asked_through_api_v3() {
    let recording = Recording::read("jaeger-slow");
    let backend = recording.replay_with(|recording, heard| {
        if heard.target.starts_with("/api/traces?") {
            return Some(text(404, "404 page not found"));
        }
        let rest = heard.target.strip_prefix("/api/v3/traces")?;
        if let Some(id) = asked(heard) {
            return Some(recording.answer(&format!("/api/traces/{id}?raw=true")));
        }
        let query = parameters(rest);
        let micros = |key| {
            let date = query[key].replace("%2D", "-").replace("%3A", ":").replace("%2E", ".");
            let time = humantime::parse_rfc3339(&date).unwrap();
            time.duration_since(std::time::UNIX_EPOCH).unwrap().as_micros().to_string()
        };
        let times = ["query.start_time_min", "query.start_time_max"].map(micros);
        let same = |target: &&String| {
            let ui = parameters(target);
            let keys = [
                ("service", "service_name"),
                ("operation", "operation_name"),
                ("limit", "num_traces"),
                ("tags", "attributes"),
            ];
            keys.iter().all(|(old, new)| ui.get(old) == query.get(&*format!("query.{new}")))
                && [ui["start"], ui["end"]] == times
        };
        let target = recording.answers.keys().find(same).unwrap();
        let found: Value = serde_json::from_slice(&recording.answers[target].body).unwrap();
        Some(match items(&found["data"]).len() {
            0 => text(404, r#"{"error":{"httpCode":404,"message":"No traces found"}}"#),
            _ => recording.answer(target),
        })
    });
    let outcome = explain_mate(&recording, "--jaeger", &backend);
    let whole = explain_mate(&recording, "--jaeger", &recording.replay());
    assert_eq!((&outcome.succeeded().stdout, fetched(&outcome)), (&whole.stdout, fetched(&whole)));
    assert!(!outcome.stderr.contains("Incomplete"), "{}", outcome.stderr);
}

#[test]
fn a_trace_that_tempo_cut_short_is_named_and_a_saved_file_remembers_it() {
    let recording = Recording::read("tempo-slow");
    let trace = recording.run.trace("mate");
    let backend = recording.replay_with(|recording, heard| {
        asked(heard).filter(|id| *id == recording.run.trace("mate"))?;
        let why = b"Trace exceeds maximum size of 5000000 bytes, a partial trace is returned";
        let status = [0x18, 1, 0x22, why.len() as u8];
        let body = [&recording.answers[&heard.target].body, &status[..], why].concat();
        Some(Answer::Reply(200, Vec::new(), body))
    });
    let words =
        format!("Incomplete: Tempo cut trace {trace} short: the server said \"Trace exceeds");
    assert_eq!(verdict(explain_mate(&recording, "--tempo", &backend).said_once(&words)).1, MATE);
    let save = command(&["convert", "--tempo", &backend.url(), trace, "saved.otlp"]);
    save.run().succeeded().said_once(&words);
    let report = json_report(save.folder(), &["saved.otlp"]).to_string();
    assert!(report.contains("cut short"), "{report}");
}

#[test]
fn a_trace_that_jaeger_cut_short_is_named_whether_jaeger_says_so_or_not() {
    let recording = Recording::read("jaeger-slow");
    type Change = fn(&mut Vec<Value>);
    let warned: Change = |spans| {
        spans[0]["warnings"] = json!(["trace has more than 9 spans, showing first 9 spans only"]);
    };
    let at_the_limit: Change = |spans| {
        let mut small = spans.iter().find(|it| it["operationName"] == "piece").unwrap().clone();
        for id in spans.len()..10_000 {
            small["spanID"] = format!("{id:x}").into();
            spans.push(small.clone());
        }
    };
    let holed: Change = |spans| spans.retain(|it| it["operationName"] != "detokenize");
    for (change, words) in [
        (warned, "short: it has more spans than max_trace_size"),
        (at_the_limit, "10,000 spans is Elasticsearch's usual limit"),
        (holed, "Incomplete: spans of the request that lack their parent: 3"),
    ] {
        let backend = recording.replay_with(move |recording, heard| {
            asked(heard).filter(|id| *id == recording.run.trace("mate"))?;
            let mut answer: Value =
                serde_json::from_slice(&recording.answers[&heard.target].body).unwrap();
            change(answer["data"][0]["spans"].as_array_mut().unwrap());
            Some(json_answer(answer))
        });
        explain_mate(&recording, "--jaeger", &backend).succeeded().said_once(words);
    }
}

#[test]
fn steps_and_parts_that_the_backend_lacks_are_counted() {
    let recording = Recording::read("tempo-all");
    let backend = recording.replay_with(|recording, heard| {
        asked(heard).filter(|id| recording.run.traces.iter().all(|it| it != id))?;
        Some(recording.answer(&format!("/api/v2/traces/{UNKNOWN}")))
    });
    let outcome = explain_mate(&recording, "--tempo", &backend);
    outcome.said_once("Incomplete: batch steps of the request that Tempo does not have: 4.");
    let outcome = explain(&["--tempo", &backend.url()], recording.run.trace("large")).run();
    outcome.said_once("Incomplete: parts of the request that Tempo does not have: ");
}

#[test]
fn a_trace_that_tempo_has_under_another_time_is_looked_for_everywhere() {
    let recording = Recording::read("tempo-slow");
    let backend = recording.replay_with(|recording, heard| {
        let id = if heard.target.contains('?') {
            asked(heard).and(Some(UNKNOWN))
        } else {
            asked(heard)
        }?;
        let target = recording.answers.keys().find(|target| target.contains(id))?;
        Some(recording.answer(target))
    });
    let outcome = explain_mate(&recording, "--tempo", &backend);
    let whole = explain_mate(&recording, "--tempo", &recording.replay());
    assert_eq!((&outcome.succeeded().stdout, fetched(&outcome)), (&whole.stdout, fetched(&whole)));
}

#[test]
fn a_busy_backend_is_asked_again_and_a_failing_one_is_left_alone() {
    let recording = Recording::read("tempo-all");
    let count = AtomicUsize::new(0);
    let busy = recording.replay_with(move |_, _| {
        [0, 1, 30].contains(&count.fetch_add(1, Ordering::Relaxed)).then(|| text(429, "slow down"))
    });
    let outcome = explain_mate(&recording, "--tempo", &busy);
    assert_eq!(verdict(&outcome).1, MATE);
    assert!(!outcome.stderr.contains("Incomplete"), "{}", outcome.stderr);

    let count = AtomicUsize::new(0);
    let failing = recording.replay_with(move |_, _| {
        (count.fetch_add(1, Ordering::Relaxed) >= 100).then(|| text(500, "out of memory"))
    });
    let outcome = explain_mate(&recording, "--tempo", &failing);
    outcome.said_once("no more were made: it answered 500 Internal Server Error: out of memory");
    assert_eq!(verdict(&outcome).1, MATE);
    assert!(failing.heard().len() < 120 && busy.heard().len() > 150);
}

#[test]
fn with_no_search_explain_fails_and_the_page_still_has_the_request() {
    let recording = Recording::read("tempo-all");
    let is_search = |heard: &Heard| heard.target.starts_with("/api/search");
    let backend = recording.replay_with(move |_, heard| is_search(heard).then(|| text(403, "")));
    let words = "cannot fetch other requests to compare it with: it answered 403 Forbidden";
    assert_fails(&explain_mate(&recording, "--tempo", &backend), 125, words);

    let trace = recording.run.trace("mate");
    let view = command(&["view", "--tempo", &backend.url(), trace, "-o", "page.html"]);
    view.run().succeeded().said_once("Incomplete: several queries of Tempo failed");
    let page = std::fs::read_to_string(view.folder().join("page.html")).unwrap();
    assert!(page.contains(trace) && page.contains(r#""incomplete":true"#));

    let blind = recording.replay_with(move |_, heard| {
        is_search(heard).then(|| json_answer(json!({"traces": [], "metrics": {}})))
    });
    let outcome = explain_mate(&recording, "--tempo", &blind);
    outcome.succeeded().said_once("Tempo found no other request of this name within an hour");
}
