//! Delivery over HTTP and to files, and its failures.

use std::time::Duration;

use kernspan::task;
use kernspan_tests::{Answer, Program, Receiver};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;

use crate::{OPS, in_session};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

/// Records ten spans, and prints its totals.
fn ten_spans(timeout: Duration) -> Program {
    Program::new(|| {
        let session = kernspan::builder().shutdown_timeout(timeout).init().unwrap();
        (0..10).for_each(|_| drop(task!(OPS, "op")));
        println!("totals={}", session.shutdown());
    })
}

const PATIENT: Duration = Duration::from_secs(60);
const ALL_LOST: &str = "10 spans recorded: 0 exported, 0 folded, 10 dropped (export: 10)";

#[test]
fn the_receiver_gets_what_the_file_gets() {
    let mut program = in_session(|| {
        let request = task!(OPS, "request", model = "minilm", ratio = 0.25);
        kernspan::event!(OPS, "event", n = 1);
        (0..20_000).for_each(|n| drop(task!(OPS, "op", n = n)));
        request.fail("no luck");
    });
    for run in [Program::run_alone, Program::run_launched] {
        let receiver = Receiver::start();
        program = program.env(ENDPOINT, receiver.url());
        let in_file = run(&program).trace();
        assert_eq!(in_file.spans.len(), 20_001);
        assert!(receiver.trace().spans == in_file.spans);
    }
}

#[test]
fn requests_are_split_by_size() {
    let program = in_session(|| (0..5_000).for_each(|n| drop(task!(OPS, format!("{n:02048}")))));
    let receiver = Receiver::start();
    program
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", receiver.url() + "/v1/traces")
        .run()
        .succeeded();
    assert!(receiver.requests().iter().all(|request| request.encoded_len() < 2 << 20));
    assert!(
        receiver.trace().spans.iter().map(|span| span.name.parse::<u32>().unwrap()).eq(0..5_000)
    );
}

#[test]
fn a_busy_receiver_is_tried_again() {
    let program = ten_spans(PATIENT);
    let receiver = Receiver::answering(|number| {
        [503, 429].get(number).map_or(Answer::Accept(Vec::new()), |status| Answer::Refuse(*status))
    });
    let outcome = program.env(ENDPOINT, receiver.url()).run();
    assert!(outcome.said_once("503").printed("totals").contains("10 exported"));
    assert_eq!(receiver.trace().spans.len(), 10);
}

#[test]
fn a_refusal_is_counted_and_explained() {
    let program = ten_spans(PATIENT);
    let receiver = Receiver::answering(|_| Answer::Refuse(400));
    let outcome = program.env(ENDPOINT, receiver.url()).run();
    assert_eq!(outcome.said_once("it answered 400 Bad Request").printed("totals"), ALL_LOST);
}

#[test]
fn a_partial_success_is_counted_and_not_sent_again() {
    let program = ten_spans(PATIENT);
    let partial_success =
        Some(ExportTracePartialSuccess { rejected_spans: 1, error_message: "too old".into() });
    let response = ExportTraceServiceResponse { partial_success }.encode_to_vec();
    let receiver = Receiver::answering(move |number| {
        Answer::Accept(if number == 0 { response.clone() } else { Vec::new() })
    });
    let outcome = program.env(ENDPOINT, receiver.url()).run();
    assert!(
        outcome.said_once("too old").printed("totals").contains("9 exported, 0 folded, 1 dropped")
    );
    assert_eq!(receiver.trace().spans.len(), 10);
}

#[test]
fn a_receiver_that_hangs_holds_up_neither_the_exit_nor_the_file() {
    let program = ten_spans(Duration::from_secs(2));
    let receiver = Receiver::answering(|_| Answer::Hang);
    let outcome = program.env(ENDPOINT, receiver.url()).run_alone();
    assert_eq!(outcome.said_once("before the shutdown deadline").printed("totals"), ALL_LOST);
    assert_eq!(outcome.trace().spans.len(), 10);
}

#[test]
fn a_full_disk_is_counted_and_explained() {
    let program = ten_spans(PATIENT);
    std::os::unix::fs::symlink("/dev/full", program.folder().join("alone.otlp")).unwrap();
    assert_eq!(program.run_alone().said_once("No space left").printed("totals"), ALL_LOST);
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
    let outcome = program.env(ENDPOINT, receiver.url()).run_alone();
    assert_eq!(outcome.said_once("did not take 12000 spans").trace().spans.len(), 12_000);
}
