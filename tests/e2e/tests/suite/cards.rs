//! Sampling cards, through stand-ins for NVML and Sysman. `explain::recorded` has a real card's samples.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use kernspan::task;
use kernspan_probe::clock::monotonic_ns;
use kernspan_tests::{Program, Receiver, Trace};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value::AsDouble;
use serde_json::{Value, json};

use crate::c_programs::{compile_library, program};
use crate::device_calls::write_kernel;
use crate::explain::{json_explanation, text_explanation, top_cause};
use crate::{PATIENT, PHASES, in_session, wait_within};

const NVIDIA: &str = "GPU-abababab-abab-abab-abab-abababababab";
const INTEL: &str = "00010203-0405-0607-0809-0a0b0c0d0e0f";
/// Several rounds of the sampler, and more than a sample may lag.
const A_WHILE: Duration = Duration::from_millis(1500);

fn with_libraries(traced: Program) -> Program {
    compile_library(&[program("nvml.c")], &traced.folder().join("libnvidia-ml.so.1"));
    compile_library(&[program("sysman.c")], &traced.folder().join("libze_loader.so.1"));
    let folder = traced.folder().to_owned();
    traced.env("LD_LIBRARY_PATH", folder)
}

/// Its kernel starts after `delay_ms`, and takes `length_ms`.
fn request(uuid: &str, delay_ms: u64, length_ms: u64) {
    kernspan_probe::process::expect_device_work();
    let request = task!(PHASES, "request");
    let launch = monotonic_ns();
    let start = launch + delay_ms * 1_000_000;
    drop(request);
    sleep(Duration::from_millis(delay_ms + length_ms + 1));
    write_kernel("gemm", uuid, launch, [start, start + length_ms * 1_000_000]);
}

fn use_card(uuid: &str) {
    request(uuid, 0, 1);
    if uuid == NVIDIA {
        wait_within(PATIENT, "the card is sampled", || Path::new("opened").exists());
    }
    sleep(2 * A_WHILE);
}

/// The values of each of a card's counters.
fn counters(trace: &Trace) -> Value {
    let mut all = json!({});
    for counter in trace.in_scope("kernspan.counters") {
        for (_, sample) in &counter.events {
            let mut values = all[&counter.name].as_array().cloned().unwrap_or_default();
            values.push(sample["value"].clone());
            values.dedup();
            all[&counter.name] = values.into();
        }
    }
    all
}

#[test]
fn nvml_gives_counters_in_a_file_and_metrics_to_a_receiver() {
    let program = with_libraries(in_session(|| use_card(NVIDIA)));
    let expected = json!({
        "kernspan.gpu.clock": [1_980_000_000], "kernspan.gpu.memory_clock": [3_201_000_000_u64],
        "kernspan.gpu.throttled": [0], "kernspan.gpu.other_processes": [0], "hw.power": [350],
        "hw.temperature": [61], "hw.gpu.memory.usage": [3000], "hw.gpu.memory.limit": [8000],
        "hw.gpu.utilization": [0.75],
    });
    assert_eq!(counters(&program.run_launched().trace()), expected);

    let receiver = Receiver::start();
    let program = program.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url());
    program.env("KERNSPAN_METRICS", "true").run().succeeded();
    assert_eq!(receiver.trace().shape(), "request(gemm)");
    let last = receiver.metrics().pop().unwrap();
    for (name, values) in expected.as_object().unwrap() {
        let points = match crate::otlp::metrics::named(&last, name).next().expect(name) {
            Data::Gauge(gauge) => &gauge.data_points,
            Data::Sum(sum) => &sum.data_points,
            other => panic!("{other:?}"),
        };
        assert_eq!(points[0].value, values[0].as_f64().map(AsDouble), "{name}");
        let attributes = format!("{:?}", points[0].attributes);
        assert!(attributes.contains("hw.id") && attributes.contains(NVIDIA), "{attributes}");
    }
}

#[test]
fn sysman_is_read_only_outside_the_program_and_an_unknown_value_is_left_out() {
    let [alone, launched] = with_libraries(in_session(|| use_card(INTEL))).run_both();
    let expected = json!({
        "kernspan.gpu.clock": [990_000_000], "kernspan.gpu.throttled": [2], "hw.power": [350],
        "hw.temperature": [61], "hw.gpu.memory.usage": [3000], "hw.gpu.memory.limit": [8000],
    });
    assert_eq!(counters(&launched.trace()), expected);
    assert_eq!(counters(&alone.trace()), json!({}));
}

#[test]
fn no_library_is_opened_with_sampling_off_or_with_no_device_work() {
    let program = with_libraries(in_session(|| {
        if std::env::var_os("KERNSPAN_GPU_SAMPLING").is_some() {
            request(NVIDIA, 0, 1);
        }
        drop(task!(PHASES, "host"));
        sleep(A_WHILE);
    }));
    for program in [program.clone(), program.env("KERNSPAN_GPU_SAMPLING", "false")] {
        assert_eq!(counters(&program.run_launched().trace()), json!({}));
        assert!(!program.folder().join("opened").exists());
    }
}

/// The top cause of the last request, on which `--keep slow` and `explain` must agree, and its explanation.
fn causes(program: Program) -> (Value, String) {
    let outcome = with_libraries(program.clone()).env("KERNSPAN_KEEP", "slow").run_launched();
    let trace = outcome.trace();
    let last = trace.named("request").last().unwrap();
    let id = format!("{:032x}", last.trace_id);
    let explanation = json_explanation(program.folder(), &["launched.jsonl", &id]);
    let recorded = &last.attributes["kernspan.slow.cause"];
    assert_eq!(*recorded, top_cause(&explanation), "{explanation:#}");
    (recorded.clone(), text_explanation(program.folder(), &["launched.jsonl", &id]))
}

fn warm_up() {
    fs::write("processes", std::process::id().to_string()).unwrap();
    use_card(NVIDIA);
    (0..60).for_each(|_| request(NVIDIA, 0, 20));
    sleep(A_WHILE);
}

#[test]
fn kernels_that_are_slower_on_a_throttled_card_are_blamed_on_its_clock_and_not_on_a_later_process()
{
    let (cause, evidence) = causes(in_session(|| {
        warm_up();
        fs::write("throttled", "").unwrap();
        sleep(A_WHILE);
        request(NVIDIA, 0, 40);
        fs::write("processes", format!("{} 1", std::process::id())).unwrap();
        sleep(A_WHILE);
    }));
    assert_eq!(cause, "gpu_clock: temperature limit");
    assert!(evidence.contains("ran at 990 MHz, typically 1980 MHz"), "{evidence}");
}

#[test]
fn a_late_kernel_is_blamed_on_the_untraced_process_that_was_busy() {
    let (cause, evidence) = causes(in_session(|| {
        warm_up();
        let mut other = Command::new("cat").env_clear().stdin(Stdio::piped()).spawn().unwrap();
        fs::write("processes", format!("{} {}", std::process::id(), other.id())).unwrap();
        sleep(A_WHILE);
        request(NVIDIA, 100, 20);
        other.wait().unwrap();
    }));
    assert_eq!(cause, "queue: untraced process cat");
    assert!(evidence.contains("which is not traced"), "{evidence}");
}

#[test]
fn a_child_that_is_forked_while_a_card_is_sampled_can_use_nvml() {
    let program = with_libraries(in_session(|| {
        use_card(NVIDIA);
        // SAFETY: this is its type.
        let hold_lock = unsafe {
            crate::c_programs::function::<extern "C" fn()>(c"libnvidia-ml.so.1", c"hold_lock")
        };
        for _ in 0..40 {
            crate::processes::forked(|| {
                // SAFETY: it takes no pointers.
                unsafe { libc::alarm(20) };
                hold_lock();
            });
        }
    }));
    assert_eq!(counters(&program.run_alone().trace())["hw.power"], json!([350]));
}
