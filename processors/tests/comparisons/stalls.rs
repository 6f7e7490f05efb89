//! Stalls of the host as causes, for `explain` and for the tail sampler.

use kernspan_analysis::{Explanation, Profiler, Question, SlowRequests, Style, Window};
use kernspan_model::stall::{QUOTA, Stall, StallKind};
use kernspan_model::{Span, hex, keys};
use kernspan_probe::SpanContext;

use crate::explain::summary;
use crate::kept::{cause, keep_slow};
use crate::simulator::Simulator;

/// A stall that fills `time`, under the open marker.
pub fn stall<'a>(
    it: &'a mut Simulator,
    (kind, reason): (StallKind, &'static str),
    time: [u64; 2],
    change: impl FnOnce(&mut Stall),
) -> &'a mut Span {
    let (context, mut stall) = (it.context(), Stall::new(kind, reason, 1000 * (time[1] - time[0])));
    change(&mut stall);
    let span = it.push(context, ["", ""], time);
    stall.write_on(span);
    span
}

/// Keeps the thread for so long.
pub fn stall_for(it: &mut Simulator, what: (StallKind, &'static str), us: u64) {
    it.now += us;
    stall(it, what, [it.now - us, it.now], |_| {});
}

pub const GC: (StallKind, &str) = (StallKind::Gc, "generation 2");
const GIL: (StallKind, &str) = (StallKind::Gil, "thread hog");
const CPU_WAIT: (StallKind, &str) = (StallKind::CpuWait, QUOTA);
const LOOP: (StallKind, &str) = (StallKind::EventLoop, "parse");
pub const SOCKET: (StallKind, &str) = (StallKind::Blocked, "socket");

/// Forty ordinary requests and a slow one, which is what `body` is told.
fn run(body: impl Fn(&mut Simulator, bool)) -> (Simulator, String) {
    let mut it = Simulator::default();
    (0..40).for_each(|_| _ = it.root("request", |it| body(it, false)));
    let trace = it.root("request", |it| body(it, true));
    (it, trace)
}

/// A request whose `tokenize` also does `extra` if it is the slow one.
fn with_slow(extra: impl Fn(&mut Simulator)) -> (Simulator, String) {
    run(|it, is_slow| {
        it.op("tokenize", |it| {
            it.now += 500;
            is_slow.then(|| extra(it));
            it.now += 500;
        });
        it.op("forward", |it| (it.kernel("gemm", 1000), it.synchronize()).1);
    })
}

/// `explain` finds `causes` with and without the tail sampler, which records `first`.
#[track_caller]
fn check((all, trace): (Simulator, String), causes: &str, first: &str) -> Explanation {
    let kept = keep_slow(&all, None);
    let found =
        [summary(&all.explain(&trace)), summary(&kept.explain(&trace)), cause(&kept, &trace)];
    assert_eq!(found, [causes, causes, first]);
    all.explain(&trace)
}

#[test]
fn each_kind_is_named_first_with_its_reason() {
    let cases = [
        (GC, "gc.freeze()"),
        ((StallKind::Compile, "forward"), "Warm up"),
        (LOOP, "asyncio.to_thread()"),
        (GIL, "another process"),
        (CPU_WAIT, "OMP_NUM_THREADS"),
        ((StallKind::PageFaults, "major"), "Reuse buffers"),
        (SOCKET, "the other end"),
    ];
    for (what, hint) in cases {
        let (kind, reason) = (what.0.name(), what.1);
        let run = with_slow(|it| stall_for(it, what, 5000));
        let found = check(run, &format!("{kind} {reason} 5.0"), &format!("{kind}: {reason}"));
        assert!(found.causes[0].kind.hint().contains(hint), "{found:?}");
        assert_eq!(found.causes[0].times, [(500_000, 5_500_000)]);
    }
}

#[test]
fn time_in_several_stalls_counts_once_for_the_earliest_kind() {
    let nested = with_slow(|it| {
        let at = it.now;
        stall(it, CPU_WAIT, [at, at + 9000], |_| {});
        stall(it, GC, [at + 1000, at + 7000], |_| {});
        stall(it, GIL, [at + 500, at + 8500], |_| {});
        it.now += 9000;
    });
    let causes = "gc generation 2 6.0, gil thread hog 2.0, cpu_wait cgroup quota 1.0";
    check(nested, causes, "gc: generation 2");

    let crossing = with_slow(|it| {
        let at = it.now;
        stall(it, GC, [at, at + 3000], |_| {});
        stall(it, GIL, [at + 2000, at + 8000], |_| {});
        it.now += 9000;
    });
    let causes = "gil thread hog 5.0, gc generation 2 3.0, host tokenize 1.0";
    check(crossing, causes, "gil: thread hog");
}

#[test]
fn a_wait_that_every_request_has_is_no_cause() {
    let with_wait = |slow_wait, slow_work| {
        run(move |it, is_slow| {
            it.op("fetch", |it| stall_for(it, SOCKET, if is_slow { slow_wait } else { 8000 }));
            it.op("tokenize", |it| it.now += if is_slow { slow_work } else { 1000 });
        })
    };
    check(with_wait(8000, 13_000), "host tokenize 12.0", "host: tokenize");
    check(with_wait(20_000, 1000), "blocked socket 12.0", "blocked: socket");
}

#[test]
fn a_stall_while_the_device_is_busy_is_no_cause() {
    for what in [GC, CPU_WAIT, SOCKET] {
        for is_in_wait in [true, false] {
            let run = run(|it, is_slow| {
                it.op("forward", |it| {
                    it.kernel("gemm", if is_slow { 9000 } else { 1000 });
                    let at = it.now + 100;
                    is_slow.then(|| stall(it, what, [at, at + 7000], |_| {}));
                    it.now += if is_slow && !is_in_wait { 7200 } else { 0 };
                    it.synchronize();
                });
            });
            check(run, "kernel gemm 8.0", "kernel: gemm");
        }
    }
}

#[test]
fn a_sum_of_short_stalls_under_an_ancestor_takes_its_time_from_the_markers_beneath() {
    let run = run(|it, is_slow| {
        it.phase("decode", |it| {
            let start = it.now;
            (0..20)
                .for_each(|_| _ = it.op("layer", |it| it.now += if is_slow { 400 } else { 100 }));
            let sum = |stall: &mut Stall| (stall.ns, stall.count) = (6_000_000, 20);
            is_slow.then(|| stall(it, GIL, [start, it.now], sum));
        });
    });
    check(run, "gil thread hog 6.0", "gil: thread hog");
}

#[test]
fn a_stall_with_no_thread_takes_its_time_from_a_members_stand_ins() {
    // It falls within a step, which has the first span of it, or between two steps.
    for [within, between] in [[6000, 0], [0, 6000]] {
        let run = run(|it, is_slow| {
            let start = it.now;
            for step in 0..3 {
                let is_due = is_slow && step == 1;
                it.now += if is_due { between } else { 0 };
                it.step("decode", |it| {
                    (is_due && within > 0).then(|| stall_for(it, GC, within));
                    it.now += 1000;
                });
                it.spans.last_mut().unwrap().thread = 0;
            }
            let shared = |stall: &mut Stall| stall.is_shared = within > 0;
            is_slow.then(|| stall(it, GC, [start + 1000, start + 7000], shared).thread = 0);
        });
        check(run, "gc generation 2 6.0", "gc: generation 2");
    }
}

#[test]
fn a_held_event_loop_delays_async_spans_and_names_its_holder() {
    let holder = SpanContext::new(0xbad, 1, true);
    let run = run(|it, is_slow| {
        let start = it.now;
        it.op("await", |it| it.now += if is_slow { 6000 } else { 1000 });
        it.set(keys::ASYNC, kernspan_model::Value::Bool(true));
        let blame = |stall: &mut Stall| {
            (stall.culprit, stall.stack) = (Some(holder), "parse at /srv/app.py:7".into());
        };
        is_slow.then(|| stall(it, LOOP, [start + 500, start + 5500], blame).thread = 0);
    });
    let found = check(run, "event_loop parse 5.0", "event_loop: parse");
    assert_eq!(found.causes[0].trace_id, Some(hex(holder.trace)));
    assert!(found.causes[0].evidence.contains("the holder was in parse at /srv/app.py:7"));
}

#[test]
fn a_stall_of_another_thread_takes_nothing_from_this_ones_markers() {
    let run = run(|it, is_slow| {
        let start = it.now;
        it.op("tokenize", |it| it.now += if is_slow { 6000 } else { 1000 });
        is_slow.then(|| stall(it, GC, [start + 500, start + 5500], |_| {}).thread = 2);
    });
    check(run, "host tokenize 5.0", "host: tokenize");
}

#[test]
fn a_sampled_stack_gives_the_hosts_work_its_function_and_line() {
    let stack = "match at /usr/lib/python3.12/re/__init__.py:9\nsplit at /srv/app.py:12";
    let sample = |it: &mut Simulator| {
        it.now += 5000;
        stall(it, (StallKind::Running, ""), [it.now - 4000, it.now], |it| it.stack = stack.into());
    };
    let marked = check(with_slow(sample), "host tokenize 5.0", "host: tokenize");
    let unmarked = run(|it, is_slow| {
        it.op("tokenize", |it| it.now += 1000);
        is_slow.then(|| sample(it));
    });
    let unmarked = check(unmarked, "host request 4.0, unaccounted request 1.0", "host: request");
    for first in [&marked.causes[0], &unmarked.causes[0]] {
        assert!(first.evidence.ends_with("; in split at /srv/app.py:12"), "{first:?}");
        let frames = Vec::from_iter(first.stack().map(|it| (it.function, it.line)));
        assert_eq!(frames, [("match", 9), ("split", 12)]);
    }
}

#[test]
fn stalls_change_no_requests_kind_and_are_never_roots() {
    let (mut all, trace) = with_slow(|it| stall_for(it, GC, 5000));
    for parent in [0, 0xabc] {
        (0..3).for_each(|_| stall(&mut all, GIL, [0, 900_000], |_| {}).parent = parent);
    }
    let kept = keep_slow(&all, None);
    let structures = kept.spans.iter().filter_map(|it| it.count(keys::STRUCTURE));
    let structures = Vec::from_iter(structures);
    assert!(structures.iter().all(|it| *it == structures[0]), "{structures:?}");
    let is_decided = |span: &&Span| span.attribute(keys::KEPT).is_some();
    assert!(kept.spans.iter().filter(is_decided).all(|span| span.name == "request"));
    for file in [&all, &kept] {
        let found = file.ask(Question::default()).unwrap();
        assert_eq!((found.trace_id.as_ref(), found.compared_with > 30), (Some(&trace), true));
        let slow = SlowRequests::read(&mut |visit| file.read(visit)).unwrap();
        assert_eq!((slow.requests, slow.slow_requests), (41, 1));
    }
}

#[test]
fn the_report_counts_each_stall_once_and_all_that_it_delayed() {
    let mut it = Simulator::default();
    it.root("request", |it| {
        it.op("a", |it| (0..2).for_each(|_| stall_for(it, GC, 1000)));
        it.op("b", |it| stall_for(it, GC, 3000));
        stall(it, GIL, [0, 5000], |it| (it.ns, it.count) = (400_000, 8));
        stall(it, (StallKind::Running, ""), [0, 5000], |_| {});
    });
    it.root("request", |it| _ = stall(it, GC, [2000, 5000], |it| it.is_shared = true));
    let mut profiler = Profiler::new(Window::FILE);
    it.read(&mut |resource, spans| profiler.add(resource, spans.iter().map(|it| &**it))).unwrap();
    let text = profiler.report(false).render(&Style::default());
    let expected = "\
Stalls of the host  Count    Total  Longest  In spans  In traces
  gc: generation 2      3  5.00 ms  3.00 ms         3          2
  gil: thread hog       8   400 µs  50.0 µs         1          1
";
    assert!(text.ends_with(expected), "{text}");
}

#[test]
fn a_usual_wait_that_is_recorded_in_only_some_requests_is_no_cause() {
    for is_recorded_in_slow in [true, false] {
        let run = run(|it, is_slow| {
            it.op("fetch", |it| match is_slow == is_recorded_in_slow {
                true => stall_for(it, SOCKET, 2000),
                false => it.now += 2000,
            });
            it.op("tokenize", |it| it.now += if is_slow { 6000 } else { 1000 });
        });
        check(run, "host tokenize 5.0", "host: tokenize");
    }
}
