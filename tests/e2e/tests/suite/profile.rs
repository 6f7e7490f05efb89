//! `kernspan::profile` and `bench_profile`.

use std::cell::Cell;

use kernspan::profile::{Options, Report};
use kernspan::task;
use kernspan_gpu_client::{Arg, Gpu};
use kernspan_tests::Program;

use crate::c_programs::{compile_library, function, program};
use crate::{OPS, PHASES};

fn calls(report: &Report) -> Vec<(&str, u64)> {
    let markers = report.markers.iter().map(|row| (&*row.name, row.times.calls));
    let mut calls: Vec<_> =
        markers.chain(report.operations.iter().map(|row| (&*row.name, row.times.calls))).collect();
    calls.sort();
    calls
}

fn is_recording() -> bool {
    let was_evaluated = Cell::new(false);
    drop(task!(OPS, "check", field = was_evaluated.replace(true)));
    was_evaluated.get()
}

#[test]
fn it_waits_for_the_device_with_a_session_with_none_and_under_the_launcher() {
    let program = Program::new(|| {
        let session = std::env::var_os("KERNSPAN_OUTPUT").map(|_| kernspan::init().unwrap());
        let was_recording = is_recording();
        let mut stream = Gpu::open(0).unwrap().stream().unwrap();
        let around = task!(PHASES, "around");
        for round in 1..=3 {
            drop(task!(OPS, "outside"));
            stream.launch("earlier", [1, 1, 1], &[]).unwrap();
            let (result, report) = kernspan::profile(|| {
                for _ in 0..round {
                    let _op = task!(OPS, "launch");
                    stream.launch("spin", [1, 1, 1], &[Arg::U64(20_000_000)]).unwrap();
                }
                round
            });
            assert!(result == round && !report.incomplete, "{report}");
            assert_eq!(calls(&report), [("launch", round), ("spin", round)], "{report}");
            let busy_ns = report.devices[0].busy_ns;
            assert!(
                busy_ns >= round * 19_900_000 && report.wall_ns >= round * 20_000_000,
                "{report}"
            );
            assert_eq!(report.markers[0].device_ns, report.operations[0].times.total_ns);
            assert_eq!(is_recording(), was_recording);
        }
        drop((around, session));
    });
    let program = program.on_soft_gpu();
    assert_eq!(program.run().succeeded().stderr, "");
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!((trace.named("spin").count(), trace.named("earlier").count()), (6, 3));
        assert!(trace.named("launch").all(|span| trace.parent(span).unwrap().name == "around"));
    }
}

#[test]
fn a_benchmark_leaves_out_its_warm_up_and_gives_the_spread() {
    let program = Program::new(|| {
        let (mut stream, mut count) = (Gpu::open(0).unwrap().stream().unwrap(), 0);
        let (last, report) = Options::new().warm_up(2).calls(5).bench_profile(|| {
            count += 1;
            let _op = task!(OPS, "call");
            stream.launch("spin", [1, 1, 1], &[Arg::U64(count * 1_000_000)]).unwrap();
            count
        });
        let times = report.per_call.unwrap();
        assert_eq!((last, times.calls, calls(&report)), (7, 5, vec![("call", 5), ("spin", 5)]));
        assert!(
            times.min_ns >= 3_000_000 && times.p50_ns >= 5_000_000 && times.max_ns >= 7_000_000
        );
        assert!(report.to_string().contains("Each call"), "{report}");

        let (_, report) =
            kernspan::bench_profile(|| std::thread::sleep(std::time::Duration::from_millis(1)));
        assert!(report.wall_ns >= 1_000_000_000 && report.per_call.unwrap().calls >= 3);
    });
    program.on_soft_gpu().run().succeeded();
}

#[test]
fn profiles_nest_and_a_panic_or_a_loss_leaves_the_next_one_sound() {
    let program = Program::new(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        assert!(std::panic::catch_unwind(|| kernspan::profile(|| panic!("planted"))).is_err());
        assert!(!is_recording());

        fn nest(depth: u32) {
            let _marker = task!(OPS, "deep");
            (depth > 1).then(|| nest(depth - 1));
        }
        let ((lossy, inner), outer) = kernspan::profile(|| {
            assert!(kernspan::init().unwrap_err().to_string().contains("a profile is being taken"));
            let other_thread = || std::thread::spawn(|| drop(task!(OPS, "inner"))).join().unwrap();
            (kernspan::profile(|| nest(203)).1, kernspan::profile(other_thread).1)
        });
        assert!(
            lossy.incomplete && lossy.notes == ["spans that were nested too deep: 3"],
            "{lossy}"
        );
        assert!(!inner.incomplete && calls(&inner) == [("inner", 1)], "{inner}");
        assert!(outer.incomplete && calls(&outer) == [("deep", 200), ("inner", 1)], "{outer}");
        while threads() > before {
            std::thread::yield_now();
        }

        let session = kernspan::builder().output("t.otlp").init().unwrap();
        let (totals, report) = kernspan::profile(|| session.shutdown());
        assert!(
            totals.complete && report.notes == ["nothing was recorded: the engine hung up"],
            "{report}"
        );
    });
    program.run().succeeded();
}

#[test]
fn under_another_tool_it_only_switches_that_on_and_off() {
    let traced = Program::new(|| {
        // SAFETY: the stand-in's function ignores any arguments.
        unsafe { function::<extern "C" fn() -> u32>(c"libcuda.so.1", c"cuInit")() };
        let (_, report) = Options::new().calls(2).bench_profile(|| println!("work"));
        assert!(report.spans == 0 && !report.incomplete && report.per_call.is_some(), "{report}");
        let (_, report) = Options::new().external(false).profile(|| drop(task!(OPS, "own")));
        assert_eq!(calls(&report), [("own", 1)]);
    });
    let folder = traced.folder().to_owned();
    compile_library(&[program("cuda_driver.c")], &folder.join("libcuda.so.1"));
    compile_library(&[program("logging_collector.c")], &folder.join("collector.so"));
    let traced = traced.env("LD_LIBRARY_PATH", &folder).env("LOG_CONTEXT_CALLS", "1");
    let traced = traced.env("INTEL_LIBITTNOTIFY64", folder.join("collector.so"));
    let outcome = traced.run();
    let words = ["work", "resume", "pause", "start ", "stop ", "wait "];
    let lines = outcome
        .succeeded()
        .stdout
        .lines()
        .filter(|it| words.iter().any(|word| it.starts_with(word)));
    let expected = "work|wait 1|resume|start 1|work|wait 1|work|wait 1|pause|stop 1|wait 1|wait 1";
    assert_eq!(lines.collect::<Vec<_>>().join("|"), expected);
}
