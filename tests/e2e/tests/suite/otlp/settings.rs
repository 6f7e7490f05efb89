//! OpenTelemetry's variables.

use kernspan_tests::{Answer, Receiver};

use super::*;
use crate::{REMOTE_SPAN, REMOTE_TRACE, TRACEPARENT, UNSAMPLED_TRACEPARENT};

const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";

#[test]
fn a_signals_own_variable_wins_and_values_are_taken_as_typed() {
    let program = ten_spans(PATIENT);
    let (general, own) = (Receiver::start(), Receiver::start());
    let program = (program.env(ENDPOINT, format!(" {}/ ", general.url().to_uppercase())))
        .env(PROTOCOL, "GRPC")
        .env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", " Http/JSON ")
        .env(HEADERS, "general=1")
        .env("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "\"k=a%20b==, Other = 2\"")
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "GZIP")
        .env("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", "");
    assert_eq!(program.run().succeeded().stderr, "");
    let heard = &general.heard()[0];
    assert_eq!(
        [&heard.headers["k"], &heard.headers["other"], &heard.headers["content-type"]],
        ["a b==", "2", "application/json"]
    );
    assert!(heard.was_gzipped && !heard.headers.contains_key("general"));

    let outcome = program.env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", own.url()).run();
    assert_eq!((outcome.printed("totals"), &*own.heard()[0].target), (ALL_LOST, "/"));
}

#[test]
fn code_wins_over_even_a_signals_own_variable() {
    let program = Program::new(|| {
        let error =
            kernspan::builder().setting("OTEL_TRACES_SAMPLER", "always_off").init().unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("\"OTEL_TRACES_SAMPLER\" is not a setting that code can choose")
        );
        let builder = kernspan::builder().setting(HEADERS, "from=code");
        let _session = builder.endpoint(std::env::var("URL").unwrap()).init().unwrap();
        drop(task!(OPS, "op"));
    });
    let (chosen, other) = (Receiver::start(), Receiver::start());
    let program =
        program.env("URL", chosen.url()).env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", other.url());
    program
        .env("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "from=variable")
        .env("OTEL_TRACES_EXPORTER", "none")
        .run()
        .succeeded();
    assert!(chosen.heard()[0].headers["from"] == "code" && other.heard().is_empty());
}

#[test]
fn a_bad_value_is_named() {
    let receiver = Receiver::start();
    for (name, value, status) in [
        (ENDPOINT, "ftp://host", 0),
        (PROTOCOL, "thrift", 0),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "no pair", 0),
        ("OTEL_EXPORTER_OTLP_INSECURE", "maybe", 0),
        ("OTEL_RESOURCE_ATTRIBUTES", "no pair", 0),
        ("KERNSPAN_METRICS", "maybe", 125),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "-1", 0),
        ("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", "zstd", 0),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "0", 0),
        ("OTEL_BSP_SCHEDULE_DELAY", "soon", 0),
        ("OTEL_SPAN_EVENT_COUNT_LIMIT", "many", 0),
        ("OTEL_TRACES_EXPORTER", "zipkin", 0),
        ("OTEL_SDK_DISABLED", "maybe", 0),
        ("KERNSPAN_TRACE_SPANS", "3", 0),
        ("KERNSPAN_SHUTDOWN_TIMEOUT", "never\x1b[2J", 0),
    ] {
        let outcome =
            command(&["run", "true"]).env(ENDPOINT, receiver.url()).env(name, value).run();
        assert_eq!(outcome.said_once(&format!("kernspan: {name} ")).status.code(), Some(status));
        assert!(!outcome.stderr.contains('\x1b'));
    }
}

#[test]
fn secrets_reach_the_receiver_and_nothing_else() {
    let program = ten_spans(PATIENT).env("UNRELATED", "secret-variable");
    let echo = "secret-token, secret-password and secret-key are wrong \x1b[2J";
    let receiver = Receiver::answering(|_| Answer::Reply(401, Vec::new(), echo.into()));
    let url = format!("http://me:secret-password@{}?key=secret-key", receiver.address());
    let program = program.env(ENDPOINT, url).env(HEADERS, "token=Bearer%20secret-token");
    for outcome in program.run_both() {
        assert!(
            outcome.stderr.contains("401 Unauthorized: ***, *** and *** are wrong"),
            "{}",
            outcome.stderr
        );
        let file = format!("{:?}", outcome.trace());
        assert!(!format!("{}{}{file}", outcome.start_lines, outcome.stderr).contains("secret"));
        assert!(!file.contains("--exact") && !outcome.stderr.contains('\x1b'));
    }
    let heard = &receiver.heard()[0];
    assert_eq!(heard.target, "/v1/traces?key=secret-key");
    assert_eq!(heard.headers["authorization"], "Basic bWU6c2VjcmV0LXBhc3N3b3Jk");
}

#[test]
fn the_line_at_the_start_names_destinations_mode_and_caps() {
    let program = ten_spans(PATIENT);
    let receiver = Receiver::start();
    let program =
        program.env(ENDPOINT, receiver.url()).env(PROTOCOL, "grpc").env("KERNSPAN_OUTPUT_MIB", "0");
    let expected = format!(
        "kernspan: tracing to alone.otlp, {} (grpc); keep all; at most 50000 detail spans/s sent \
         (KERNSPAN_DETAIL_RATE); at most 5000 spans a trace (KERNSPAN_TRACE_SPANS)\n",
        receiver.url()
    );
    assert_eq!(program.run_alone().start_lines, expected);
    assert_eq!(program.env("OTEL_LOG_LEVEL", "WARN").run_alone().start_lines, "");
}

#[test]
fn export_and_the_whole_sdk_can_be_switched_off() {
    let program = ten_spans(PATIENT);
    let receiver = Receiver::start();
    let program = program.env(ENDPOINT, receiver.url());
    for outcome in program.clone().env("OTEL_SDK_DISABLED", "TRUE").run_both() {
        assert!(outcome.succeeded().printed("totals").starts_with("0 spans recorded"));
    }
    assert_eq!(std::fs::read_dir(program.folder()).unwrap().count(), 0);

    let program = program.env("OTEL_TRACES_EXPORTER", "None");
    assert_eq!(program.run_alone().trace().spans.len(), 10);
    program.run().said_once("nothing is recorded: OTEL_TRACES_EXPORTER");
    assert!(receiver.heard().is_empty());
}

#[test]
fn the_sampler_decides_as_opentelemetrys_own_does() {
    use opentelemetry_sdk::trace::{Sampler, SamplingDecision, ShouldSample};
    let program = in_session(|| {
        for _ in 0..400 {
            let _request = task!(PHASES, "request");
            drop(task!(OPS, "op"));
        }
    });
    let with = |sampler| {
        program.clone().env("OTEL_TRACES_SAMPLER", sampler).env("OTEL_TRACES_SAMPLER_ARG", "0.25")
    };
    for outcome in with("parentbased_traceidratio").run_both() {
        let trace = outcome.trace();
        assert!(
            (40..170).contains(&trace.trace_count())
                && trace.spans.len() == 2 * trace.trace_count()
        );
        for span in &trace.spans {
            let kind = opentelemetry::trace::SpanKind::Internal;
            let theirs = Sampler::TraceIdRatioBased(0.25).should_sample(
                None,
                span.trace_id.into(),
                "",
                &kind,
                &[],
                &[],
            );
            assert_eq!(theirs.decision, SamplingDecision::RecordAndSample);
        }
    }
    for (sampler, parent, spans) in [
        ("Always_Off", TRACEPARENT, 0),
        ("parentbased_always_off", TRACEPARENT, 800),
        ("always_on", UNSAMPLED_TRACEPARENT, 800),
        ("parentbased_always_on", UNSAMPLED_TRACEPARENT, 0),
    ] {
        assert_eq!(
            with(sampler).env("TRACEPARENT", parent).run_alone().trace().spans.len(),
            spans,
            "{sampler}"
        );
    }
    assert_eq!(with("xray").run_alone().said_once("OTEL_TRACES_SAMPLER").trace().spans.len(), 800);
}

#[test]
fn an_inherited_traceparent_becomes_a_link_after_a_while() {
    let program = in_session(|| {
        std::thread::sleep(Duration::from_millis(20));
        ["first", "second"].into_iter().for_each(|name| drop(task!(PHASES, name)));
    })
    .env("TRACEPARENT", TRACEPARENT);
    assert_eq!(program.run_alone().trace().shape(), "^first, ^second");
    for outcome in program.env("KERNSPAN_TRACEPARENT_TIMEOUT", "1ms").run_both() {
        let trace = outcome.trace();
        assert_eq!((&*trace.shape(), trace.trace_count()), ("first, second", 2));
        let link = (REMOTE_TRACE, REMOTE_SPAN, serde_json::json!({"kernspan.link": "inherited"}));
        assert_eq!(trace.one("second").links, [link]);
    }
}

#[test]
fn span_limits_are_applied_and_their_drops_counted() {
    let program = in_session(|| {
        let task = task!(OPS, "many", text = "déjà vu");
        for n in 0..130 {
            task.record(&format!("key {n}"), n);
            kernspan::event!(OPS, "event", a = 1, b = 2);
        }
    });
    let sent = |program: Program| {
        let receiver = Receiver::start();
        let in_file = program.env(ENDPOINT, receiver.url()).run_alone().trace().one("many").clone();
        (receiver.requests()[0].resource_spans[0].scope_spans[0].spans[0].clone(), in_file)
    };
    let (span, in_file) = sent(program.clone());
    assert_eq!([span.attributes.len(), span.events.len(), in_file.events.len()], [128, 128, 130]);
    assert_eq!([span.dropped_attributes_count, span.dropped_events_count], [4, 2]);

    let program = (program.env("OTEL_ATTRIBUTE_COUNT_LIMIT", "1"))
        .env("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "2")
        .env("OTEL_SPAN_EVENT_COUNT_LIMIT", "3")
        .env("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "4");
    let (span, in_file) = sent(program);
    assert_eq!(in_file.attributes, serde_json::json!({"text": "déjà", "key 0": 0}));
    assert_eq!((span.events.len(), span.events[0].dropped_attributes_count), (3, 1));
}
