//! Requests whose cause lies in traces that no link leads to.

use std::path::PathBuf;

use kernspan_tests::in_repository;
use serde_json::json;

use super::{explain, verdict};
use crate::viewing::{kernel, line};

/// Each trace and its first cause. Tempo lists the made-up ids without their leading zeros.
const CASES: [(&str, &str); 5] = [
    ("64", "queue: rebuild_index of indexing"),
    ("190", "host: forward"),
    ("424", "kernel: gemm"),
    ("8ff512918ce69b5fee67706f345b56ef", "rank: rank 1"),
    ("485d1c0d0728eb434cd87218e6d09802", "gc: generation 2"),
];

/// Ranks on two hosts whose clocks differ, and vLLM. They were recorded on a real GPU.
pub fn real_files() -> [PathBuf; 3] {
    ["ranks-node-0", "ranks-node-1", "ranks-vllm"]
        .map(|name| in_repository(&format!("tests/e2e/recordings/{name}.otlp.zst")))
}

/// The other three cases, as OTLP JSON.
pub fn made_up() -> String {
    behind_other_work_and_in_an_incident().chain(before_a_window()).collect()
}

/// Request 100 waits for a kernel that began before it, and the last 130 of 400 are all slow.
fn behind_other_work_and_in_an_incident() -> impl Iterator<Item = String> {
    let here = |ids, names, time, fields| line(("busy", 7), ids, names, time, fields);
    let requests = (1..=400).flat_map(move |trace| {
        let (at, wait) = (trace * 50_000, if trace == 100 { 20_000 } else { 0 });
        let launch = at + if trace > 270 { 9_000 } else { 200 };
        let (start, mut fields) = (launch + wait, kernel(0, 1, 7, trace));
        fields["gpu.queue_delay_ns"] = (1000 * wait).into();
        [
            here([trace, 3, 2], ["kernspan.gpu", "gemm"], [start, start + 1000], fields),
            here([trace, 2, 1], ["app::phases", "forward"], [at, launch], json!({})),
            here([trace, 1, 0], ["app::phases", "request"], [at, start + 1000], json!({})),
        ]
    });
    let time = [4_990_000, 5_020_200];
    requests.chain([
        here([999, 2, 1], ["kernspan.gpu", "rebuild_index"], time, kernel(0, 1, 7, 999)),
        here([999, 1, 0], ["app::phases", "indexing"], time, json!({})),
    ])
}

/// The timed marker of the last request is slow, and a later window finds the kernel.
fn before_a_window() -> impl Iterator<Item = String> {
    let here = |ids, names, time, fields| line(("timed", 7), ids, names, time, fields);
    let requests = (1041..=1060).flat_map(move |trace| {
        let (at, mut step) = (trace * 50_000, kernel(0, 1, 7, trace));
        let end = at + if trace == 1060 { 6_000 } else { 1_000 };
        step["gpu.op"] = "step".into();
        [
            here([trace, 3, 2], ["kernspan.gpu", "forward on GPU"], [at + 100, end], step),
            here([trace, 2, 1], ["app::phases", "forward"], [at, at + 100], json!({})),
            here([trace, 1, 0], ["app::phases", "request"], [at, end], json!({})),
        ]
    });
    let found = json!({
        "kernspan.window.reason": "slow", "kernspan.window.slow_for_ns": 20_000_000_000u64,
        "kernspan.window.step": "forward on GPU", "kernspan.window.kernel": "gemm",
        "kernspan.window.kernel_ns": 5_500_000, "kernspan.window.typical_ns": 500_000,
    });
    let time = [73_000_000, 73_100_000];
    requests.chain([here([2000, 1, 0], ["kernspan.windows", "window"], time, found)])
}

/// The first case that does not get its cause, with what was printed.
pub fn check_causes(backend: &[&str]) -> Result<(), String> {
    CASES.iter().try_for_each(|(trace, cause)| {
        let outcome = explain(backend, trace).run();
        let is_right = outcome.status.success()
            && verdict(&outcome).1 == *cause
            && !outcome.stderr.contains("Incomplete");
        is_right.then_some(()).ok_or(format!("{trace}: {}{}", outcome.stdout, outcome.stderr))
    })
}
