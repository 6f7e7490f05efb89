//! Spans that move between threads, and futures inside them.

use std::time::Duration;

use kernspan::{FutureExt, event, names, span, task};
use serde_json::json;
use tokio::runtime::Builder;

use crate::{OPS, PHASES, in_session};

async fn request(number: u32) {
    let work = async {
        for _ in 0..5 {
            drop(task!(OPS, "step", request = number));
            tokio::task::yield_now().await;
        }
    };
    work.in_span(span!(PHASES, "request", request = number)).await;
}

#[test]
fn interleaved_requests_keep_their_own_children() {
    let program = in_session(|| {
        for runtime in [
            Builder::new_current_thread().build(),
            Builder::new_multi_thread().worker_threads(3).build(),
        ] {
            runtime.unwrap().block_on(async {
                (0..200).map(request).collect::<tokio::task::JoinSet<_>>().join_all().await;
            });
        }
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!((trace.trace_count(), trace.named("step").count()), (400, 2000));
        for step in trace.named("step") {
            assert_eq!(
                trace.parent(step).unwrap().attributes["request"],
                step.attributes["request"]
            );
        }
    }
}

#[test]
fn a_span_is_described_and_ended_on_any_thread() {
    let program = in_session(|| {
        // The oldest thread is read first, so these ends are read before their beginnings.
        drop(task!(OPS, "first"));
        let begin = || {
            (0..20_000)
                .map(|_| span!(PHASES, names::QUEUE, stage = 1))
                .inspect(|span| span.record("stage", 2))
        };
        for span in std::thread::spawn(move || begin().collect::<Vec<_>>()).join().unwrap() {
            span.record("stage", 3);
            span.fail("timed out");
            let _entered = span.enter();
            event!(PHASES, "woken");
        }
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.named("queue").count(), 20_000);
    for span in trace.named("queue") {
        assert_eq!(
            (&span.attributes["stage"], &span.attributes["kernspan.unfinished"]),
            (&json!(3), &json!(null))
        );
        assert_eq!((span.error.as_deref(), span.events.len()), (Some("timed out"), 1));
    }
}

#[test]
fn a_span_is_a_parent_only_while_entered() {
    let program = in_session(|| {
        let _outer = task!(PHASES, "outer");
        let span = span!(PHASES, "span");
        drop(task!(OPS, "beside"));
        futures_executor::block_on(async { drop(task!(OPS, "polled")) }.in_span(&span));
        drop(task!(parent: span, OPS, "named"));
    });
    assert_eq!(program.run_alone().trace().shape(), "outer(span(polled, named), beside)");
}

#[test]
fn a_stream_is_in_its_span_until_it_ends_or_is_dropped() {
    use futures_util::stream::{self, FusedStream, Stream, StreamExt as _};
    use kernspan::StreamExt as _;

    let program = in_session(|| {
        let tokens = |name| {
            stream::iter(0..2)
                .map(|_| drop(task!(OPS, "token")))
                .fuse()
                .in_span(span!(PHASES, name))
        };
        let (mut ended, mut dropped) = (tokens("ended"), tokens("dropped"));
        assert_eq!(ended.size_hint(), (2, Some(2)));
        futures_executor::block_on(dropped.next());
        while futures_executor::block_on(ended.next()).is_some() {}
        drop(dropped);
        let _later = task!(OPS, "later");
        assert!(ended.is_terminated() && futures_executor::block_on(ended.next()).is_none());
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "ended(token, token), dropped(token), later");
    assert!(["ended", "dropped"].iter().all(|it| trace.one(it).end <= trace.one("later").start));
}

#[test]
fn a_finished_or_cancelled_future_ends_its_span() {
    let program = in_session(|| {
        Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            let mut kept = Box::pin(async {}.in_span(span!(PHASES, "finished")));
            (&mut kept).await;
            let never = std::future::pending::<()>().in_span(span!(PHASES, "cancelled"));
            assert!(tokio::time::timeout(Duration::from_millis(1), never).await.is_err());
            drop(task!(OPS, "later"));
        });
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "finished, cancelled, later");
    assert!(trace.spans.is_sorted_by(|earlier, later| earlier.end <= later.start + 1_000));
}

#[test]
fn the_attribute_wraps_async_functions() {
    #[kernspan::instrument(PHASES, name = names::PREFILL, fields(prompt = prompt), err)]
    async fn prefill(prompt: String) -> Result<u32, Box<dyn std::error::Error + Send + Sync>> {
        tokio::task::yield_now().await;
        softmax().await;
        Ok(prompt.parse()?)
    }

    #[kernspan::instrument(OPS)]
    async fn softmax() {}

    let program = in_session(|| {
        let runtime = Builder::new_multi_thread().build().unwrap();
        assert!(runtime.block_on(runtime.spawn(prefill("x".into()))).unwrap().is_err());
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "prefill(softmax)");
    assert_eq!(trace.one("prefill").attributes["prompt"], "x");
    assert_eq!(trace.one("prefill").error.as_deref(), Some("invalid digit found in string"));
}

#[test]
fn the_attribute_follows_a_returned_future() {
    #[async_trait::async_trait]
    trait Model {
        async fn run(&self, input: String) -> Result<u32, std::num::ParseIntError>;
    }

    #[async_trait::async_trait]
    impl Model for () {
        #[kernspan::instrument(PHASES, fields(input), err)]
        async fn run(&self, input: String) -> Result<u32, std::num::ParseIntError> {
            layer().await;
            input.parse()
        }
    }

    #[kernspan::instrument(OPS)]
    fn layer() -> impl Future<Output = ()> {
        let name = "op";
        async move { drop(task!(OPS, name)) }
    }

    let trace = in_session(|| assert!(futures_executor::block_on(().run("x".into())).is_err()))
        .run_alone()
        .trace();
    assert_eq!(trace.shape(), "run(layer(op))");
    assert!(trace.one("run").error.is_some() && trace.one("run").attributes["input"] == "x");
}

#[test]
fn the_clean_up_of_a_cancelled_future_stays_in_its_request() {
    struct CleansUp;
    impl Drop for CleansUp {
        fn drop(&mut self) {
            drop(task!(OPS, "clean-up"));
        }
    }
    let program = in_session(|| {
        let resource = CleansUp;
        let cancelled = async move { drop(resource) }.in_span(span!(PHASES, "cancelled"));
        let _other = task!(PHASES, "other");
        drop(cancelled);
    });
    assert_eq!(program.run_alone().trace().shape(), "cancelled(clean-up), other");
}
