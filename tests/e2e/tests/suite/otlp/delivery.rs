//! Sizes, retries, outages and the shutdown deadline.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use kernspan_tests::{Answer, Receiver};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;

use super::*;
use crate::harm::{mib, wait_until};

fn first_then_accept(first: Vec<Answer>) -> Receiver {
    Receiver::answering(move |number| {
        first.get(number).cloned().unwrap_or(Answer::Accept(Vec::new()))
    })
}

/// A gRPC status, with a `RetryInfo` of so many seconds.
fn grpc_status(code: u8, retry_seconds: Option<u8>) -> Answer {
    let mut headers =
        vec![("content-type", "application/grpc".into()), ("grpc-status", code.to_string())];
    if let Some(seconds) = retry_seconds {
        let name = b"type.googleapis.com/google.rpc.RetryInfo";
        let any =
            [&[0x0a, name.len() as u8], &name[..], &[0x12, 4, 0x0a, 2, 0x08, seconds]].concat();
        let status = [&[0x1a, any.len() as u8], &any[..]].concat();
        headers.push(("grpc-status-details-bin", BASE64_STANDARD_NO_PAD.encode(status)));
    }
    Answer::Reply(200, headers, Vec::new())
}

/// All ten spans go in one request.
fn one_request(timeout: Duration) -> Program {
    ten_spans(timeout).env("OTEL_BSP_SCHEDULE_DELAY", "1h")
}

#[test]
fn requests_are_split_by_uncompressed_size() {
    let program = in_session(|| (0..5_000).for_each(|n| drop(task!(OPS, format!("{n:02048}")))));
    let receiver = Receiver::start();
    let program = program.env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", receiver.url() + "/v1/traces");
    program
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .env("KERNSPAN_SHUTDOWN_TIMEOUT", "1m")
        .run()
        .succeeded();
    assert!(receiver.heard().iter().all(|request| request.body.len() < 1 << 20));
    assert!(
        receiver.trace().spans.iter().map(|span| span.name.parse::<u32>().unwrap()).eq(0..5_000)
    );
}

#[test]
fn a_span_too_large_for_a_request_is_abridged_for_the_receiver_alone() {
    let program = in_session(|| {
        let (_task, text) = (task!(OPS, "large"), "x".repeat(4096));
        (0..600).for_each(|_| kernspan::event!(OPS, "event", a = text, b = text));
    });
    let receiver = Receiver::start();
    let outcome = program
        .env(ENDPOINT, receiver.url())
        .env("OTEL_SPAN_EVENT_COUNT_LIMIT", "1000")
        .run_alone();
    assert_eq!(outcome.trace().one("large").events.len(), 600);
    assert_eq!(receiver.trace().one("large").attributes["kernspan.abridged"], true);
}

#[test]
fn each_answer_is_retried_or_not_as_the_specification_says() {
    let program = one_request(PATIENT);
    let http = [429, 502, 503, 504, 301, 400, 401, 404, 413, 500].map(Answer::Refuse);
    let grpc = [1, 4, 10, 11, 14, 15, 2, 3, 7, 8, 12, 13, 16].map(|code| grpc_status(code, None));
    for (protocol, answers, retried) in [("http/protobuf", &http[..], 4), ("grpc", &grpc[..], 6)] {
        for (index, answer) in answers.iter().enumerate() {
            let receiver = first_then_accept(vec![answer.clone()]);
            let outcome =
                program.clone().env(ENDPOINT, receiver.url()).env(PROTOCOL, protocol).run();
            let expected = if index < retried { (ALL_SENT, 2) } else { (ALL_LOST, 1) };
            let totals = outcome.said_once("cannot export to").printed("totals");
            assert_eq!((totals, receiver.heard().len()), expected, "{answer:?}");
            assert!(outcome.stderr.contains("it answered"), "{}", outcome.stderr);
        }
    }
}

#[test]
fn a_pause_that_the_receiver_asks_for_is_kept() {
    let program = one_request(PATIENT);
    let after_a_second = Answer::Reply(429, vec![("retry-after", "1".into())], Vec::new());
    for (protocol, answer) in [("http/json", after_a_second), ("grpc", grpc_status(8, Some(1)))] {
        let receiver = first_then_accept(vec![answer]);
        let outcome = program.clone().env(ENDPOINT, receiver.url()).env(PROTOCOL, protocol).run();
        assert_eq!(outcome.printed("totals"), ALL_SENT);
        assert!(receiver.heard()[1].at - receiver.heard()[0].at >= Duration::from_secs(1));
    }
    // A pause that outlasts the deadline is not waited for.
    let receiver = first_then_accept(vec![Answer::Reply(
        503,
        vec![("retry-after", u64::MAX.to_string())],
        Vec::new(),
    )]);
    let outcome = program.env(ENDPOINT, receiver.url()).run();
    assert_eq!((outcome.printed("totals"), receiver.heard().len()), (ALL_LOST, 1));
}

#[test]
fn a_partial_success_is_counted_and_not_sent_again() {
    let program = one_request(PATIENT);
    let partial_success =
        Some(ExportTracePartialSuccess { rejected_spans: 1, error_message: "too old".into() });
    let binary = ExportTraceServiceResponse { partial_success }.encode_to_vec();
    let json = br#"{"partialSuccess":{"rejectedSpans":"1","errorMessage":"too old"}}"#.to_vec();
    for (protocol, body) in PROTOCOLS.into_iter().zip([binary.clone(), json, binary]) {
        let receiver = first_then_accept(vec![Answer::Accept(body)]);
        let outcome = program.clone().env(ENDPOINT, receiver.url()).env(PROTOCOL, protocol).run();
        let totals = outcome
            .said_once("did not take 1 spans: it rejected 1 spans: too old")
            .printed("totals");
        assert!(totals.contains("9 exported, 0 folded, 1 dropped"));
        assert_eq!(receiver.heard().len(), 1);
    }
}

#[test]
fn a_web_page_is_not_taken_for_a_success() {
    let program = one_request(PATIENT);
    let page =
        Answer::Reply(200, vec![("content-type", "text/html".into())], b"<!doctype html>".into());
    let receiver = first_then_accept(vec![page]);
    let outcome = program.env(ENDPOINT, receiver.url()).run();
    assert_eq!(
        outcome.said_once("10 spans: it answered with a web page").printed("totals"),
        ALL_LOST
    );
}

#[test]
fn a_request_that_hangs_holds_up_no_other_and_is_tried_again() {
    let program = ten_spans(PATIENT).env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1");
    for protocol in ["http/protobuf", "grpc"] {
        let receiver = first_then_accept(vec![Answer::Hang]);
        let program = program.clone().env(ENDPOINT, receiver.url()).env(PROTOCOL, protocol);
        let outcome = program.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3000").run();
        assert_eq!(outcome.said_once("it did not answer within 3s").printed("totals"), ALL_SENT);
        let heard = receiver.heard();
        assert!(heard.len() == 11 && heard[10].body == heard[0].body);
    }
}

#[test]
fn a_receiver_that_hangs_holds_up_neither_the_exit_nor_the_file() {
    let program = ten_spans(Duration::from_secs(2));
    let receiver = Receiver::answering(|_| Answer::Hang);
    let outcome = program.env(ENDPOINT, receiver.url()).run_alone();
    assert_eq!(
        outcome
            .said_once("10 spans before the shutdown deadline: it did not answer")
            .printed("totals"),
        ALL_LOST
    );
    assert_eq!(outcome.trace().spans.len(), 10);
}

#[test]
fn a_receiver_that_is_down_is_named_with_the_count_and_the_cause() {
    let program = ten_spans(Duration::from_secs(2));
    // It is bound, so that nobody else can take the port, but does not listen.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    for protocol in ["http/protobuf", "grpc"] {
        let outcome = program
            .clone()
            .env(ENDPOINT, socket.local_addr().unwrap().to_string())
            .env(PROTOCOL, protocol)
            .run();
        let line = outcome.stderr.lines().find(|line| line.contains("did not take 10 spans"));
        assert!(line.is_some_and(|line| line.contains("Connection refused")), "{}", outcome.stderr);
    }
}

#[test]
fn the_queue_rides_out_an_outage_up_to_its_cap() {
    let program = Program::new(|| {
        let session = kernspan::builder().shutdown_timeout(PATIENT).init().unwrap();
        let text = "x".repeat(4_000);
        (0..2_000).for_each(|_| drop(task!(OPS, "op", text)));
        println!("dropped={}", session.shutdown().dropped);
    });
    for (variable, value, is_enough) in [
        ("KERNSPAN_QUEUE_MIB", "", true),
        ("KERNSPAN_QUEUE_MIB", "1", false),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "100", false),
    ] {
        let receiver = first_then_accept(vec![Answer::Refuse(503); 12]);
        let outcome = program.clone().env(ENDPOINT, receiver.url()).env(variable, value).run();
        let dropped: usize = outcome.printed("dropped").parse().unwrap();
        assert_eq!(
            (dropped == 0, dropped + receiver.trace().spans.len()),
            (is_enough, 2_000),
            "{variable}"
        );
    }
}

#[test]
fn the_memory_of_an_outage_is_given_back_though_the_allocator_keeps_all_that_it_gets() {
    let program = Program::new(|| {
        let session = kernspan::builder().shutdown_timeout(PATIENT).init().unwrap();
        let (text, heap) = ("x".repeat(4_000), || mib(std::process::id(), "RssAnon"));
        let before = heap();
        (0..24_000).for_each(|_| drop(task!(OPS, "op", text)));
        wait_until("all is queued", || heap() > before + 80);
        std::fs::write("over", "").unwrap();
        wait_until("the memory is given back", || heap() < before + 60);
        assert_eq!(session.shutdown().dropped, 0);
    });
    let over = program.folder().join("over");
    let receiver = Receiver::answering(move |_| match over.exists() {
        true => Answer::Accept(Vec::new()),
        false => Answer::Refuse(503),
    });
    let hoarding = "glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=1073741824";
    let program = program.env(ENDPOINT, receiver.url()).env("KERNSPAN_POOL_MIB", "128");
    program.env("GLIBC_TUNABLES", hoarding).run().succeeded();
    assert_eq!(receiver.trace().spans.len(), 24_000);
}

#[test]
fn a_full_disk_is_counted_and_explained() {
    let program = ten_spans(PATIENT);
    std::os::unix::fs::symlink("/dev/full", program.folder().join("alone.otlp")).unwrap();
    assert_eq!(
        program.run_alone().said_once("10 spans: No space left").printed("totals"),
        ALL_LOST
    );
}

#[test]
fn a_flood_that_a_hung_receiver_never_takes_still_reaches_the_file() {
    let program = Program::new(|| {
        let session = kernspan::builder().shutdown_timeout(Duration::from_secs(8)).init().unwrap();
        let text = "x".repeat(4_000);
        (0..12_000).for_each(|_| drop(task!(OPS, "op", text)));
        assert_eq!(session.shutdown().dropped, 12_000);
    });
    let receiver = Receiver::answering(|_| Answer::Hang);
    let outcome = program.env(ENDPOINT, receiver.url()).env("KERNSPAN_QUEUE_MIB", "32").run_alone();
    assert_eq!(outcome.said_once("did not take 12000 spans").trace().spans.len(), 12_000);
}

#[test]
fn the_transports_own_tracing_spans_are_not_exported() {
    use tracing_subscriber::prelude::*;
    let program = Program::new(|| {
        tracing_subscriber::registry().with(kernspan::layer()).init();
        let session = kernspan::init().unwrap();
        drop(tracing::info_span!("ours").entered());
        // Long enough for the transport's spans to be read, if it had any.
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(session.shutdown().recorded, 1);
    });
    let receiver = Receiver::start();
    program.env(ENDPOINT, receiver.url()).env(PROTOCOL, "grpc").run().succeeded();
    assert_eq!(receiver.trace().shape(), "ours");
}
