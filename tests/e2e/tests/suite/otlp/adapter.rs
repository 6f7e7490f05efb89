//! A program's own `opentelemetry-otlp` exporter as the destination.

use kernspan_tests::Receiver;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::ScopeSpans;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::SpanData;
use tracing_subscriber::prelude::*;

use super::*;
use crate::TRACEPARENT;

/// Each span with its scope and resource, in an order that does not depend on the batches.
fn one_by_one(requests: Vec<ExportTraceServiceRequest>) -> Vec<(Resource, ScopeSpans)> {
    let mut all = Vec::new();
    for group in requests.into_iter().flat_map(|request| request.resource_spans) {
        let mut resource = group.resource.unwrap();
        resource.attributes.sort_by(|a, b| a.key.cmp(&b.key));
        for mut scope in group.scope_spans {
            for span in std::mem::take(&mut scope.spans) {
                all.push((resource.clone(), ScopeSpans { spans: vec![span], ..scope.clone() }));
            }
        }
    }
    all.sort_by_key(|(_, scope)| scope.spans[0].span_id.clone());
    all
}

#[test]
fn our_wire_output_equals_that_of_opentelemetry_otlp() {
    let program = Program::new(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        // The exporter's transport traces itself, on the program's runtime.
        tracing_subscriber::registry().with(kernspan::layer()).init();
        let builder =
            kernspan::builder().endpoint(std::env::var("OURS").unwrap()).shutdown_timeout(PATIENT);
        let builder = match std::env::var(PROTOCOL).unwrap().as_str() {
            "grpc" => builder.span_exporter(
                runtime.block_on(async { SpanExporter::builder().with_tonic().build().unwrap() }),
            ),
            _ => builder.span_exporter(SpanExporter::builder().with_http().build().unwrap()),
        };
        let session = builder.init().unwrap();
        varied_spans(200);
        std::thread::sleep(Duration::from_millis(500));
        assert_eq!(session.shutdown().exported, 202);
    });
    // First under a remote parent, then with a link to it.
    for (protocol, inherit_for) in [("http/protobuf", "1h"), ("grpc", "0.000001ms")] {
        let (ours, theirs) = (Receiver::start(), Receiver::start());
        let program = program
            .clone()
            .env("OURS", ours.url())
            .env(ENDPOINT, theirs.url())
            .env(PROTOCOL, protocol);
        let program = program
            .env("TRACEPARENT", TRACEPARENT.replace("-01", "-03"))
            .env("TRACESTATE", "ot=th:8,acme=1")
            .env("KERNSPAN_TRACEPARENT_TIMEOUT", inherit_for);
        program.run().succeeded();
        assert!(theirs.heard()[0].headers["user-agent"].to_str().unwrap().contains("OTel"));
        let (ours, theirs) = (one_by_one(ours.requests()), one_by_one(theirs.requests()));
        assert_eq!([ours.len(), theirs.len()], [202; 2]);
        let has_state = |(_, scope): &(_, ScopeSpans)| {
            let span = &scope.spans[0];
            span.links.first().map_or(&span.trace_state, |link| &link.trace_state)
                == "ot=th:8,acme=1"
        };
        assert!(theirs.iter().any(has_state));
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    }
}

#[test]
fn lists_reach_the_exporter_as_lists() {
    let program = Program::new(|| {
        let exporter = SpanExporter::builder().with_http().build().unwrap();
        let _session = kernspan::builder().span_exporter(exporter).init().unwrap();
        crate::itt_out::marker_with_lists();
    });
    let receiver = Receiver::start();
    program.env(ENDPOINT, receiver.url()).run().succeeded();
    let lists = receiver.trace().one("lists").attributes.clone();
    let expected = serde_json::json!([[true], ["a", ""], Vec::from_iter(0..500)]);
    assert_eq!(serde_json::json!([lists["flags"], lists["texts"], lists["ids"]]), expected);
}

#[test]
fn a_span_reaches_the_exporter_with_its_kind() {
    #[derive(Debug)]
    struct Kinds;
    impl opentelemetry_sdk::trace::SpanExporter for Kinds {
        async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
            spans.iter().for_each(|span| println!("{}={:?}", span.name, span.span_kind));
            Ok(())
        }
    }
    let program = Program::new(|| {
        let _session = kernspan::builder().span_exporter(Kinds).init().unwrap();
        let _request = task!(OPS, "request").with_kind(kernspan::SpanKind::Server);
        drop(task!(OPS, "fetch").with_kind(kernspan::SpanKind::Client));
        drop(task!(OPS, "op"));
    });
    let outcome = program.run();
    let kinds = ["request", "fetch", "op"].map(|name| outcome.printed(name));
    assert_eq!(kinds, ["Server", "Client", "Internal"]);
}

#[test]
fn the_variables_endpoint_is_left_to_the_exporter_and_the_launcher_says_that_it_wins() {
    let program = Program::new(|| {
        let exporter = SpanExporter::builder().with_http().build().unwrap();
        let _session = kernspan::builder().span_exporter(exporter).init().unwrap();
        drop(task!(OPS, "op"));
    });
    let receiver = Receiver::start();
    let program = program.env(ENDPOINT, receiver.url());
    program.run().succeeded();
    assert_eq!(receiver.trace().shape(), "op");
    let launched = program.run_launched();
    assert_eq!(launched.said_once("not to this program's own span exporter").trace().shape(), "op");
}

#[test]
fn an_exporter_that_fails_panics_or_hangs_costs_only_its_spans() {
    #[derive(Debug)]
    struct Faulty(String);
    impl opentelemetry_sdk::trace::SpanExporter for Faulty {
        async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
            match self.0.as_str() {
                "it panicked" => panic!("on purpose"),
                "it did not answer" => std::future::pending().await,
                _ => Err(OTelSdkError::InternalFailure(self.0.clone())),
            }
        }
    }
    let program = Program::new(|| {
        let builder = kernspan::builder().span_exporter(Faulty(std::env::var("FAULT").unwrap()));
        let session = builder.shutdown_timeout(Duration::from_secs(3)).init().unwrap();
        (0..10).for_each(|_| drop(task!(OPS, "op")));
        println!("totals={}", session.shutdown());
    });
    for fault in ["no route", "it panicked", "it did not answer"] {
        let outcome = program.clone().env("FAULT", fault).env("RUST_BACKTRACE", "0").run_alone();
        assert_eq!((outcome.printed("totals"), outcome.trace().spans.len()), (ALL_LOST, 10));
        assert!(
            outcome
                .stderr
                .lines()
                .any(|line| line.contains("did not take") && line.ends_with(fault)),
            "{}",
            outcome.stderr
        );
    }
}
