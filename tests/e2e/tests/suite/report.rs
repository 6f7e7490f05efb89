//! `kernspan report` and `convert`, and the report that ends `kernspan run`.

use std::fs;

use kernspan::task;
use kernspan_gpu_client::soft_gpu;
use kernspan_tests::{Program, Trace, built};
use serde_json::{Value, json};

use crate::viewing::{self, folder_with, items, json_report, kernspan, launch, line};
use crate::{OPS, PHASES, with_launcher_stopped};

fn assert_near(found: &Value, expected: u64, operations: usize) {
    let slack = 2_000 * operations as u64;
    assert!(found.as_u64().unwrap().abs_diff(expected) <= slack, "{found}, not {expected}");
}

#[test]
fn the_figures_are_those_of_the_software_gpus_own_log() {
    let program = viewing::two_processes_on_two_devices();
    let stderr = launch(&program, &["-o", "t.otlp"]);
    let report = json_report(program.folder(), &["t.otlp"]);
    let mut log = soft_gpu::read_log(program.folder().join("gpu.log")).unwrap();
    log.sort_by_key(|entry| entry.start_ns);
    assert_eq!(
        (log.len(), &report["incomplete"], items(&report["devices"]).len()),
        (24, &json!(false), 2)
    );

    for (index, device) in items(&report["devices"]).enumerate() {
        let (mut busy, mut until, mut longest_gap) = (0, 0, 0);
        for entry in log.iter().filter(|entry| entry.device == index as u32) {
            longest_gap =
                longest_gap.max(if until > 0 { entry.start_ns.saturating_sub(until) } else { 0 });
            busy += entry.end_ns.saturating_sub(entry.start_ns.max(until));
            until = until.max(entry.end_ns);
        }
        assert_eq!(device["operations"], 12);
        // PTI places each operation by a reading of two clocks, between which it may be preempted.
        assert!(device["busy_ns"].as_u64().unwrap().abs_diff(busy) < busy / 2, "{device} {busy}");
        println!(
            "device {index}: {} ns busy, {busy} in the log; gap {longest_gap}",
            device["busy_ns"]
        );
    }
    let time = |name: &str| -> u64 {
        log.iter().filter(|it| it.name.contains(name)).map(|it| it.end_ns - it.start_ns).sum()
    };
    for (name, logged, bytes) in
        [("spin", "spin", 0), ("tail", "tail", 0), ("copy H2D", "2D", 8 * 4096)]
    {
        let row = items(&report["operations"]).find(|row| row["name"] == name).unwrap();
        assert_eq!((&row["calls"], &row["bytes"]), (&json!(8), &json!(bytes)));
        assert_near(&row["total_ns"], time(logged), 8);
    }
    items(&report["markers"]).for_each(|row| assert_near(&row["device_ns"], time(""), 24));
    let launches = items(&report["api_calls"]).filter(|row| row["kind"] == "launch");
    assert_eq!(launches.map(|row| row["calls"].as_u64().unwrap()).sum::<u64>(), 24);

    // Only the report of a file may have slow requests, before the other tables.
    let text = kernspan(program.folder(), &["report", "t.otlp"]).stdout;
    let (head, tables) = (text.lines().next().unwrap(), &text[text.find("\nMarkers").unwrap()..]);
    let tables = format!("{head}\n{tables}");
    assert!(tables.contains("Longest idle gaps") && stderr.contains(&tables), "{stderr}\n{tables}");
    assert!(!launch(&program, &["-o", "t.otlp", "--no-report"]).contains("Wall time"));
}

#[test]
fn a_file_carries_its_losses_through_every_conversion() {
    let program = Program::new(|| {
        drop(task!(PHASES, "first"));
        with_launcher_stopped(|| (0..100_000).for_each(|_| drop(task!(OPS, "flood"))));
    });
    let program = program.env("KERNSPAN_POOL_MIB", "1");
    let stderr = launch(&program, &["-o", "a.otlp"]);
    let kept = Trace::read(&program.folder().join("a.otlp")).spans.len();
    let lost = 100_001 - kept;
    let note = format!("sets its size): {},{:03}", lost / 1000, lost % 1000);
    assert!(stderr.contains("spans, incomplete") && stderr.contains(&note), "{note}\n{stderr}");

    kernspan(program.folder(), &["convert", "a.otlp", "b.jsonl"]).succeeded();
    kernspan(program.folder(), &["view", "b.jsonl"]).succeeded();
    let report = json_report(program.folder(), &["a.otlp"]);
    assert!(
        report["incomplete"] == true && report["notes"].to_string().contains(&note),
        "{report}"
    );
    assert_eq!(json_report(program.folder(), &["b.jsonl"]), report);
    assert!(fs::read_to_string(program.folder().join("b.html")).unwrap().contains(&note));
}

#[test]
fn another_destinations_losses_are_not_the_files() {
    let program = Program::new(|| drop(task!(PHASES, "request")));
    std::os::unix::fs::symlink("/dev/full", program.folder().join("full.otlp")).unwrap();
    let stderr = launch(&program, &["-o", "full.otlp", "-o", "a.otlp"]);
    assert!(stderr.contains("1 lost") && !stderr.contains("incomplete"), "{stderr}");
    assert_eq!(json_report(program.folder(), &["a.otlp"])["incomplete"], false);
}

fn small_trace() -> Vec<String> {
    let call = |kind, id| json!({"gpu.call": kind, "gpu.correlation_id": id, "thread.id": 5});
    let here = |ids, names, time, fields| line(("host", 9), ids, names, time, fields);
    vec![
        here([1, 4, 1], ["kernspan.gpu", "gemm"], [30, 90], viewing::kernel(0, 1, 7, 41)),
        here([1, 3, 1], ["kernspan.api", "cudaEventQuery"], [25, 26], call("poll", 42)),
        here([1, 2, 1], ["kernspan.api", "cudaLaunchKernel"], [10, 20], call("launch", 41)),
        here([1, 1, 0], ["app", "request\x1b[2J"], [0, 100], json!({"thread.id": 5})),
    ]
}

#[test]
fn a_trace_lists_events_in_time_order_and_polls_only_when_raw() {
    let folder = folder_with(small_trace());
    let expected = r"Wall time 100 µs, 4 spans

   Start, ms     Time       ID  Where           Kind   Name
    0.000000   100 µs           thread 5        marker request\u{1b}[2J
    0.010000  10.0 µs       41  thread 5        launch cudaLaunchKernel
    0.030000  60.0 µs       41  gpu 0 stream 7  kernel gemm
";
    assert_eq!(kernspan(folder.path(), &["report", "--trace", "in.jsonl"]).stdout, expected);
    let raw = json_report(folder.path(), &["--trace", "--raw", "in.jsonl"]);
    let ids: Vec<_> = items(&raw["events"]).map(|event| event["correlation_id"].as_u64()).collect();
    assert_eq!(ids, [None, Some(41), Some(42), Some(41)]);
    let plain = json_report(folder.path(), &["in.jsonl"]);
    assert_eq!((&plain["hidden_polls"], &raw["hidden_polls"]), (&json!(1), &json!(0)));
}

/// Runs the rest of its arguments on a terminal of 50 columns.
const ON_TERMINAL: &str = "
import os, pty, sys, termios
pid, terminal = pty.fork()
if pid == 0:
    termios.tcsetwinsize(1, (24, 50))
    os.execv(sys.argv[1], sys.argv[1:])
try:
    while True:
        sys.stdout.buffer.write(os.read(terminal, 4096) or sys.exit())
except OSError:
    pass
";

#[test]
fn a_terminal_gets_its_width_colour_and_progress_unless_told_otherwise() {
    let blank_lines = std::iter::repeat_n(format!("{}\n", " ".repeat(9 << 20)), 2);
    let folder = folder_with(
        small_trace()
            .into_iter()
            .zip(blank_lines.chain([String::new(), String::new()]))
            .map(|(a, b)| a + &b),
    );
    let python = kernspan_tests::component("venv").join("bin/python");
    let run = |no_color: &str| {
        let words =
            [python.clone(), "-c".into(), ON_TERMINAL.into(), built("kernspan"), "report".into()];
        let program = Program::external(words.into_iter().chain([folder.path().join("in.jsonl")]));
        program.env("TERM", "xterm").env("COLUMNS", "").env("NO_COLOR", no_color).run().stdout
    };
    let coloured = run("");
    assert!(
        coloured.contains("% of 18.88 MB") && coloured.contains("\x1b[1mMarkers"),
        "{coloured}"
    );
    let plain = run("1");
    let tables = &plain[plain.find("Wall time").unwrap()..];
    assert!(
        !tables.contains('\x1b') && tables.lines().all(|it| it.chars().count() <= 50),
        "{tables}"
    );
    assert_eq!(kernspan(folder.path(), &["report", "in.jsonl"]).stderr, "");
}

#[test]
fn a_cut_file_is_incomplete_and_a_bad_one_costs_no_earlier_output() {
    let text = small_trace().concat();
    let folder = folder_with([text[..text.len() - 100].to_owned()]);
    let outcome = kernspan(folder.path(), &["report", "in.jsonl"]);
    outcome.succeeded().said_once("in.jsonl is cut short");
    assert!(outcome.stdout.contains("3 spans, incomplete"), "{}", outcome.stdout);

    fs::write(folder.path().join("bad.jsonl"), text + "oops\n").unwrap();
    fs::write(folder.path().join("out.html"), "earlier").unwrap();
    for (arguments, cause) in [
        (&["report", "bad.jsonl"][..], "bad.jsonl: not OTLP JSON at line 5 column 1"),
        (&["view", "bad.jsonl", "-o", "out.html"], "at line 5"),
        (&["view", "in.jsonl", "abcdef", "-o", "out.html"], "the file has no trace abcdef"),
        (&["view", "in.jsonl", "-o", "out.txt"], "must end in .html"),
        (&["convert", "in.jsonl", "./in.jsonl"], "it is the file that is being read"),
        (&["convert", "in.jsonl", "out.json"], "must end in .otlp, .jsonl, .pftrace or .html"),
        (&["convert", "in.jsonl", "no/out.otlp"], "cannot write no/out.otlp"),
        (&["report", "."], "Is a directory"),
    ] {
        let outcome = kernspan(folder.path(), arguments);
        assert_eq!((outcome.said_once(cause).status.code(), &*outcome.stdout), (Some(125), ""));
    }
    assert_eq!(fs::read_to_string(folder.path().join("out.html")).unwrap(), "earlier");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn slow_requests_come_first_by_cause_and_stalls_are_summed_also_from_a_pipe() {
    let folder = folder_with(viewing::stalled_requests(""));
    let report = json_report(folder.path(), &["in.jsonl"]);
    let counts = ["requests", "slow_requests", "unexplained_requests"].map(|key| &report[key]);
    assert_eq!(counts, [40, 1, 0]);
    let cause = json!({
        "kind": "gc", "name": "generation 2", "requests": 1, "extra_ns": 9_000_000,
        "worst_trace_id": format!("{:032x}", 30), "worst_extra_ns": 9_000_000,
        "hint": "Call gc.freeze() after warm-up, or raise the thresholds with gc.set_threshold().",
    });
    let stall = json!({
        "kind": "gil", "reason": "thread hog", "count": 1, "total_ns": 2_500_000,
        "max_ns": 2_500_000, "delayed_spans": 1, "delayed_traces": 1,
    });
    assert_eq!([&report["slow_causes"], &report["stalls"][1]], [&json!([cause]), &stall]);

    let text = kernspan(folder.path(), &["report", "in.jsonl"]).succeeded().stdout.clone();
    assert!(text.lines().nth(2).unwrap().starts_with("Slow requests: 1 of 40"), "{text}");
    let script = "cat \"$1\" | \"$0\" report /dev/stdin";
    let words = [
        "sh".into(),
        "-c".into(),
        script.into(),
        built("kernspan"),
        folder.path().join("in.jsonl"),
    ];
    assert_eq!(Program::external(words).run().succeeded().stdout, text);
}
