//! Kernels and copies on the software GPU, under Intel's real loader and real PTI.

use std::collections::BTreeSet;

use kernspan::{FutureExt, span, task};
use kernspan_gpu_client::{Arg, Gpu, Stream, soft_gpu};
use kernspan_tests::{Program, Trace, component};
use serde_json::json;
use tracing_subscriber::prelude::*;

use crate::device_calls::assert_each_work_has_its_call;
use crate::{OPS, PHASES, flush_launcher, in_session, with_launcher_stopped};

const GPU: &str = "kernspan.gpu";

fn stream() -> Stream {
    Gpu::open(0).unwrap().stream().unwrap()
}

/// The software GPU runs a kernel that it does not know as an empty one of that name.
fn launch(stream: &mut Stream, name: &str) {
    stream.launch(name, [1, 1, 1], &[]).unwrap();
}

/// Asserts that there are `count` operations, each under the marker of its own name.
fn assert_named_after_parents(trace: &Trace, count: usize) {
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
fn init_may_come_after_the_program_has_started_level_zero_and_may_come_twice() {
    let program = Program::new(|| {
        let mut stream = stream();
        for file in ["first.otlp", "second.otlp"] {
            let _session = kernspan::builder().output(file).init().unwrap();
            drop((task!(OPS, "op"), launch(&mut stream, "op")));
            stream.synchronize().unwrap();
        }
    });
    let program = program.on_soft_gpu();
    program.run().succeeded();
    for file in ["first.otlp", "second.otlp"] {
        assert_named_after_parents(&Trace::read(&program.folder().join(file)), 1);
    }
}

#[test]
fn init_does_not_start_level_zero() {
    let program = in_session(|| {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(
            !["libze_loader", "libpti", "soft_gpu"].iter().any(|library| maps.contains(library))
        );
        // The driver reads this when Level Zero starts, as real ones read ZE_AFFINITY_MASK.
        // SAFETY: no other thread reads the environment now.
        unsafe { std::env::set_var(soft_gpu::DEVICES_VARIABLE, "3") };
        assert_eq!(Gpu::count().unwrap(), 3);
    });
    program.on_soft_gpu().run_alone().succeeded();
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
fn a_loader_with_no_driver_is_harmless() {
    let program = in_session(|| {
        let _op = task!(OPS, "op");
        assert!(Gpu::open(0).is_err());
    });
    let program = program.env("LD_LIBRARY_PATH", component("level-zero").join("lib"));
    assert_eq!(program.run_alone().trace().without_calls().shape(), "op");
}

#[test]
fn with_no_pti_or_no_tracing_layer_one_line_says_why() {
    let program =
        in_session(|| drop((task!(OPS, "op"), launch(&mut stream(), "kernel")))).on_soft_gpu();
    let only_loader = program.folder().join("lib");
    std::fs::create_dir(&only_loader).unwrap();
    for library in ["libze_loader.so.1", "libze_tracing_layer.so.1", "libstdc++.so.6"] {
        std::os::unix::fs::symlink(
            component("level-zero").join("lib").join(library),
            only_loader.join(library),
        )
        .unwrap();
    }
    let program = program.env("LD_LIBRARY_PATH", only_loader);
    assert_eq!(
        program.run_alone().said_once("pip install intel-pti").trace().without_calls().shape(),
        "op"
    );
    let program = program.env("ZE_ENABLE_TRACING_LAYER", "0");
    assert_eq!(
        program
            .run_alone()
            .said_once("ZE_ENABLE_TRACING_LAYER is set to")
            .trace()
            .without_calls()
            .shape(),
        "op"
    );
}
