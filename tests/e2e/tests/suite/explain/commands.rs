//! The commands' output, statuses and errors, on made-up files.

use std::fs;

use kernspan_tests::{Program, built};
use serde_json::{Value, json};

use super::{json_explanation, top_cause};
use crate::viewing::{folder_with, items, kernspan, line};

const NAME: &str = "token\x1b[2Jize";
const SLOW: &str = "0000000000000000000000000000a007";

/// Twenty requests, whose first operator takes `usual` µs, and 5 ms more in one of them.
fn requests(usual: u64) -> Vec<String> {
    let here = |ids, names, time| line(("host", 9), ids, names, time, json!({"thread.id": 5}));
    let mut now = 0;
    let request = |number: u64| {
        let (trace, start) = (0xa000 + number, now);
        now += 100 + usual + if number == 7 { 5000 } else { 0 };
        [
            here([trace, 2, 1], ["app::op", NAME], [start, now - 100]),
            here([trace, 3, 1], ["app::op", "sample"], [now - 100, now]),
            here([trace, 1, 0], ["app::phases", "request"], [start, now]),
        ]
    };
    (0..20).flat_map(request).collect()
}

#[test]
fn json_has_the_trace_its_extra_time_and_the_causes() {
    let folder = folder_with(requests(900));
    let hint = "See what the code did this time that it does not do at other times.";
    let cause = json!({"kind": "host", "name": NAME, "extra_ns": 5_000_000, "hint": hint});
    let expected = json!({"trace_id": SLOW, "extra_ns": 5_000_000, "causes": [cause]});
    let traceparent = format!("00-{SLOW}-0000000000000001-01");
    for id in [&[][..], &[SLOW], &["A007"], &[&*traceparent]] {
        assert_eq!(json_explanation(folder.path(), &[&["in.jsonl"], id].concat()), expected);
    }
    let range =
        json_explanation(folder.path(), &["in.jsonl", "--from", "7ms", "--to", "1700000000.013"]);
    assert_eq!((top_cause(&range), &range["trace_id"]), (format!("host: {NAME}"), &Value::Null));

    let text = kernspan(folder.path(), &["explain", "in.jsonl"]).stdout;
    assert!(text.contains(r"Host work: token\u{1b}[2Jize") && !text.contains('\x1b'), "{text}");
    let pipe = [
        "sh".into(),
        "-c".into(),
        r#"gzip <"$1" | "$0" explain /dev/stdin"#.into(),
        built("kernspan"),
        folder.path().join("in.jsonl"),
    ];
    assert_eq!(Program::external(pipe).run().stdout, text);
}

#[test]
fn a_failure_comes_before_the_verdict() {
    let mut lines = requests(900);
    let mut fail = |index: usize, message: &str| {
        let mut line: Value = serde_json::from_str(&lines[index]).unwrap();
        let span = &mut line["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
        span["status"] = json!({"code": 2, "message": message});
        lines[index] = format!("{line}\n");
    };
    // A request's lines are its two operators, and then its root.
    fail(3 * 3 + 1, "no \x1b key\nin the cache");
    fail(3 * 3 + 2, "HTTP 500");
    fail(3 * 7 + 1, "timed out");
    let folder = folder_with(lines);
    let cases = [
        ("a003", r"It failed in sample: no \u{1b} key", "no \x1b key", true),
        ("a007", "It went on after an error in sample: timed out", "timed out", false),
    ];
    for (id, sentence, message, fatal) in cases {
        let text = kernspan(folder.path(), &["explain", "in.jsonl", id]).stdout;
        assert_eq!(text.lines().nth(1), Some(sentence), "{text}");
        let json = kernspan(folder.path(), &["explain", "in.jsonl", id, "--json"]).stdout;
        let json: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json["error"], json!({"span": "sample", "message": message, "fatal": fatal}));
    }
}

#[test]
fn an_ordinary_request_is_said_to_be_so() {
    let folder = folder_with(requests(900));
    let text = kernspan(folder.path(), &["explain", "in.jsonl", "a003"]).stdout;
    assert!(text.contains("It is not unusual."), "{text}");
    let outcome = kernspan(folder.path(), &["explain", "in.jsonl", "a003", "--json"]);
    let found: Value =
        serde_json::from_str(&outcome.said_once("It is not unusual.").stdout).unwrap();
    assert_eq!((&found["extra_ns"], &found["causes"]), (&json!(0), &json!([])));
}

#[test]
fn diff_fails_only_over_its_limit() {
    let folder = folder_with(requests(900));
    fs::write(folder.path().join("b.jsonl"), requests(1080).concat()).unwrap();
    let diff = |words: &[&str]| kernspan(folder.path(), &[&["diff"], words].concat());
    let failed = diff(&["in.jsonl", "b.jsonl", "--fail-over", "19%"]);
    failed.said_once(r"marker token\u{1b}[2Jize is 20.0% slower, over the limit of 19%");
    assert!(failed.status.code() == Some(1) && !failed.stdout.contains('\x1b'), "{failed:?}");
    diff(&["in.jsonl", "b.jsonl", "--fail-over", "21"]).succeeded();
    diff(&["b.jsonl", "in.jsonl", "--fail-over", "0"]).succeeded();
    assert!(diff(&["in.jsonl", "in.jsonl"]).stdout.starts_with("No change beyond the noise"));

    let found: Value =
        serde_json::from_str(&diff(&["in.jsonl", "b.jsonl", "--json"]).succeeded().stdout).unwrap();
    let rows = items(&found["rows"])
        .map(|row| json!([row["name"], row["verdict"], row["per_request_ns"]]));
    let expected =
        json!([[NAME, "slower", 180_000], ["request", "slower", 180_000], ["sample", "same", 0]]);
    assert_eq!(Value::from_iter(rows), expected);
}

#[test]
fn diff_names_the_operation_of_a_kernel_that_is_over_its_limit() {
    let text = |key: &str, text: &str| json!({"key": key, "value": {"stringValue": text}});
    let kernels = |ns: u64| {
        let spans = (1..=40_u64).map(|number| {
            let start = 1_700_000_000_000_000_000 + number * 1_000_000;
            json!({
                "traceId": format!("{number:032x}"), "spanId": format!("{number:016x}"), "name": "elementwise",
                "startTimeUnixNano": start.to_string(), "endTimeUnixNano": (start + ns).to_string(),
                "attributes": [text("gpu.op", "kernel"), text("gpu.kernel.operation", "silu")],
            })
        });
        let scope = json!({"scope": {"name": "kernspan.gpu"}, "spans": Value::from_iter(spans)});
        json!({"resourceSpans": [{"scopeSpans": [scope]}]}).to_string()
    };
    let folder = tempfile::tempdir().unwrap();
    for (file, ns) in [("a.jsonl", 100_000), ("b.jsonl", 150_000)] {
        fs::write(folder.path().join(file), kernels(ns)).unwrap();
    }
    kernspan(folder.path(), &["diff", "a.jsonl", "b.jsonl", "--fail-over", "10"])
        .said_once("kernel silu (elementwise) is 50.0% slower");
}

#[test]
fn bad_input_is_named() {
    let folder = folder_with(requests(900));
    for (name, text) in [
        ("bad", requests(900).concat() + "oops\n"),
        ("empty", String::new()),
        ("few", requests(900)[..3].concat()),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    for (line, status, cause) in [
        ("explain missing", 125, "No such file"),
        ("explain .", 125, "Is a directory"),
        ("explain bad", 125, "bad: not OTLP JSON at line 61"),
        ("explain empty", 125, "no spans"),
        ("explain in.jsonl ffff", 125, "the file has no trace ffff"),
        ("explain in.jsonl 000", 125, "20 traces begin with 000"),
        ("explain in.jsonl request", 2, "hexadecimal digits"),
        ("explain in.jsonl --name decode", 125, "no marker is named \"decode\""),
        ("explain in.jsonl --size-field tokens", 125, "has no integer field \"tokens\""),
        ("explain in.jsonl --from 2ms --to 1ms", 125, "--to must be later"),
        ("explain in.jsonl --from 5s --to 6s", 125, "none of the file's time"),
        ("explain in.jsonl --from 5 --to 6", 2, "with its unit"),
        ("explain in.jsonl --from 1ms --to 2ms --pid 4", 125, "no spans of process 4"),
        ("diff in.jsonl bad", 125, "bad: not OTLP JSON at line 61"),
        ("diff empty in.jsonl", 125, "empty has no markers"),
        ("diff in.jsonl few --fail-over 5", 125, "nothing to judge"),
        ("diff in.jsonl in.jsonl --fail-over nan", 2, "0 or more"),
    ] {
        let outcome = kernspan(folder.path(), &Vec::from_iter(line.split(' ')));
        assert_eq!(outcome.said_once(cause).status.code(), Some(status), "{line}");
    }
}
