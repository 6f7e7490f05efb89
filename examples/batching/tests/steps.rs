//! Concurrent requests to the batching server.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use kernspan_tests::{Program, Trace};

#[test]
fn each_request_shows_its_wait_and_a_step_for_each_token() {
    let program = Program::external([env!("CARGO_BIN_EXE_batching"), "127.0.0.1:0"]);
    let program = program.env("KERNSPAN_OUTPUT", "t.otlp").env("KERNSPAN_SLOW_OVER", "1h");
    let mut server = program.command(&[]).stdout(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(server.stdout.take().unwrap()).lines();
    let url = said.next().unwrap().unwrap().replace("listening on ", "");
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let generate = |tokens| agent.post(format!("{url}/generate/{tokens}")).send("a prompt");
    std::thread::scope(|scope| {
        for tokens in 1..=30 {
            let answer = move || generate(tokens).unwrap().body_mut().read_to_string().unwrap();
            scope.spawn(move || assert_eq!(answer().len(), tokens));
        }
    });
    assert!(generate(0).is_err());
    drop(agent);
    Command::new("sh").args(["-c", &format!("kill -INT {}", server.id())]).status().unwrap();
    assert!(server.wait().unwrap().success());

    let trace = Trace::read(&program.folder().join("t.otlp"));
    let (refused, served): (Vec<_>, Vec<_>) =
        trace.named("text_completion tiny").partition(|request| request.error.is_some());
    assert_eq!(
        (refused[0].attributes["kernspan.kept"].as_str(), served.len()),
        (Some("failed"), 30)
    );
    for request in &served {
        let children: Vec<_> = trace.spans.iter().filter(|it| it.parent == request.id).collect();
        assert_eq!([&children[0].name, &children[1].name], ["queue", "prefill"]);
        let rows = children[1..].iter().map(|row| row.attributes["kernspan.batch.steps"].as_u64());
        let steps: u64 = rows.map(|steps| steps.unwrap_or(1)).sum();
        assert_eq!(request.attributes["gen_ai.usage.output_tokens"], steps);
        if request.attributes["kernspan.kept"].is_string() {
            for (step, ..) in children[1..].iter().map(|stand_in| &stand_in.links[0]) {
                assert_eq!(trace.named("spin").filter(|it| it.trace_id == *step).count(), 4);
            }
        }
    }
    let is_kept = |span: &kernspan_tests::Span| span.attributes["kernspan.kept"].is_string();
    assert!((5..15).contains(&served.into_iter().filter(|request| is_kept(request)).count()));
}
