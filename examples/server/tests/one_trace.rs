//! Requests to the server, against a receiver that takes both exporters' spans.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use kernspan_tests::{Receiver, Trace, clean_command};

const CALLER_SPAN: u64 = 0xb7;

#[test]
fn each_request_is_one_trace_from_its_traceparent_down_to_its_kernels() {
    let receiver = Receiver::start();
    let mut command = clean_command(env!("CARGO_BIN_EXE_server"));
    command.arg("127.0.0.1:0").env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url());
    let mut server = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let url = lines.next().expect("the server did not start").unwrap().replace("listening on ", "")
        + "/classify";

    // The last request is not sampled.
    let request = |trace_id: u128| {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let traceparent =
            format!("00-{trace_id:032x}-{CALLER_SPAN:016x}-0{}", u8::from(trace_id <= 8));
        agent.post(&url).header("traceparent", traceparent).send("some text").is_ok()
    };
    let answered = std::thread::scope(|scope| {
        let clients: Vec<_> =
            (1..=9).map(|trace_id| scope.spawn(move || request(trace_id))).collect();
        clients.into_iter().all(|client| client.join().unwrap())
    });
    Command::new("sh").args(["-c", &format!("kill {}", server.id())]).status().unwrap();
    assert!(server.wait().unwrap().success() && answered);
    let totals = lines.next().unwrap().unwrap();
    assert!(totals.ends_with(" folded, 0 dropped") && !totals.contains(" 0 folded"), "{totals}");

    let layer = |activation| {
        format!("operator preparation(fill), operator submission(matmul, {activation})")
    };
    let inference = format!("dense 0({}), dense 1({})", layer("relu"), layer("softmax"));
    for trace_id in 1..=8u128 {
        let mut requests = receiver.requests();
        for scope in
            requests.iter_mut().flat_map(|r| &mut r.resource_spans).flat_map(|r| &mut r.scope_spans)
        {
            scope.spans.retain(|span| span.trace_id == trace_id.to_be_bytes());
        }
        let trace = Trace::from_requests(requests).without_calls();
        assert_eq!(trace.one("POST /classify").parent, CALLER_SPAN);
        // The upload runs on the device, before or after the first operator begins on the host.
        assert_eq!(trace.parent(trace.one("copy H2D")).unwrap().name, "inference");
        let expected = format!(
            "^POST /classify(preprocess, queue, inference({inference}, copy D2H), postprocess)"
        );
        assert_eq!(trace.shape().replace("copy H2D, ", ""), expected);
    }
    assert_eq!(
        receiver.trace().without_calls().trace_count(),
        8 + 1,
        "the requests, and the model's loading"
    );
}
