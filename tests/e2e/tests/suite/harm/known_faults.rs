//! Faults that users have reported of other tracers. Those of one feature are among its own tests.

use std::fs;
use std::time::Duration;

use kernspan::task;
use kernspan_probe::writer::{self, Kind, Marker};
use kernspan_probe::{DeviceWork, Launch, Name, Value, clock, os, process};
use kernspan_tests::{Answer, Program, Receiver, Trace, component};

use super::{FILE, flush, mib, wait_until};
use crate::cuda::{call, reenacted, start_cuda, with_cuda};
use crate::cuda_recording::{CUPTI, Recording};
use crate::viewing::{inspect, items, kernspan};
use crate::{OPS, PHASES, in_session};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

#[test]
fn a_vendors_callback_from_a_destructor_does_not_hold_up_the_exit_while_the_receiver_stalls() {
    static LATE: std::sync::OnceLock<Recording> = std::sync::OnceLock::new();
    extern "C" fn destructor() {
        LATE.get().unwrap().deliver(0);
        call(CUPTI, c"cuptiActivityFlushAll");
        println!("destructors=ran");
    }
    let program = with_cuda(Program::new(|| {
        // One runs after our own handlers, and one before them.
        os::at_exit(destructor);
        let _session = kernspan::init().unwrap();
        start_cuda();
        LATE.get_or_init(|| reenacted("kernels"));
        os::at_exit(destructor);
        std::process::exit(7);
    }));
    let receiver = Receiver::answering(|_| Answer::Hang);
    // Only the deadline can end the wait.
    let program = program.env(ENDPOINT, receiver.url()).env("OTEL_EXPORTER_OTLP_TIMEOUT", "1000m");
    for outcome in program.env("KERNSPAN_SHUTDOWN_TIMEOUT", "1s").run_both() {
        assert_eq!(outcome.status.code(), Some(7), "{}", outcome.stderr);
        assert_eq!(outcome.stdout.matches("destructors=ran").count(), 2);
        assert!(outcome.stderr.contains("did not reach a destination"), "{}", outcome.stderr);
    }
}

#[test]
fn after_a_shutdown_cupti_goes_off_and_may_still_write_to_its_buffer() {
    let program = with_cuda(Program::new(|| {
        let first = kernspan::init().unwrap();
        start_cuda();
        let kinds = call(CUPTI, c"enabled_kinds");
        call(CUPTI, c"write_to_kept_buffer");
        drop(first);
        wait_until("CUPTI is off", || call(CUPTI, c"enabled_kinds") == 0);
        call(CUPTI, c"write_to_kept_buffer");

        let _second = kernspan::init().unwrap();
        assert_eq!(call(CUPTI, c"enabled_kinds"), kinds);
        reenacted("kernels").deliver(0);
    }));
    // A buffer that had been freed would then be unmapped.
    let trace = program.env("MALLOC_MMAP_THRESHOLD_", "4096").run_alone().trace();
    assert_eq!(trace.named("demo::spin").count(), 6);
}

/// Records a kernel that was launched now, with its times as microseconds from then.
fn launch_kernels(times: &[(&str, [i64; 2])]) {
    let launch = Launch { thread: os::thread_id(), ns: clock::monotonic_ns() };
    std::thread::sleep(Duration::from_millis(1));
    for (correlation, (name, times)) in (1..).zip(times) {
        let [start_ns, end_ns] = times.map(|us| launch.ns.wrapping_add_signed(1_000 * us));
        let work = DeviceWork {
            launch: Some(launch),
            correlation,
            start_ns,
            end_ns,
            ..DeviceWork::default()
        };
        writer::device_work(&work, Name::inline(name.as_bytes()));
    }
}

#[test]
fn a_device_clock_that_is_early_changes_neither_parent_nor_length() {
    let program = in_session(|| {
        process::expect_device_work();
        let _request = task!(PHASES, "request");
        drop(task!(OPS, "earlier"));
        let _op = task!(OPS, "op");
        std::thread::sleep(Duration::from_micros(1));
        launch_kernels(&[("5 µs early", [-5, 15]), ("5 ms early", [-5_000, -4_980])]);
    });
    let trace = program.run_alone().trace();
    let kernels = ["5 µs early", "5 ms early"].map(|name| trace.one(name));
    for kernel in kernels {
        assert_eq!(
            (trace.parent(kernel).unwrap().name.as_str(), kernel.end - kernel.start),
            ("op", 20_000)
        );
        assert_eq!(kernel.attributes["gpu.queue_delay_ns"], 0);
    }
    // Nothing was moved, so there is no correction to record.
    assert_eq!(kernels[0].start - kernels[1].start, 4_995_000);
}

#[test]
fn kernels_that_overlap_on_one_stream_are_both_shown_and_their_time_counts_once() {
    let program = Program::new(|| {
        process::expect_device_work();
        let _op = task!(OPS, "op");
        launch_kernels(&[("first", [0, 10]), ("second", [8, 15])]);
    });
    let outcome =
        program.finish(&mut program.launcher(&[], &["-o", FILE, "-o", "t.pftrace"]), FILE);
    let device = outcome.succeeded().stderr.lines().find(|line| line.contains("device 0")).unwrap();
    assert!(device.contains(" 2 ") && device.contains("15.0 µs"), "{}", outcome.stderr);
    let decoded = inspect("decode_perfetto.py", &program.folder().join("t.pftrace"));
    let length =
        |name| items(&decoded["slices"]).find(|it| it["name"] == name).unwrap()["duration"].clone();
    assert_eq!(["first", "second"].map(length), [10_000, 7_000]);
}

#[test]
fn a_flood_while_export_is_blocked_takes_capped_memory_and_is_counted_exactly() {
    let program = Program::new(|| {
        let (session, text) = (kernspan::init().unwrap(), "x".repeat(4_000));
        let before = mib(std::process::id(), "VmHWM");
        // 200 MB, in parts that the pool holds.
        for _ in 0..50 {
            (0..1_000).for_each(|_| drop(task!(PHASES, "request", text)));
            std::thread::sleep(Duration::from_millis(40));
        }
        let totals = session.shutdown();
        assert_eq!((totals.recorded, totals.dropped), (50_000, 50_000));
        let grown = mib(std::process::id(), "VmHWM") - before;
        assert!(grown < 64, "{grown} MiB");
    });
    let receiver = Receiver::answering(|_| Answer::Hang);
    let program = program.env("KERNSPAN_POOL_MIB", "8").env("KERNSPAN_QUEUE_MIB", "8");
    program.env(ENDPOINT, receiver.url()).env("KERNSPAN_SHUTDOWN_TIMEOUT", "1s").run().succeeded();
}

#[test]
fn ranges_that_end_in_the_order_of_their_starts_keep_their_ends_and_an_extra_pop_is_counted() {
    let script = "
import nvtx
a, b = nvtx.start_range('A'), nvtx.start_range('B')
nvtx.end_range(a)
nvtx.mark('between')
nvtx.end_range(b)
nvtx.pop_range()
";
    let python = component("venv").join("bin/python");
    let outcome = Program::external([python, "-c".into(), script.into()]).run_launched();
    let trace = outcome.said_once("nothing to end or describe: 1").trace();
    let [a, b, between] = ["A", "B", "between"].map(|name| trace.one(name));
    assert!([a.start, b.start, a.end, between.start, b.end].is_sorted(), "{trace:?}");
}

#[test]
fn any_bytes_in_a_name_give_outputs_that_parse_and_a_terminal_that_shows_text() {
    const BYTES: &[u8] = b"\xff\"'\0\x1b[2J</script>";
    const TEXT: &str = "\u{fffd}\"'\0\x1b[2J</script>";
    let program = Program::new(|| {
        assert!(process::is_recording());
        for name in [Name::intern(BYTES), Name::inline(BYTES)] {
            let marker =
                Marker { fields: &[(name, Value::Text(BYTES))], ..Marker::new(name, name) };
            writer::end_token(writer::begin(&marker, Kind::Guarded, 0));
        }
        flush();
    });
    let outputs = ["-o", FILE, "-o", "t.jsonl", "-o", "t.pftrace", "-o", "t.html"];
    let outcome = program.finish(&mut program.launcher(&[], &outputs), FILE);
    let path = |name| program.folder().join(name);
    for trace in [outcome.trace(), Trace::read(&path("t.jsonl"))] {
        let is_whole =
            |span: &&kernspan_tests::Span| span.scope == TEXT && span.attributes[TEXT] == TEXT;
        assert_eq!(trace.named(TEXT).filter(is_whole).count(), 2);
    }
    let decoded = inspect("decode_perfetto.py", &path("t.pftrace"));
    assert_eq!(items(&decoded["slices"]).filter(|slice| slice["name"] == TEXT).count(), 2);
    let page = fs::read_to_string(path("t.html")).unwrap();
    assert!(
        page.contains("[2J") && !page.contains("[2J</script>") && !page.contains(['\0', '\x1b'])
    );
    let listed = kernspan(program.folder(), &["report", "--trace", FILE]).stdout;
    for shown in [outcome.stderr, listed] {
        assert!(shown.contains(r"\u{1b}[2J") && !shown.contains(['\0', '\x1b']), "{shown}");
    }
}
