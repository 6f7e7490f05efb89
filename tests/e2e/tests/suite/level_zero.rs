//! Kernels and copies on the software GPU, under Intel's real loader and real PTI.

use std::collections::BTreeSet;

use kernspan::{FutureExt, span, task};
use kernspan_gpu_client::{Arg, Gpu, Stream, soft_gpu};
use kernspan_tests::{Program, Trace};
use serde_json::json;
use tracing_subscriber::prelude::*;

use crate::device_calls::{API, GPU, assert_each_work_has_its_call, assert_takes_each_mode};
use crate::level_zero_start::with_oldest_pti;
use crate::{OPS, PHASES, flush_launcher, in_session, with_launcher_stopped};

pub fn stream() -> Stream {
    Gpu::open(0).unwrap().stream().unwrap()
}

/// The software GPU runs a kernel that it does not know as an empty one of that name.
pub fn launch(stream: &mut Stream, name: &str) {
    stream.launch(name, [1, 1, 1], &[]).unwrap();
}

/// Asserts that there are `count` operations, each under the marker of its own name.
pub fn assert_named_after_parents(trace: &Trace, count: usize) {
    assert_each_work_has_its_call(trace);
    let trace = trace.without_calls();
    assert_eq!(trace.in_scope(GPU).count(), count);
    for kernel in trace.in_scope(GPU) {
        assert_eq!(trace.parent(kernel).unwrap().name, kernel.name);
    }
}

#[test]
fn kernels_copies_and_fills_are_children_of_their_markers() {
    let program = in_session(|| {
        let gpu = Gpu::open(1).unwrap();
        let (mut stream, a, b) =
            (gpu.stream().unwrap(), gpu.buffer(8).unwrap(), gpu.buffer(8).unwrap());
        let _request = task!(PHASES, "request");
        {
            let _upload = task!(OPS, "upload");
            stream.fill(&b, 0u32).unwrap();
            stream.upload(&a, &[-1.0f32, 2.0]).unwrap();
        }
        {
            let _compute = task!(OPS, "compute");
            stream.launch("spin", [1, 1, 1], &[Arg::U64(2_000_000)]).unwrap();
            stream.launch("relu", [1, 1, 1], &[Arg::Buffer(&a), Arg::U32(2)]).unwrap();
            launch(&mut stream, "_ZN3llm4gemmIfEEvPT_");
            stream.copy(&b, &a).unwrap();
        }
        assert_eq!(stream.download::<f32>(&b).unwrap(), [0.0, 2.0]);
    });
    let program = program.on_soft_gpu().env(soft_gpu::DEVICES_VARIABLE, "2");
    for run in [Program::run_alone, Program::run_launched] {
        let trace = run(&program).trace();
        assert_each_work_has_its_call(&trace);
        let trace = trace.without_calls();
        assert_eq!(
            trace.shape(),
            "request(upload(fill, copy H2D), compute(spin, relu, llm::gemm, copy D2D), copy D2H)"
        );
        let log = soft_gpu::read_log(program.folder().join("gpu.log")).unwrap();
        std::fs::remove_file(program.folder().join("gpu.log")).unwrap();
        assert_eq!(trace.in_scope(GPU).count(), log.len());
        for (span, entry) in trace.in_scope(GPU).zip(&log) {
            assert!(
                (span.end - span.start).abs_diff(entry.end_ns - entry.start_ns) < 1_000,
                "{span:?} {entry:?}"
            );
            let attributes = &span.attributes;
            assert_eq!(
                (&attributes["gpu.api"], &attributes["gpu.device.index"]),
                (&json!("level_zero"), &json!(1))
            );
            assert_eq!(
                attributes["gpu.bytes"].as_u64(),
                (attributes["gpu.op"] != "kernel").then_some(8)
            );
            assert!(attributes["gpu.queue_delay_ns"].is_u64() && attributes["gpu.stream.id"] == 0);
            assert_eq!(attributes["gpu.queue.id"], 0);
            assert_eq!(span.resource, trace.one("request").resource);
        }
        let ids: BTreeSet<_> = trace
            .in_scope(GPU)
            .map(|span| span.attributes["gpu.correlation_id"].as_u64())
            .collect();
        assert_eq!(ids.len(), log.len());
        assert_eq!(
            trace.one("llm::gemm").attributes["gpu.kernel.symbol"],
            "void llm::gemm<float>(float*)"
        );
        assert_eq!(
            [&trace.one("fill").attributes["gpu.op"], &trace.one("copy D2H").attributes["gpu.op"]],
            ["fill", "copy"]
        );
    }
}

#[test]
fn with_two_threads_and_50_000_markers_every_kernel_has_the_right_parent() {
    let program = in_session(|| {
        let gpu = Gpu::open(0).unwrap();
        std::thread::scope(|scope| {
            for thread in 0..2 {
                let mut stream = gpu.stream().unwrap();
                scope.spawn(move || {
                    // Names repeat, but not within a thousand launches.
                    let names: Vec<_> = (0..1_000).map(|n| format!("t{thread}_{n}")).collect();
                    for _ in 0..25 {
                        for name in &names {
                            let _marker = task!(OPS, name);
                            launch(&mut stream, name);
                        }
                        stream.synchronize().unwrap();
                    }
                });
            }
        });
    });
    let trace = program.on_soft_gpu().run_alone().trace();
    assert_named_after_parents(&trace, 50_000);
    assert_eq!(
        trace
            .without_calls()
            .in_scope(GPU)
            .map(|kernel| kernel.parent)
            .collect::<BTreeSet<_>>()
            .len(),
        50_000
    );
}

#[test]
fn requests_interleaved_on_one_thread_get_their_own_kernels() {
    async fn request(name: &str) {
        let mut stream = stream();
        for _ in 0..3 {
            launch(&mut stream, name);
            tokio::task::yield_now().await;
        }
    }
    let program = in_session(|| {
        let both = async {
            tokio::join!(
                request("one").in_span(span!(PHASES, "one")),
                request("two").in_span(span!(PHASES, "two"))
            )
        };
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(both);
    });
    assert_named_after_parents(&program.on_soft_gpu().run_alone().trace(), 6);
}

#[test]
fn a_kernel_in_a_plain_tracing_span_is_its_child() {
    use opentelemetry::trace::{TraceContextExt, TracerProvider};
    let program = in_session(|| {
        let work = || {
            let _entered = tracing::info_span!("request").entered();
            println!(
                "theirs={}",
                opentelemetry::Context::current().span().span_context().span_id()
            );
            launch(&mut stream(), "kernel");
        };
        if std::env::var_os("WITH_OPENTELEMETRY").is_some() {
            let tracer =
                opentelemetry_sdk::trace::SdkTracerProvider::builder().build().tracer("test");
            let theirs = tracing_opentelemetry::layer().with_tracer(tracer);
            tracing::subscriber::with_default(
                tracing_subscriber::registry().with(theirs).with(kernspan::layer()),
                work,
            );
        } else {
            tracing::subscriber::with_default(
                tracing_subscriber::registry().with(kernspan::layer()),
                work,
            );
        }
    });
    let program = program.on_soft_gpu();
    assert_eq!(program.run_alone().trace().without_calls().shape(), "request(kernel)");
    let program = program.env("WITH_OPENTELEMETRY", "1");
    let outcome = program.run_alone();
    assert_eq!(outcome.trace().without_calls().shape(), "^kernel");
    assert_eq!(format!("{:016x}", outcome.trace().one("kernel").parent), outcome.printed("theirs"));
}

#[test]
fn a_replayed_list_goes_under_the_marker_that_ran_it() {
    let program = in_session(|| {
        let gpu = Gpu::open(0).unwrap();
        let recording = {
            let _capture = task!(PHASES, "capture");
            let mut recorder = gpu.recorder().unwrap();
            ["k1", "k2", "k3"]
                .iter()
                .for_each(|name| recorder.launch(name, [1, 1, 1], &[]).unwrap());
            recorder.finish().unwrap()
        };
        let replay = |name: &str, recording| {
            let mut queue = gpu.queue().unwrap();
            let _request = task!(PHASES, name);
            queue.execute(recording).unwrap();
            queue.synchronize().unwrap();
        };
        replay("a", &recording);
        let _bystander = task!(PHASES, "bystander");
        std::thread::scope(|scope| drop(scope.spawn(|| replay("b", &recording))));
    });
    assert_eq!(
        program.on_soft_gpu().run_alone().trace().without_calls().shape(),
        "capture, a(k1, k2, k3), bystander, b(k1, k2, k3)"
    );
}

#[test]
fn work_with_no_marker_shares_a_root_and_unsampled_work_is_folded() {
    let program = in_session(|| {
        let mut stream = stream();
        (0..200).for_each(|_| launch(&mut stream, "stray"));
        let _unsampled =
            crate::UNSAMPLED_TRACEPARENT.parse::<kernspan::SpanContext>().unwrap().enter();
        launch(&mut stream, "hidden");
    });
    let trace = program.on_soft_gpu().run_alone().trace().without_calls();
    let seconds = (trace.spans.last().unwrap().end - trace.spans[0].start) / 1_000_000_000;
    assert!(trace.trace_count() as u64 <= seconds + 2);
    assert_eq!(trace.spans.len(), 200 + trace.trace_count());
    for kernel in trace.named("stray") {
        let root = trace.parent(kernel).unwrap();
        assert_eq!(root.name, "unmarked device work");
        assert!(
            root.start <= kernel.start
                && kernel.end <= root.end
                && kernel.attributes["kernspan.incomplete"].is_null()
        );
    }
}

#[test]
fn a_kernel_whose_marker_was_lost_is_incomplete_and_has_no_wrong_parent() {
    let program = Program::new(|| {
        flush_launcher();
        let mut stream = stream();
        let outer = task!(PHASES, "outer");
        with_launcher_stopped(|| {
            (0..40_000).for_each(|_| drop(task!(OPS, "filler")));
            let _lost = task!(OPS, "lost");
            launch(&mut stream, "in gap");
        });
        flush_launcher();
        let found = task!(OPS, "found");
        launch(&mut stream, "found");
        stream.synchronize().unwrap();
        drop((found, outer));
    });
    let trace = program.on_soft_gpu().env("KERNSPAN_POOL_MIB", "1").run_launched().trace();
    assert_eq!(trace.one("in gap").attributes["kernspan.incomplete"], true);
    assert_eq!(trace.parent(trace.one("in gap")).unwrap().name, "unmarked device work");
    assert_eq!(
        trace
            .named("found")
            .map(|span| trace.parent(span).unwrap().name.as_str())
            .collect::<Vec<_>>(),
        ["outer", "found"]
    );
}

#[test]
fn an_exit_with_no_shutdown_keeps_the_last_kernels() {
    let program = Program::new(|| {
        let _session = kernspan::init().unwrap();
        let mut stream = stream();
        (0..100).for_each(|_| drop((task!(OPS, "op"), launch(&mut stream, "op"))));
        stream.synchronize().unwrap();
        std::process::exit(0);
    });
    let program = program.on_soft_gpu();
    for outcome in program.run_both() {
        assert_named_after_parents(&outcome.trace(), 100);
    }
}

#[test]
fn queues_and_devices_keep_their_own_numbers_on_the_oldest_and_the_newest_pti() {
    let program = || {
        in_session(|| {
            let gpus = [0, 1].map(|index| Gpu::open(index).unwrap());
            let mut streams = [0, 0, 1].map(|index| gpus[index].stream().unwrap());
            let [near, far] = gpus.each_ref().map(|gpu| gpu.buffer(16).unwrap());
            for (name, stream) in ["one", "two", "three"].into_iter().zip(&mut streams) {
                drop((task!(OPS, name), launch(stream, name), stream.synchronize()));
            }
            drop((task!(OPS, "across"), streams[0].copy(&far, &near), streams[0].synchronize()));
            let mut recorder = gpus[1].recorder().unwrap();
            recorder.launch("recorded", [1, 1, 1], &[]).unwrap();
            let (recording, mut queue) = (recorder.finish().unwrap(), gpus[1].queue().unwrap());
            for _ in 0..2 {
                drop((task!(OPS, "replay"), queue.execute(&recording), queue.synchronize()));
            }
        })
        .on_soft_gpu()
        .env(soft_gpu::DEVICES_VARIABLE, "2")
    };
    for (program, is_oldest) in [(program(), false), (with_oldest_pti(program()), true)] {
        for outcome in program.run_both() {
            let trace = outcome.trace();
            assert_each_work_has_its_call(&trace);
            let role = |name| &trace.named(name).last().unwrap().attributes["gpu.call"];
            // The last of these only recorded its kernel.
            assert_eq!(role("zeCommandListAppendLaunchKernel"), "other");
            assert_eq!(role("zeCommandQueueExecuteCommandLists"), "launch");
            assert_eq!(role("zeCommandQueueSynchronize"), "wait");
            if is_oldest {
                outcome.said_once("only the first time that it runs");
            }
            let trace = trace.without_calls();
            let second = if is_oldest { "replay" } else { "replay(recorded)" };
            assert_eq!(
                trace.shape(),
                format!(
                    "one(one), two(two), three(three), across(copy P2P), replay(recorded), {second}"
                )
            );
            let numbers = |key| {
                json!(
                    trace
                        .in_scope(GPU)
                        .take(5)
                        .map(|work| &work.attributes[key])
                        .collect::<Vec<_>>()
                )
            };
            assert_eq!(numbers("gpu.device.index"), json!([0, 0, 1, 0, 1]));
            assert_eq!(numbers("gpu.stream.id"), json!([0, 1, 2, 0, 3]));
            assert_eq!(numbers("gpu.queue.id")[0].is_null(), is_oldest);
        }
    }
}

#[test]
fn a_timer_that_wraps_inside_kernels_leaves_their_times_right() {
    // 26 bits wrap every 671 ms, and these kernels take twice as long with hardly a break.
    let program = || {
        in_session(|| {
            let mut stream = stream();
            for _ in 0..28 {
                let _marker = task!(OPS, "spin");
                stream.launch("spin", [1, 1, 1], &[Arg::U64(50_000_000)]).unwrap();
                stream.synchronize().unwrap();
            }
        })
        .on_soft_gpu()
        .env(soft_gpu::TIMER_BITS_VARIABLE, "26")
    };
    for program in [program(), with_oldest_pti(program())] {
        let trace = program.run_alone().trace();
        assert_named_after_parents(&trace, 28);
        let log = soft_gpu::read_log(program.folder().join("gpu.log")).unwrap();
        for (kernel, entry) in trace.without_calls().in_scope(GPU).zip(&log) {
            let marker = trace.parent(kernel).unwrap();
            // On a machine that stalls for a whole turn of the timer, no tool could tell.
            if marker.end - marker.start < 600_000_000 {
                assert!(
                    (kernel.end - kernel.start).abs_diff(entry.end_ns - entry.start_ns) < 1_000,
                    "{kernel:?} {entry:?}"
                );
                assert!(
                    marker.start < kernel.start + 1_000_000 && kernel.end < marker.end + 1_000_000
                );
            }
        }
    }
}

#[test]
fn a_spin_of_polls_is_few_spans_that_count_them_all_and_a_wait_is_not_one() {
    let program = in_session(|| {
        let (mut stream, mut polls) = (stream(), 1);
        let _request = task!(PHASES, "request");
        stream.launch("spin", [1, 1, 1], &[Arg::U64(200_000_000)]).unwrap();
        while !stream.is_idle().unwrap() {
            polls += 1;
        }
        stream.synchronize().unwrap();
        println!("polls={polls}");
    });
    let outcome = program.on_soft_gpu().run_alone();
    let trace = outcome.trace();
    crate::device_calls::assert_spin(&trace, outcome.printed("polls").parse().unwrap());
    let last =
        trace.in_scope(API).filter(|call| call.name == "zeCommandListHostSynchronize").last();
    assert_eq!(last.unwrap().attributes["gpu.call"], "wait");
}

#[test]
fn an_idle_program_s_last_kernels_arrive_with_no_flush() {
    let program = || {
        Program::new(|| {
            let mut stream = stream();
            (0..3).for_each(|_| launch(&mut stream, "last"));
            stream.synchronize().unwrap();
            let arrived =
                || std::fs::read_to_string("launched.jsonl").unwrap().matches("\"last\"").count();
            crate::wait_within(crate::PATIENT, "all three have arrived", || arrived() == 3);
        })
        .on_soft_gpu()
    };
    for program in [program(), with_oldest_pti(program())] {
        assert_eq!(program.run_launched().trace().named("last").count(), 3);
    }
}

#[test]
fn a_fork_and_an_exit_with_work_in_flight_end_as_they_would_without_us() {
    let program = || {
        Program::new(|| {
            let mut stream = stream();
            drop((task!(OPS, "before"), launch(&mut stream, "before"), stream.synchronize()));
            crate::processes::forked(|| {
                drop(task!(OPS, "in child"));
                std::process::exit(0);
            });
            drop((task!(OPS, "after"), launch(&mut stream, "after"), stream.synchronize()));
            let _running = task!(OPS, "running");
            stream.launch("spin", [1, 1, 1], &[Arg::U64(3_600_000_000_000)]).unwrap();
            std::process::exit(7);
        })
        .on_soft_gpu()
    };
    for program in [program(), with_oldest_pti(program())] {
        let outcome = program.run_launched();
        assert_eq!(outcome.status.code(), Some(7), "{}", outcome.stderr);
        assert_eq!(
            outcome.trace_so_far().without_calls().shape(),
            "before(before), in child, after(after), running"
        );
        assert!(outcome.stderr.contains("1 lost"), "{}", outcome.stderr);
    }
}

#[test]
fn a_child_that_is_forked_before_level_zero_starts_is_traced_on_its_own() {
    let program = in_session(|| {
        let work = |name| drop((task!(OPS, name), launch(&mut stream(), name)));
        crate::processes::forked(|| {
            work("child");
            std::process::exit(0);
        });
        work("parent");
    });
    for outcome in program.on_soft_gpu().run_both() {
        assert_eq!(outcome.trace().without_calls().shape(), "child(child), parent(parent)");
    }
}

#[test]
fn it_can_be_off_but_has_no_cheaper_mode() {
    let program = in_session(|| {
        let (mut stream, _op) = (stream(), task!(OPS, "op"));
        launch(&mut stream, "op");
        stream.synchronize().unwrap();
    });
    assert_takes_each_mode(&program.on_soft_gpu());
}
