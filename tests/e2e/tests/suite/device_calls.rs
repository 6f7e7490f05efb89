//! What holds of the host's calls, whichever the GPU's interface.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use kernspan_probe::{DeviceWork, Launch, Name, os, writer};
use kernspan_tests::{Program, Trace, built, clean_command};

pub const GPU: &str = "kernspan.gpu";
pub const API: &str = "kernspan.api";

/// Asserts that each operation has a sibling of its correlation id, which launched it.
pub fn assert_each_work_has_its_call(trace: &Trace) {
    let calls: HashMap<_, _> =
        trace.in_scope(API).map(|call| (&call.attributes["gpu.correlation_id"], call)).collect();
    assert_eq!(calls.len(), trace.in_scope(API).count(), "two calls have one id");
    for work in trace.spans.iter().filter(|span| span.attributes["gpu.op"].is_string()) {
        let call = calls.get(&work.attributes["gpu.correlation_id"]);
        let call = call.unwrap_or_else(|| panic!("no call launched {work:?}"));
        assert_eq!(call.parent, work.parent, "{call:?} {work:?}");
        assert!(["launch", "wait"].contains(&call.attributes["gpu.call"].as_str().unwrap()));
        assert!(call.attributes["thread.id"].is_u64());
    }
}

pub fn assert_takes_each_mode(program: &Program) {
    for outcome in program.clone().env("KERNSPAN_GPU", "off").run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.in_scope(GPU).chain(trace.in_scope(API)).count(), 0);
        assert!(
            !trace.spans.is_empty() && !outcome.stderr.contains(" work "),
            "{}",
            outcome.stderr
        );
    }
    for outcome in program.clone().env("KERNSPAN_GPU", "auto").run_both() {
        let trace = outcome.said_once("only CUDA has a cheaper way").trace();
        assert!(trace.in_scope(GPU).count() > 0);
    }
}

/// The notes of a file's report, each of which must make it incomplete.
pub fn report_notes(file: &Path) -> serde_json::Value {
    let output = clean_command(built("kernspan")).args(["report", "--json"]).arg(file).output();
    let report: serde_json::Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    assert_eq!(report["incomplete"], report["notes"][0].is_string(), "{report}");
    report["notes"].clone()
}

/// Asserts that the spans of polls stand for `count` of them, and are as few as their pauses allow.
pub fn assert_spin(trace: &Trace, count: u64) {
    let spins: Vec<_> =
        trace.in_scope(API).filter(|call| call.attributes["gpu.call"] == "poll").collect();
    let counts = spins.iter().map(|spin| spin.attributes["gpu.call.count"].as_u64().unwrap());
    assert_eq!(counts.sum::<u64>(), count);
    let elapsed = spins.last().unwrap().end - spins[0].start;
    assert!(spins.len() as u64 <= 2 + elapsed / 100_000, "{} in {elapsed} ns", spins.len());
    assert!(spins.len() as u64 <= 1 + count / 2, "{} for {count}", spins.len());
}

/// Records a kernel that this thread launched at `launch_ns`, on the card with this UUID.
pub fn write_kernel(name: &str, uuid: &str, launch_ns: u64, [start_ns, end_ns]: [u64; 2]) {
    static CORRELATION: AtomicU32 = AtomicU32::new(1);
    let work = DeviceWork {
        device_names: ["A card", uuid].map(|text| Name::intern(text.as_bytes()).id),
        correlation: CORRELATION.fetch_add(1, Ordering::Relaxed),
        launch: Some(Launch { thread: os::thread_id(), ns: launch_ns }),
        start_ns,
        end_ns,
        ..DeviceWork::default()
    };
    writer::device_work(&work, Name::intern(name.as_bytes()));
}
