//! `kernspan send`.

use kernspan_tests::{Answer, Receiver, aged_recording};

use super::*;

#[test]
fn a_recorded_file_arrives_whole_whatever_the_rate_and_the_queue() {
    let program = varied_program(3_000);
    let [alone, launched] = program.run_both();
    for (recorded, file, protocol) in
        [(alone, "alone.otlp", "http/json"), (launched, "launched.jsonl", "grpc")]
    {
        let receiver = Receiver::answering(|number| {
            if number < 3 { Answer::Refuse(503) } else { Answer::Accept(Vec::new()) }
        });
        let file = program.folder().join(file).display().to_string();
        let send = command(&["send", &file, "--endpoint", &receiver.url()]).env(PROTOCOL, protocol);
        let send = send.env("KERNSPAN_DETAIL_RATE", "1").env("OTEL_BSP_MAX_QUEUE_SIZE", "100");
        let outcome = send.run();
        outcome.succeeded().said_once("3002 of 3002 spans sent");
        assert!(!outcome.stderr.contains("recording is"));
        assert!(receiver.trace().spans == recorded.trace().spans);
    }
    let receiver = Receiver::start();
    let file = program.folder().join("alone.otlp").display().to_string();
    command(&["send", &file])
        .env(ENDPOINT, receiver.url())
        .env("KERNSPAN_TRACE_SPANS", "500")
        .run()
        .succeeded();
    assert!(caps::stored_traces(&receiver).values().all(|spans| spans.len() <= 500));
}

#[test]
fn each_failure_has_a_message_and_a_status() {
    let program = varied_program(3_000);
    program.run_alone().succeeded();
    let file = program.folder().join("alone.otlp").display().to_string();
    let receiver = Receiver::answering(|_| Answer::Refuse(503));
    let send = |file: &str| {
        command(&["send", file]).env(ENDPOINT, receiver.url()).env("OTEL_BSP_EXPORT_TIMEOUT", "500")
    };

    assert_eq!(
        command(&["send", &file]).run().said_once("name a receiver").status.code(),
        Some(125)
    );
    assert_eq!(
        send("missing.otlp").run().said_once("cannot read missing.otlp").status.code(),
        Some(125)
    );
    let outcome = send(&file).env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "10").run();
    assert_eq!(
        outcome
            .said_once("0 of 3002 spans sent")
            .said_once("did not take 3002 spans: it answered 503")
            .status
            .code(),
        Some(1)
    );
    assert!(receiver.heard().len() < 50, "the rest of the file is not tried");
}

#[test]
fn an_old_recording_gets_a_warning_with_its_age() {
    let file = aged_recording("untraced-steps", Duration::from_secs(26 * 3600));
    let send = |receiver: Receiver| {
        command(&["send", file.to_str().unwrap()]).env(ENDPOINT, receiver.url()).run()
    };
    send(Receiver::start()).succeeded().said_once("the recording is 26 h ");
    assert!(!send(Receiver::answering(|_| Answer::Refuse(400))).stderr.contains("recording is"));
}
