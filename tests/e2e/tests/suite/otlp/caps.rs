//! The safe defaults: a budget for each trace, a rate for detail, and a size for files.

use std::collections::{BTreeMap, BTreeSet};

use kernspan_tests::{Receiver, Trace};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use super::*;

/// What a backend would store, by trace. Asserts that each has one root and no orphan.
pub(super) fn stored_traces(receiver: &Receiver) -> BTreeMap<Vec<u8>, Vec<Span>> {
    let mut traces: BTreeMap<_, Vec<Span>> = BTreeMap::new();
    let groups = receiver.requests().into_iter().flat_map(|request| request.resource_spans);
    for span in groups.flat_map(|group| group.scope_spans).flat_map(|scope| scope.spans) {
        traces.entry(span.trace_id.clone()).or_default().push(span);
    }
    for spans in traces.values() {
        let ids: BTreeSet<_> = spans.iter().map(|span| &span.span_id).collect();
        let tops: Vec<_> =
            spans.iter().filter(|span| !ids.contains(&span.parent_span_id)).collect();
        assert!(
            tops.len() == 1 && tops[0].parent_span_id.is_empty(),
            "{:?}",
            &tops[..tops.len().min(3)]
        );
    }
    traces
}

#[test]
fn a_huge_trace_goes_on_in_linked_traces_and_stays_whole_in_the_file() {
    let program = in_session(|| {
        let (_request, text) = (task!(PHASES, "request"), "x".repeat(3000));
        for step in 0..100 {
            let _step = task!(PHASES, "decode");
            (0..200)
                .for_each(|_| drop(task!(OPS, "op", text = if step < 10 { &text } else { "" })));
        }
    });
    let receiver = Receiver::start();
    let in_file = program
        .env(ENDPOINT, receiver.url())
        .env("KERNSPAN_SHUTDOWN_TIMEOUT", "1m")
        .run_alone()
        .trace();
    assert_eq!((in_file.spans.len(), in_file.trace_count()), (20_101, 1));

    let traces = stored_traces(&receiver);
    assert_eq!(traces.values().flatten().filter(|span| span.name == "op").count(), 20_000);
    // From the request's own trace, the links lead through all the others.
    let (mut next, mut visited) = (Some(in_file.one("request").trace_id.to_be_bytes().to_vec()), 0);
    while let Some(spans) = next.map(|id| &traces[&id]) {
        assert!(
            spans.len() <= 5_000 && spans.iter().map(Span::encoded_len).sum::<usize>() < 5_000_000
        );
        assert!(spans.iter().any(|span| span.name == "request"));
        let forward_link = spans.iter().find(|span| span.name == "continued in the linked trace");
        (next, visited) = (forward_link.map(|span| span.links[0].trace_id.clone()), visited + 1);
    }
    assert!(visited == traces.len() && (5..10).contains(&visited), "{visited}");
}

#[test]
fn detail_past_the_rate_is_summed_onto_its_parents_and_stays_in_the_file() {
    let program = Program::new(|| {
        let session = kernspan::init().unwrap();
        for _ in 0..50 {
            let _request = task!(PHASES, "request");
            (0..100).for_each(|_| drop(task!(OPS, "op")));
            task!(OPS, "failed").fail("no luck");
        }
        println!("folded={}", session.shutdown().folded);
    });
    let receiver = Receiver::start();
    let outcome =
        program.env(ENDPOINT, receiver.url()).env("KERNSPAN_DETAIL_RATE", "100").run_alone();
    assert_eq!(
        outcome.said_once("faster than KERNSPAN_DETAIL_RATE allows").trace().spans.len(),
        5_100
    );
    let sent = receiver.trace();
    let folded: u64 = sent
        .spans
        .iter()
        .filter_map(|span| span.attributes["kernspan.folded.spans"].as_u64())
        .sum();
    assert_eq!(outcome.printed("folded"), folded.to_string());
    assert_eq!([sent.named("request").count(), sent.named("failed").count()], [50, 50]);
    assert!(folded > 0 && folded as usize + sent.named("op").count() == 5_000);
}

#[test]
fn a_file_rotates_under_its_cap_and_keeps_the_newest_spans() {
    let program = Program::new(|| {
        let session = kernspan::builder().shutdown_timeout(PATIENT).init().unwrap();
        std::env::set_current_dir("/").unwrap();
        (0..std::env::var("SPANS").unwrap().parse().unwrap())
            .for_each(|n: u32| drop(task!(OPS, "op", n = n)));
        println!("folded={}", session.shutdown().folded);
    })
    .env("KERNSPAN_OUTPUT_MIB", "1");
    let outcome = program.clone().env("SPANS", "30000").run_alone();
    let files = ["alone.rotated.otlp", "alone.otlp"].map(|name| program.folder().join(name));
    assert!(files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= 1 << 20);
    let deleted: u64 = outcome.printed("folded").parse().unwrap();
    outcome
        .said_once(&format!("rotation deleted the oldest {deleted} spans"))
        .said_once("has reached half its cap");
    let kept = files.iter().flat_map(|file| Trace::read(file).spans);
    assert!(
        deleted > 0 && kept.map(|span| span.attributes["n"].as_u64().unwrap()).eq(deleted..30_000)
    );

    // The next run's trace does not begin with this one's.
    assert_eq!(program.clone().env("SPANS", "1").run_alone().trace().spans.len(), 1);
    assert!(!files[0].exists());
}
