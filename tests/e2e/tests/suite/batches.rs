//! Steps that serve many requests.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;

use kernspan::{Member, SpanContext, batch, span, task};
use kernspan_tests::{Receiver, Span, Trace};

use crate::keep::keeping_nothing;
use crate::{OPS, PHASES, UNSAMPLED_TRACEPARENT, in_session, this_test_again};

fn step<'a>(name: &str, members: impl IntoIterator<Item = &'a Member, IntoIter: Clone>) {
    let _step = batch!(members: members, PHASES, name);
    drop(task!(OPS, "op"));
}

fn linked(span: &Span, reason: &str) -> BTreeSet<(u128, u64)> {
    let links = span.links.iter().filter(|(.., link)| link["kernspan.link"] == reason);
    links.map(|(trace, span, _)| (*trace, *span)).collect()
}

fn ids<'a>(spans: impl Iterator<Item = &'a Span>) -> BTreeSet<(u128, u64)> {
    spans.map(|span| (span.trace_id, span.id)).collect()
}

fn steps(trace: &Trace) -> impl Iterator<Item = &Span> {
    trace.spans.iter().filter(|span| !linked(span, "member").is_empty())
}

#[test]
fn a_step_links_to_each_of_3000_members_and_each_links_back() {
    let receiver = Receiver::start();
    let program = in_session(|| {
        let requests: Vec<_> = (0..3000).map(|_| span!(PHASES, "request")).collect();
        let members: Vec<_> = requests.iter().map(|it| Member::queued(&PHASES, it)).collect();
        step("decode", members.iter().chain(&members[..1]));
    });
    let outcome = program.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url()).run_alone();
    for trace in [outcome.trace(), receiver.trace()] {
        let shape = format!("{}decode(op)", "request(queue, decode), ".repeat(3000));
        assert_eq!(trace.shape(), shape);
        let step = steps(&trace).next().unwrap();
        assert_eq!(linked(step, "member"), ids(trace.named("request")));
        for stand_in in trace.in_scope("kernspan.batch") {
            assert_eq!(linked(stand_in, "step"), ids([step].into_iter()));
            assert_eq!((stand_in.start, stand_in.end), (step.start, step.end));
        }
        assert!(
            trace.named("queue").all(|wait| wait.end <= step.start),
            "a wait overlaps its step"
        );
    }
}

#[test]
fn a_kept_request_keeps_its_steps_once_and_other_steps_are_folded() {
    let program = in_session(|| {
        let requests = ["a", "b", "c"].map(|name| span!(PHASES, name));
        let [a, b, c] = requests.each_ref().map(|request| Member::queued(&PHASES, request));
        step("prefill", [&a, &b, &c]);
        step("decode", [&a, &c]);
        (0..3).for_each(|_| step("decode", [&c]));
        requests[0].fail("cancelled");
        requests[1].record("kernspan.keep", true);
    });
    for outcome in keeping_nothing(program).run_both() {
        let trace = outcome.trace();
        let requests = "a(queue, prefill, decode), b(queue, prefill), c(queue, prefill, decode)";
        assert_eq!(
            trace.shape(),
            format!("{requests}, prefill(op), decode(op), decode, decode, decode")
        );
        assert_eq!(steps(&trace).next().unwrap().attributes["kernspan.kept"], "batch");
        let c = trace.one("c").id;
        let row = trace.named("decode").find(|span| span.parent == c).unwrap();
        assert_eq!(row.attributes["kernspan.batch.steps"], 4);
        assert_eq!(row.end, steps(&trace).last().unwrap().end);
    }
}

#[test]
fn a_spawned_worker_serves_requests_that_it_knows_by_traceparent() {
    let program = kernspan_tests::Program::new(|| {
        if std::env::var_os("IS_WORKER").is_some() {
            let request = |line: String| line.parse::<SpanContext>().unwrap();
            let lines = std::io::stdin().lines().map(Result::unwrap);
            let members: Vec<_> = lines.map(|it| Member::queued(&PHASES, request(it))).collect();
            step("prefill", &members);
            return step("decode", &members[1..]);
        }
        let requests = ["failing", "plain"].map(|name| span!(PHASES, name));
        let mut worker =
            this_test_again().env("IS_WORKER", "1").stdin(Stdio::piped()).spawn().unwrap();
        for request in &requests {
            writeln!(worker.stdin.as_ref().unwrap(), "{}", request.context().unwrap()).unwrap();
        }
        assert!(worker.wait().unwrap().success());
        // Longer than the worker's spans would wait by themselves.
        std::thread::sleep(std::time::Duration::from_millis(600));
        requests[0].fail("cancelled");
    });
    let requests = "failing(queue, prefill), plain(queue, prefill, decode)";
    let all = program.run_launched().trace();
    assert_eq!(all.shape(), format!("{requests}, prefill(op), decode(op)"));
    assert_ne!(all.one("plain").resource, steps(&all).next().unwrap().resource);
    let slow = keeping_nothing(program).run_launched().trace();
    assert_eq!(slow.shape(), format!("{requests}, prefill(op), decode"));
}

#[test]
fn a_step_is_sampled_if_any_member_is() {
    let program = in_session(|| {
        let parents = [crate::TRACEPARENT, UNSAMPLED_TRACEPARENT];
        let requests =
            parents.map(|it| span!(parent: it.parse::<SpanContext>().unwrap(), PHASES, "request"));
        let members = requests.each_ref().map(|request| Member::queued(&PHASES, request));
        step("shared", &members);
        step("unsampled", &members[1..]);
    });
    for outcome in program.env("OTEL_TRACES_SAMPLER", "parentbased_always_off").run_both() {
        assert_eq!(outcome.trace().shape(), "^request(queue, shared), shared(op)");
    }
}

#[test]
fn a_request_that_is_never_served_still_shows_its_wait() {
    let program = in_session(|| {
        let request = span!(PHASES, "request");
        drop(Member::queued(&PHASES, &request));
        step("empty", []);
    });
    assert_eq!(program.run_alone().trace().shape(), "request(queue), empty(op)");
}
