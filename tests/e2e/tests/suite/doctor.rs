//! `kernspan doctor`, with each component there and missing.

use kernspan_tests::{Answer, Outcome, Program, Receiver, built, component};

use crate::level_zero_start::with_oldest_pti;

fn doctor() -> Program {
    Program::external([built("kernspan"), "doctor".into()])
}

#[track_caller]
fn assert_line(outcome: &Outcome, subject: &str, verdict: &str, text: &str) {
    let line = outcome.stdout.lines().find_map(|line| line.strip_prefix(subject));
    let rest = line.and_then(|line| line.trim_start().strip_prefix(verdict));
    assert!(
        rest.is_some_and(|rest| rest.contains(text)),
        "{subject}:\n{}{}",
        outcome.stdout,
        outcome.stderr
    );
}

#[test]
fn it_names_what_it_finds() {
    let program =
        crate::opencl::on_pocl(doctor().on_soft_gpu()).env("INTEL_LIBITTNOTIFY64", "vtune\x1b.so");
    let outcome = program.run();
    assert_line(outcome.succeeded(), "clock", "", "markers read the");
    assert_line(&outcome, "ITT", "ok", "passes every call on to vtune\\u{1b}.so");
    assert_line(&outcome, "Level Zero", "ok", "with kernspan software GPU 0");
    assert_line(&outcome, "PTI", "ok", "1.2.0 at");
    assert_line(&outcome, "OpenCL", "ok", "with Portable Computing Language");
    assert!(!outcome.stdout.contains("endpoint"));
    assert_line(&crate::cuda::with_cuda(doctor()).run(), "CUPTI", "ok", "lib/libcupti.so.13");
    assert_line(&with_oldest_pti(doctor().on_soft_gpu()).run(), "PTI", "ok", "misses replays");
}

#[test]
fn it_gives_the_cure_for_what_is_missing() {
    let no_drivers = doctor()
        .env("LD_LIBRARY_PATH", component("level-zero").join("lib"))
        .env("ZE_ENABLE_ALT_DRIVERS", "none.so")
        .env("OCL_ICD_VENDORS", "/nonexistent/");
    let outcome = no_drivers.run();
    assert_line(outcome.succeeded(), "Level Zero", "missing", "install Intel's GPU driver");
    assert_line(&outcome, "PTI", "ok", "1.2.0 at");
    assert_line(&outcome, "OpenCL", "missing", "install your GPU's OpenCL driver");

    let outcome = doctor()
        .env("LD_LIBRARY_PATH", component("opencl-loader-without-layers").join("lib"))
        .run();
    assert_line(&outcome, "OpenCL", "missing", "no support for layers");
    assert_line(&outcome, "PTI", "missing", "pip install intel-pti");
    let outcome = crate::cuda::with_cuda(doctor()).env("OLD_DRIVER", "1").run();
    assert_line(&outcome, "CUPTI", "missing", "pip install nvidia-cuda-cupti");
}

#[test]
fn it_fails_if_the_endpoint_takes_no_spans() {
    let check = |url: &str| doctor().env("OTEL_EXPORTER_OTLP_ENDPOINT", url).run();
    let receiver = Receiver::start();
    assert_line(check(&receiver.url()).succeeded(), "endpoint", "ok", "/v1/traces");
    let refusing = Receiver::answering(|_| Answer::Refuse(404));
    for (url, text) in [(&*refusing.url(), "404"), ("no address", "OTEL_EXPORTER_OTLP_ENDPOINT")] {
        let outcome = check(url);
        assert_eq!(outcome.status.code(), Some(1));
        assert_line(&outcome, "endpoint", "failed", text);
    }
}
