//! Tempo keeps what it is sent.

use kernspan::task;
use kernspan_tests::{Tempo, eventually};

use crate::{OPS, PHASES, in_session};

#[test]
#[ignore = "needs Tempo"]
fn a_trace_comes_back_as_it_was_sent_and_only_to_its_tenant() {
    let program = in_session(|| {
        let _request = task!(PHASES, "request", text = "x".repeat(4096));
        drop(task!(OPS, "op", n = 1));
    });
    let tempo = Tempo::multi_tenant();
    for (tenant, endpoint) in [("a", tempo.endpoint()), ("b", tempo.grpc_endpoint())] {
        let program = program.clone().env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
        let program = program.env("OTEL_EXPORTER_OTLP_HEADERS", format!("X-Scope-OrgID={tenant}"));
        let sent = program.run_alone().trace();
        let id = sent.one("request").trace_id;
        let stored = eventually(|| {
            let stored = tempo.as_tenant(tenant).trace(id);
            if stored.spans.is_empty() { Err("no trace".to_owned()) } else { Ok(stored) }
        });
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
