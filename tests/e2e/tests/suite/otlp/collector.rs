//! Against a real OpenTelemetry Collector. `scripts/test-collector` runs these.

use kernspan_tests::{Certificates, Collector, Receiver, free_ports};

use super::*;
use crate::wait_within;

/// It answers only once `to` has, so all has been forwarded when a program ends.
fn forwarding(to: &Receiver, [grpc, http]: [u16; 2], tls: &str) -> Collector {
    let pipeline = "{receivers: [otlp], exporters: [otlp_http]}";
    let config = format!(
        "yaml:{{receivers: {{otlp: {{protocols: {{grpc: {{endpoint: '127.0.0.1:{grpc}', {tls}}}, \
         http: {{endpoint: '127.0.0.1:{http}', {tls}}}}}}}}}, \
         exporters: {{otlp_http: {{endpoint: '{}', sending_queue: {{enabled: false}}}}}}, \
         service: {{pipelines: {{traces: {pipeline}, metrics: {pipeline}}}}}}}",
        to.url()
    );
    Collector::start([grpc, http], |command| _ = command.args(["--config", &config]))
}

#[test]
#[ignore = "needs a Collector"]
fn what_the_collector_forwards_is_what_was_recorded_over_every_transport() {
    let program = in_session(|| {
        varied_spans(4_000);
        // More than the Collector takes in one gRPC request, and far less once compressed.
        (0..3_000).for_each(|n| drop(task!(OPS, "long", text = format!("{n:02048}"))));
    });
    let certificates = Certificates::make();
    let path = |file| certificates.path(file).display().to_string();
    let program = (program.env("KERNSPAN_METRICS", "true").env("KERNSPAN_SHUTDOWN_TIMEOUT", "1m"))
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", path("ca.pem"));
    let mutual = (program.clone().env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", path("client.pem")))
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", path("client.key"));
    let server = format!("cert_file: '{}', key_file: '{}'", path("server.pem"), path("server.key"));
    for (program, scheme, tls) in [
        (&program, "http", String::new()),
        (&program, "https", format!("tls: {{{server}, max_version: '1.2'}}")),
        (&mutual, "https", format!("tls: {{{server}, client_ca_file: '{}'}}", path("ca.pem"))),
    ] {
        for protocol in PROTOCOLS {
            for (compression, run) in
                [("none", Program::run_alone as fn(&_) -> _), ("gzip", Program::run_launched)]
            {
                let (receiver, ports) = (Receiver::start(), free_ports());
                let _collector = forwarding(&receiver, ports, &tls);
                let url =
                    format!("{scheme}://127.0.0.1:{}", ports[usize::from(protocol != "grpc")]);
                let program = program.clone().env(ENDPOINT, url).env(PROTOCOL, protocol);
                let outcome = run(&program.env("OTEL_EXPORTER_OTLP_COMPRESSION", compression));
                let case = format!("{protocol}, {compression}, {tls}: {}", outcome.stderr);
                assert_eq!(outcome.trace().spans.len(), 7_002, "{case}");
                assert!(receiver.trace().spans == outcome.trace().spans, "{case}");
                let last = receiver.metrics().pop().expect(&case);
                assert_eq!(
                    metrics::durations(&last, "").map(|point| point.count).sum::<u64>(),
                    7_002,
                    "{case}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs a Collector"]
fn the_wrong_port_gets_a_hint() {
    let program = ten_spans(Duration::from_secs(2));
    let (receiver, ports) = (Receiver::start(), free_ports());
    let _collector = forwarding(&receiver, ports, "");
    for (port, protocol, hint) in
        [(ports[0], "http/protobuf", "may want gRPC"), (ports[1], "grpc", "may want HTTP")]
    {
        let outcome = program
            .clone()
            .env(ENDPOINT, format!("127.0.0.1:{port}"))
            .env(PROTOCOL, protocol)
            .run();
        assert!(
            outcome.printed("totals") == ALL_LOST && outcome.stderr.contains(hint),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
#[ignore = "needs a Collector"]
fn a_restart_of_the_collector_loses_nothing() {
    let program = in_session(|| {
        for _ in 0..50 {
            drop(task!(OPS, "op"));
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    for (protocol, index) in [("grpc", 0), ("http/protobuf", 1)] {
        let (receiver, ports) = (Receiver::start(), free_ports());
        let first = forwarding(&receiver, ports, "");
        let program = program
            .clone()
            .env(ENDPOINT, format!("127.0.0.1:{}", ports[index]))
            .env(PROTOCOL, protocol);
        let running =
            std::thread::spawn(move || program.env("KERNSPAN_SHUTDOWN_TIMEOUT", "1m").run());
        wait_within(PATIENT, "the first spans have arrived", || !receiver.heard().is_empty());
        drop(first);
        std::thread::sleep(Duration::from_secs(2));
        let _second = forwarding(&receiver, ports, "");
        running.join().unwrap().succeeded().said_once("cannot export to");
        // A request that was forwarded but not answered comes twice.
        let groups = receiver.requests().into_iter().flat_map(|request| request.resource_spans);
        let spans = groups.flat_map(|group| group.scope_spans).flat_map(|scope| scope.spans);
        let ids: std::collections::BTreeSet<_> = spans.map(|span| span.span_id).collect();
        assert_eq!(ids.len(), 50);
    }
}

#[test]
#[ignore = "needs a Collector"]
fn our_configuration_fans_out_to_all_backends() {
    let program = varied_program(100).env("KERNSPAN_METRICS", "true");
    let [jaeger, tempo, prometheus] = [(); 3].map(|()| Receiver::start());
    let collector = Collector::ours(jaeger.address(), tempo.address(), prometheus.address());
    let recorded = program.env(ENDPOINT, collector.endpoint()).run_alone().trace();
    wait_within(PATIENT, "both backends have the spans", || {
        [&jaeger, &tempo].iter().all(|backend| backend.trace().spans == recorded.spans)
    });
    wait_within(PATIENT, "metrics are sent", || !prometheus.heard().is_empty());
    assert_eq!(prometheus.heard()[0].target, "/api/v1/otlp/v1/metrics");
}
