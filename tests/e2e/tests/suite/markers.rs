//! Scoped markers, their fields and their events.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kernspan::{event, names, task};
use kernspan_tests::Program;
use serde_json::json;

use crate::{OPS, PHASES, in_session};

#[test]
fn markers_nest_and_each_root_is_a_trace() {
    let program = in_session(|| {
        for _ in 0..2 {
            let _request = task!(PHASES, names::INFERENCE);
            drop(task!(OPS, "matmul"));
            let _outer = task!(OPS, "attention");
            let _inner = task!(OPS, "softmax");
        }
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), ["inference(matmul, attention(softmax))"; 2].join(", "));
        assert_eq!(trace.trace_count(), 2);
        assert_eq!(trace.in_scope("test::phases").count(), 2);
        for span in trace.in_scope("test::op") {
            let parent = trace.parent(span).unwrap();
            assert!(parent.start <= span.start && span.end <= parent.end, "{span:?} in {parent:?}");
        }
    }
}

#[test]
fn times_are_wall_times() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    let program = in_session(|| {
        let task = task!(OPS, "sleep", before = now());
        task.record("inside", now());
        std::thread::sleep(Duration::from_millis(50));
        task.record("still inside", now());
        drop(task);
        drop(task!(OPS, "next", after = now()));
    });
    let trace = program.run_alone().trace();
    let (sleep, next) = (trace.one("sleep"), trace.one("next"));
    let time = |key| sleep.attributes[key].as_u64().or(next.attributes[key].as_u64()).unwrap();
    let order = [
        time("before"),
        sleep.start,
        time("inside"),
        time("still inside"),
        sleep.end,
        time("after"),
    ];
    assert!(order.is_sorted_by(|earlier, later| *earlier <= later + 100_000), "{order:?}");
}

#[test]
fn fields_keep_their_types() {
    let program = in_session(|| {
        const KEY: &str = "from.constant";
        let (owned, rows) = (String::from("owned"), 3);
        let task = task!(
            OPS,
            "op",
            flag = true,
            small = -3i8,
            size = 7usize,
            huge = u64::MAX,
            ratio = 0.5f32,
            text = "",
            gen_ai.request.model = owned,
            "any key" = &owned[..3],
            replaced = 1,
            r#type = 1,
            { KEY } = 2,
            rows,
        );
        task.record("replaced", "later");
        let _inner = task!(OPS, "inner");
        task.record("while inner is open", 2.25);
        task.fail(format_args!("out of {}", "memory"));
        // SAFETY: the call takes no arguments.
        println!("thread={}", unsafe { libc::gettid() });
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        let expected = json!({
            "thread.id": outcome.printed("thread").parse::<u32>().unwrap(),
            "flag": true, "small": -3, "size": 7, "huge": "18446744073709551615", "ratio": 0.5,
            "text": "", "gen_ai.request.model": "owned", "any key": "own", "replaced": "later",
            "while inner is open": 2.25, "type": 1, "from.constant": 2, "rows": 3,
        });
        assert_eq!(trace.one("op").attributes, expected);
        assert_eq!(trace.one("op").error.as_deref(), Some("out of memory"));
        assert_eq!(trace.one("inner").error, None);
    }
}

#[test]
fn text_of_every_short_length_is_kept() {
    const TEXT: &str = "abcdefghijklmnopqrstuvwxyz0123456789";
    let program = in_session(|| {
        (0..=TEXT.len()).for_each(|len| drop(task!(OPS, "op", len = len, text = TEXT[..len])))
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.spans.len(), TEXT.len() + 1);
    for span in trace.spans {
        assert_eq!(
            span.attributes["text"],
            TEXT[..span.attributes["len"].as_u64().unwrap() as usize]
        );
    }
}

#[test]
fn one_call_site_can_have_many_names() {
    let program = in_session(|| {
        for name in ["first", "second", "first", "third"] {
            let _outer = task!(OPS, name);
            let _inner = task!(OPS, format!("in {name}"));
        }
    });
    let shape = "first(in first), second(in second), first(in first), third(in third)";
    assert_eq!(program.run_alone().trace().shape(), shape);
}

#[test]
fn any_text_in_a_name_stays_text() {
    const NAME: &str = "a\"b\\c\0d\x1b[31m\n\u{2028}é";
    for outcome in in_session(|| drop(task!(OPS, NAME, text = NAME))).run_both() {
        assert_eq!(outcome.trace().one(NAME).attributes["text"], NAME);
    }
}

#[test]
fn events_go_to_the_current_marker_or_stand_alone() {
    let program = in_session(|| {
        {
            let _decode = task!(PHASES, names::DECODE);
            event!(PHASES, "token", id = 17);
            event!(PHASES, "done");
        }
        event!(PHASES, "idle", seconds = 3);
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "decode, idle");
    assert_eq!(
        trace.one("decode").events,
        [("token".into(), json!({"id": 17})), ("done".into(), json!({}))]
    );
    assert_eq!(trace.one("idle").attributes["seconds"], 3);
}

#[test]
fn guards_dropped_out_of_order_keep_their_own_ends() {
    let program = in_session(|| {
        let a = task!(OPS, "a");
        let b = task!(OPS, "b");
        drop(a);
        drop(task!(OPS, "c"));
        drop(b);
        drop(task!(OPS, "d"));
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "a(b(c)), d");
    assert!(trace.one("a").end <= trace.one("c").start && trace.one("c").end <= trace.one("b").end);
}

#[test]
fn a_panic_ends_the_markers_that_it_unwinds() {
    let program = in_session(|| {
        let panics = || {
            let _doomed = task!(OPS, "doomed");
            panic!("on purpose");
        };
        assert!(std::panic::catch_unwind(panics).is_err());
        drop(task!(OPS, "after"));
    });
    assert_eq!(program.run_alone().trace().shape(), "doomed, after");
}

#[test]
fn while_off_nothing_is_evaluated_started_or_said() {
    let program = Program::new(|| {
        let count = |folder| std::fs::read_dir(folder).unwrap().count();
        let before = (count("/proc/self/task"), count("/proc/self/fd"));
        let never = || -> String { panic!("evaluated while off") };
        let task = task!(OPS, never(), field = never());
        let span = kernspan::span!(OPS, "span", field = never());
        event!(OPS, "event", field = never());
        task.record("key", 1);
        let _entered = span.enter();
        assert_eq!(
            (task.context(), span.context(), kernspan::SpanContext::current()),
            (None, None, None)
        );
        assert_eq!((count("/proc/self/task"), count("/proc/self/fd")), before);
    });
    assert_eq!(program.run().succeeded().stderr, "");
    assert_eq!(std::fs::read_dir(program.folder()).unwrap().count(), 0);
}

#[test]
fn the_attribute_wraps_functions_and_methods() {
    struct Cache(Vec<u32>);

    impl Cache {
        #[kernspan::instrument(OPS, fields(index = index), err)]
        fn entry(&mut self, index: usize) -> Result<&mut u32, Box<dyn std::error::Error>> {
            Ok(self.0.get_mut(index).ok_or("no such entry")?)
        }
    }

    #[kernspan::instrument(PHASES, name = names::LOAD)]
    fn r#loop(cache: &mut Cache) -> impl Iterator<Item = bool> + use<> {
        [0, 9].map(|index| cache.entry(index).is_ok()).into_iter()
    }

    let program = in_session(|| assert!(r#loop(&mut Cache(vec![5])).eq([true, false])));
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "load(entry, entry)");
    let entries: Vec<_> = trace
        .named("entry")
        .map(|span| (span.attributes["index"].clone(), span.error.clone()))
        .collect();
    assert_eq!(entries, [(json!(0), None), (json!(9), Some("no such entry".into()))]);
}
