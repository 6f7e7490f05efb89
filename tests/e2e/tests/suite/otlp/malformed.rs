//! A bad `OTEL_*` variable is a warning, and never makes delivery less safe.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use kernspan_tests::{Certificates, Receiver, Trace};

use super::*;

const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";
const OWN_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";

/// Runs it both ways with one more variable, which must be named once and keep no span from the file.
fn run_with(program: &Program, name: &str, value: &[u8]) -> Trace {
    let [alone, launched] = program.clone().env(name, OsStr::from_bytes(value)).run_both();
    alone.said_once(&format!("kernspan: {name} "));
    for outcome in [&alone, &launched] {
        assert!(outcome.stderr.contains(name) && !outcome.stderr.contains("secret"), "{outcome:?}");
        assert_eq!(outcome.trace().spans.len(), 10);
    }
    alone.trace()
}

#[test]
fn spans_are_still_sent_where_a_default_will_do() {
    let program = ten_spans(PATIENT);
    let cases: [(_, &[u8]); 8] = [
        ("OTEL_RESOURCE_ATTRIBUTES", b"zone=a,tags=a,b"),
        ("OTEL_RESOURCE_ATTRIBUTES", b"zone=caf\xe9"),
        ("OTEL_SERVICE_NAME", b"caf\xe9"),
        ("OTEL_LOG_LEVEL", b"loud"),
        ("OTEL_SDK_DISABLED", b"\xff"),
        ("OTEL_TRACES_SAMPLER", b"\xff"),
        (PROTOCOL, b"thrift"),
        ("OTEL_EXPORTER_OTLP_INSECURE", b"maybe"),
    ];
    for (name, value) in cases {
        let receiver = Receiver::start();
        let trace = run_with(&program.clone().env(ENDPOINT, receiver.url()), name, value);
        let resource = &trace.spans[0].resource;
        assert!(resource["zone"].is_null() && resource["service.name"] != "caf\u{fffd}");
        assert!(receiver.heard().len() >= 2, "{name}");
    }
}

#[test]
fn only_the_bad_headers_are_left_out() {
    let program = ten_spans(PATIENT);
    let receiver = Receiver::start();
    let value = b"a=1,secret,Bearer secret=,c=secret%0Ax,d=secret\xff,b=2";
    run_with(&program.env(ENDPOINT, receiver.url()), HEADERS, value);
    let headers = &receiver.heard()[0].headers;
    assert_eq!([&headers["a"], &headers["b"]], ["1", "2"]);
    assert!(!format!("{headers:?}").contains("secret"));
}

#[test]
fn a_bad_address_or_certificate_sends_nothing_anywhere() {
    let program = ten_spans(PATIENT);
    let certificates = Certificates::make();
    let receiver = Receiver::with_tls(certificates.acceptor("server", false));
    // With these alone, the spans would arrive.
    let program = (program.env(ENDPOINT, receiver.url()))
        .env("SSL_CERT_FILE", certificates.path("ca.pem"))
        .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", certificates.path("client.pem"))
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", certificates.path("client.key"));
    let not_text = [receiver.url().as_bytes(), b"/\xff"].concat();
    let cases: [(_, &[u8]); 6] = [
        (OWN_ENDPOINT, b"ftp://me:secret@127.0.0.1"),
        (OWN_ENDPOINT, &not_text),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", b"missing.pem"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", b"/"),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", b"\xff.pem"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", b"c2VjcmV0secret"),
    ];
    for (name, value) in cases {
        run_with(&program, name, value);
    }
    assert!(receiver.heard().is_empty());
    assert_eq!(program.run().printed("totals"), ALL_SENT);
}

#[test]
fn a_bad_choice_of_tls_means_tls() {
    let program = ten_spans(PATIENT);
    let certificates = Certificates::make();
    let receiver = Receiver::with_tls(certificates.acceptor("server", false));
    let program = (program.env(ENDPOINT, receiver.address().to_string()))
        .env("SSL_CERT_FILE", certificates.path("ca.pem"));
    run_with(&program, "OTEL_EXPORTER_OTLP_INSECURE", b"ture");
    assert!(receiver.heard().len() >= 2);
}

#[test]
fn with_no_other_destination_the_program_still_runs() {
    let program = ten_spans(PATIENT).env(ENDPOINT, "http://:1").env("KERNSPAN_METRICS", "true");
    let outcome = program.run();
    outcome.succeeded().said_once("has no host name").said_once("nothing is recorded");
    let launched = program.finish(&mut program.launcher(&[], &["--no-report"]), "none");
    launched.succeeded().said_once(".otlp: 10 of 10 spans");
}

#[test]
fn flags_code_and_uploads_stay_strict() {
    let program = Program::new(|| {
        for name in ["OTEL_RESOURCE_ATTRIBUTES", HEADERS, PROTOCOL, "OTEL_EXPORTER_OTLP_INSECURE"] {
            let error = kernspan::builder().setting(name, "bad").init().unwrap_err();
            assert!(error.to_string().starts_with(name), "{error}");
        }
        kernspan::builder().endpoint("http://:1").init().unwrap_err();
        drop(kernspan::builder().output("t.otlp").init().unwrap());
    });
    let receiver = Receiver::start();
    program.clone().env(ENDPOINT, receiver.url()).run().succeeded();
    let file = program.folder().join("t.otlp");
    for strict in [
        command(&["run", "--endpoint", "http://:1", "true"]),
        command(&["send", file.to_str().unwrap()])
            .env(ENDPOINT, receiver.url())
            .env(HEADERS, "bad"),
    ] {
        assert_eq!(strict.run().status.code(), Some(125));
    }
}
