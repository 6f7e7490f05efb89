//! ITT beyond nested tasks, from a C library with Intel's own ittnotify.

use kernspan::task;
use kernspan_tests::{Span, Trace};
use serde_json::{Value, json};

use crate::itt_in::{call, marker, run_both, with_library};
use crate::{PHASES, in_session};

/// The traces of one function of the library, which must cause no complaint.
fn traces(function: &'static std::ffi::CStr) -> [Trace; 2] {
    run_both(|| call(function, marker)).map(|outcome| {
        assert!(!outcome.stderr.contains(';'), "{}", outcome.stderr);
        outcome.trace()
    })
}

/// Each sample of a counter, in order.
pub fn samples(trace: &Trace, counter: &str) -> Vec<Value> {
    let batches = trace.in_scope("kernspan.counters").filter(|batch| batch.name == counter);
    let events = batches.flat_map(|batch| &batch.events);
    events
        .inspect(|(name, _)| assert_eq!(name, "sample"))
        .map(|(_, at)| at["value"].clone())
        .collect()
}

#[test]
fn overlapped_tasks_end_on_any_thread_and_may_share_an_id() {
    for trace in traces(c"overlapped") {
        assert_eq!(trace.shape(), "a(child of a(grandchild)), b, b again, marker");
        let [a, b, again, marker] = ["a", "b", "b again", "marker"].map(|name| trace.one(name));
        assert!(b.start < a.end && a.end < again.start);
        assert!(again.end <= marker.start && marker.end <= b.end);
        assert_eq!(a.attributes["ended by"], "helper");
        assert_eq!(a.attributes["kernspan.async"], true);
        assert_eq!(again.attributes["try %d"], "try 2");
        assert_eq!(trace.one("child of a").attributes["thread.name"], "helper");
        assert_eq!(a.attributes.get("thread.name"), None);
    }
}

#[test]
fn an_id_names_a_parent_on_another_thread_until_it_is_destroyed() {
    for trace in traces(c"parents") {
        assert_eq!(trace.shape(), "parent(child, member), follower, too late, parents");
        let parent = trace.one("parent");
        let link = (parent.trace_id, parent.id, json!({"kernspan.link": "dependent on"}));
        assert_eq!(trace.one("follower").links, [link]);
    }
}

#[test]
fn markers_events_frames_and_times_of_the_programs_own() {
    let length = |span: &Span| span.end - span.start;
    for trace in traces(c"instants") {
        assert_eq!(trace.shape(), "earlier, task(tick, load, tick, frame, frame, frame)");
        let events = [("marker".into(), json!({})), ("metadata".into(), json!({"version": 7}))];
        assert_eq!(trace.one("task").events, events);
        assert!(trace.named("tick").all(|tick| length(tick) == 0) && length(trace.one("load")) > 0);
        let frames: Vec<_> = trace.named("frame").collect();
        assert!(frames[1].start <= frames[0].end && frames[0].end <= frames[1].end);
        assert!(length(frames[2]) >= 1_900_000);
        assert_eq!(length(trace.one("earlier")), 250_000);
    }
}

#[test]
fn metadata_of_every_type_keeps_its_value() {
    for trace in traces(c"every_type") {
        let mut attributes = trace.one("task").attributes.clone();
        attributes.as_object_mut().unwrap().remove("thread.id");
        let expected = json!({
            "u64": u64::MAX.to_string(), "s64": i64::MIN, "u32": u32::MAX, "s32": -32,
            "u16": u16::MAX, "s16": -16, "float": 0.25, "double": 1e100,
            "itt.metadata": "as it is", "%d %s %.1f %d %d %d %d": "1 two 3.5 4 5 6 7",
        });
        assert_eq!(attributes, expected);
    }
}

#[test]
fn each_change_of_a_counter_is_a_sample() {
    for trace in traces(c"counters") {
        assert_eq!(samples(&trace, "queued"), [1, 11, 10, 0]);
        assert_eq!(samples(&trace, "load"), [0.5, 1.5]);
        assert_eq!(samples(&trace, "offset"), [-3]);
        assert_eq!(samples(&trace, "steps"), Vec::from_iter(1..=250));
        assert!(trace.named("steps").all(|batch| batch.events.len() <= 100));
        assert_eq!(trace.one("offset").attributes, json!({"kernspan.domain": "lib::op"}));
    }
}

#[test]
fn tasks_may_straddle_a_pause_and_a_detach_is_final() {
    for trace in traces(c"pauses") {
        assert_eq!(trace.shape(), "outer(ends in the pause, inside, marker)");
        assert_eq!(trace.one("outer").attributes.get("hidden"), None);
    }
}

#[test]
fn a_task_that_is_never_ended_takes_in_no_later_request() {
    let outcomes = run_both(|| {
        for _ in 0..2 {
            let _request = task!(PHASES, "request");
            call(c"leak", marker);
        }
    });
    for outcome in outcomes {
        let trace = outcome.said_once("never ended: 4").trace();
        assert_eq!(trace.shape(), "request(leaked(leaked)), request(leaked(leaked))");
        assert!(trace.named("leaked").all(|task| task.attributes["kernspan.unfinished"] == true));
    }
}

#[test]
fn each_null_or_unknown_argument_is_counted() {
    for outcome in
        run_both(|| [c"nulls", c"nested"].into_iter().for_each(|name| call(name, marker)))
    {
        let trace = outcome.said_once("nothing to end or describe: 11").trace();
        assert_eq!(trace.shape(), "loads the collector, library task(marker)");
    }
}

#[test]
fn a_domain_that_is_left_out_makes_no_calls() {
    let program = with_library(in_session(|| call(c"print_flags", marker)));
    for outcome in program.env("KERNSPAN_DOMAINS", "lib,-*::detail").run_both() {
        assert_eq!((outcome.printed("flags"), &outcome.trace().shape()[..]), ("1 0", "first"));
    }
}

#[test]
fn stages_of_the_gpu_plugin_are_joined_by_their_inference_id() {
    for trace in traces(c"gpu_plugin") {
        let expected =
            "stage(infer 1(conv), stage(wait 1), stage), stage(infer 2(conv), stage(wait 2))";
        assert_eq!(trace.shape(), expected);
        let ids = trace.named("stage").map(|stage| stage.attributes["InferenceID"].clone());
        assert_eq!(ids.collect::<Vec<_>>(), [1, 2, 2, 1, 1]);
    }
}

#[test]
fn intels_rust_crate_has_its_tasks_events_and_pauses_recorded() {
    let program = in_session(|| {
        let domain = ittapi::Domain::new("rust::op");
        let _outer = ittapi::Task::begin(&domain, "outer");
        ittapi::Event::new("event").start().end();
        ittapi::pause();
        drop(ittapi::Task::begin(&domain, "paused"));
        ittapi::resume();
        drop(ittapi::Task::begin(&domain, "inner"));
    });
    for outcome in program.run_both() {
        assert_eq!(outcome.trace().shape(), "outer(event, inner)");
    }
}
