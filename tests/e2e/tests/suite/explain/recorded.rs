//! Traces that the tests in `tests/cuda` recorded on a real GPU.
//!
//! Beside a trace of ranks is a list of what was planted: the waiting step's trace, the late rank, and why.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kernspan_tests::{Trace, in_repository};
use serde_json::{Value, json};

use super::{json_explanation, text_explanation, top_cause};
use crate::viewing::{json_report, kernspan};

fn recordings() -> PathBuf {
    in_repository("tests/e2e/recordings")
}

fn read(file: &str) -> Trace {
    let plain = tempfile::Builder::new().tempdir().unwrap();
    let path = plain.path().join("plain.otlp");
    kernspan(&recordings(), &["convert", file, path.to_str().unwrap()]).succeeded();
    Trace::read(&path)
}

fn explain(files: &[&str], trace: &str) -> Value {
    json_explanation(&recordings(), &[files, &[trace]].concat())
}

/// Asserts that every `stride`th planted fault is named, and gives the traces of all.
fn assert_late_ranks_are_named(files: &[&str], list: &str, stride: usize) -> Vec<String> {
    let list = std::fs::read_to_string(recordings().join(list)).unwrap();
    let planted = Vec::from_iter(list.lines().map(|line| Vec::from_iter(line.split(' '))));
    assert_eq!(planted.len(), 20);
    for case in planted.iter().step_by(stride) {
        let explanation = explain(files, case[0]);
        assert_eq!(top_cause(&explanation), format!("rank: rank {}", case[1]), "{case:?}");
        assert_eq!(explanation["causes"][0]["because"]["kind"], case[2], "{case:?}");
    }
    planted.iter().map(|case| case[0].to_owned()).collect()
}

#[test]
fn a_late_rank_is_named_with_its_cause_and_none_where_both_were_slow_alike() {
    for name in ["ranks-eager-kept", "ranks-graph-auto-kept"] {
        let file = format!("{name}.otlp.zst");
        let waiting = assert_late_ranks_are_named(&[&file], &format!("{name}.txt"), 1);
        let trace = read(&file);
        // The first steps ran cold.
        let slow = trace.named("step").skip(40).filter(|it| it.end - it.start > 50_000_000);
        let mut others = Vec::from_iter(slow.map(|it| format!("{:032x}", it.trace_id)));
        others.retain(|id| !waiting.contains(id));
        // The late ranks' own steps, but for a collection before them, and six pairs.
        assert_eq!(others.len(), 16 + 2 * 6, "{name}");
        for id in others {
            let causes = &explain(&[&file], &id)["causes"];
            assert!(causes.as_array().unwrap().iter().all(|it| it["kind"] != "rank"), "{causes}");
        }
    }
}

#[test]
fn a_rank_that_was_a_quarter_of_a_millisecond_behind_is_not_blamed() {
    let text = text_explanation(&recordings(), &["ranks-graph-auto-kept.otlp.zst", "d98d8f1b"]);
    assert!(text.contains("ran longer: forward on GPU") && !text.contains("late rank"), "{text}");
}

#[test]
fn the_files_of_two_hosts_are_read_together_and_their_clocks_offset_is_stated() {
    let files = ["ranks-node-0.otlp.zst", "ranks-node-1.otlp.zst"];
    let waiting = assert_late_ranks_are_named(&files, "ranks-nodes.txt", 4);
    // The second file's times were moved by 2.5 s.
    let text = text_explanation(&recordings(), &[files[0], files[1], &waiting[0]]);
    assert!(text.contains("The clock of host node-1 is 2499.836 ms (±0.330 ms) ahead"), "{text}");
    assert!(!text.contains("gpu.collective.sequence"), "{text}");
    let rows = &json_report(&recordings(), &files)["ranks"];
    assert_eq!([&rows[0]["collectives"], &rows[1]["collectives"]], [269; 2]);

    let alone = text_explanation(&recordings(), &[files[0], "--name", "step"]);
    assert!(alone.contains("lack another rank's part") && !alone.contains("late rank"), "{alone}");
}

#[test]
fn a_vllm_worker_that_collected_garbage_is_named_for_the_request_and_for_the_step() {
    let file = "ranks-vllm.otlp.zst";
    let request = text_explanation(&recordings(), &[file, "485d1c0d"]);
    assert!(request.contains("generation 2 1.43 s, typically none; on rank 0"), "{request}");
    let step = text_explanation(&recordings(), &[file, "--name", "step"]);
    assert!(step.contains("rank 1 was 1.38 s late: gc, generation 2"), "{step}");
}

#[test]
fn an_untraced_process_and_a_power_limit_are_named() {
    for (file, trace, cause) in [
        ("untraced-kernels.otlp.zst", "a884551b", "queue: untraced process python3"),
        ("untraced-steps.otlp.zst", "264162ea", "queue: untraced process python3"),
        ("throttled.otlp.zst", "9830e3cb", "gpu_clock: power limit"),
    ] {
        assert_eq!(top_cause(&explain(&[file], trace)), cause);
    }
}

#[test]
fn without_the_cards_samples_as_in_a_backend_the_recorded_cause_is_quoted() {
    let (file, folder) =
        (recordings().join("untraced-kernels.otlp.zst"), tempfile::tempdir().unwrap());
    kernspan(folder.path(), &["convert", file.to_str().unwrap(), "all.jsonl"]).succeeded();
    let all = std::fs::read_to_string(folder.path().join("all.jsonl")).unwrap();
    let sent = all.lines().map(|line| {
        let mut message: Value = serde_json::from_str(line).unwrap();
        for group in message["resourceSpans"].as_array_mut().unwrap() {
            let scopes = group["scopeSpans"].as_array_mut().unwrap();
            scopes.retain(|it| it["scope"]["name"] != "kernspan.counters");
        }
        message.to_string()
    });
    std::fs::write(folder.path().join("sent.jsonl"), String::from_iter(sent)).unwrap();
    for (file, is_quoted) in [("all.jsonl", false), ("sent.jsonl", true)] {
        let text = text_explanation(folder.path(), &[file, "a884551b"]);
        assert_eq!(text.contains("found to be queue: untraced process"), is_quoted, "{text}");
    }
}

#[test]
fn openvinos_operators_have_their_kernels_whose_hashed_names_share_rows() {
    let file = "openvino-async.otlp.zst";
    let (trace, mut operators) = (read(file), BTreeMap::<_, u64>::new());
    for kernel in trace.spans.iter().filter(|it| it.attributes["gpu.op"] == "kernel") {
        let operator = trace.parent(kernel).unwrap();
        assert_eq!(operator.scope, "ov::op::gpu");
        *operators.entry(&operator.name).or_default() += 1;
    }
    assert_eq!(Vec::from_iter(operators.into_values()), [12; 56]);
    let report = json_report(&recordings(), &[file]);
    let rows = report["operations"].as_array().unwrap().iter().filter(|it| it["op"] == "kernel");
    assert_eq!(
        rows.map(|it| (it["name"].as_str().unwrap(), it["calls"].clone())).collect::<Value>(),
        json!({
            "convolution_gpu_ref": 636, "pooling_gpu_ref": 12, "reduce_ref": 12,
            "fully_connected_gpu_bf_io_gemm": 12,
        })
    );
}
