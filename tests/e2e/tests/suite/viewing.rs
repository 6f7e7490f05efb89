//! Equipment for the tests of reports, pages and Perfetto traces.

use std::path::Path;

use kernspan_gpu_client::{Arg, Gpu, soft_gpu};
use kernspan_tests::{Outcome, Program, built, clean_command, component};
use serde_json::{Value, json};

use crate::{OPS, PHASES, in_session, this_test_again};

pub const EPOCH: u64 = 1_700_000_000_000_000_000;

/// Runs the command in a folder.
pub fn kernspan(folder: &Path, arguments: &[&str]) -> Outcome {
    let start = ["env".as_ref(), "-C".as_ref(), folder.as_os_str()].map(ToOwned::to_owned);
    let command = start.into_iter().chain([built("kernspan").into()]);
    Program::external(command.chain(arguments.iter().map(Into::into))).run()
}

/// What `kernspan report --json` prints.
pub fn json_report(folder: &Path, arguments: &[&str]) -> Value {
    let outcome = kernspan(folder, &[&["report", "--json"], arguments].concat());
    serde_json::from_str(&outcome.succeeded().stdout).unwrap()
}

/// Runs `program` under the launcher with these options, and gives its stderr.
pub fn launch(program: &Program, options: &[&str]) -> String {
    let launcher = built("kernspan");
    let words = ["run"].iter().chain(options).chain(&["--"]).map(AsRef::as_ref);
    let words: Vec<_> = [launcher.as_os_str()].into_iter().chain(words).collect();
    let output = program.command(&words).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    stderr
}

/// What a script in `programs/` makes of a file.
pub fn inspect(script: &str, file: &Path) -> Value {
    let mut python = clean_command(component("venv").join("bin/python"));
    python.arg(crate::c_programs::program(script)).arg(file);
    python.env("PYTHONPATH", component("viewers").join("lib/python3/site-packages"));
    let output = python.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().unwrap().iter()
}

/// Two processes, each with two streams on each of two devices: 24 operations in all.
pub fn two_processes_on_two_devices() -> Program {
    let program = in_session(|| {
        if std::env::var_os("IS_SECOND").is_none() {
            assert!(this_test_again().env("IS_SECOND", "1").status().unwrap().success());
        }
        for device in 0..2 {
            let gpu = Gpu::open(device).unwrap();
            let buffer = gpu.buffer(4096).unwrap();
            let mut streams = [gpu.stream().unwrap(), gpu.stream().unwrap()];
            let _request = kernspan::task!(PHASES, "request");
            for stream in &mut streams {
                let _op = kernspan::task!(OPS, "enqueue");
                stream.upload(&buffer, &[0.0f32; 1024]).unwrap();
                stream.launch("spin", [1, 1, 1], &[Arg::U64(5_000_000)]).unwrap();
                stream.launch("tail", [1, 1, 1], &[]).unwrap();
            }
            streams.iter_mut().for_each(|stream| stream.synchronize().unwrap());
        }
    });
    program.on_soft_gpu().env(soft_gpu::DEVICES_VARIABLE, "2")
}

/// A line of OTLP JSON with one span. Times are in microseconds, and `process` is a host and a pid.
pub fn line(
    process: (&str, u32),
    ids: [u64; 3],
    names: [&str; 2],
    time: [u64; 2],
    fields: Value,
) -> String {
    fn attributes(fields: &Value) -> Vec<Value> {
        let any = |value: &Value| match value {
            Value::Number(_) => json!({"intValue": value}),
            Value::Bool(_) => json!({"boolValue": value}),
            _ => json!({"stringValue": value}),
        };
        let fields = fields.as_object().unwrap().iter().filter(|(key, _)| *key != "events");
        fields.map(|(key, value)| json!({"key": key, "value": any(value)})).collect()
    }
    let ([trace, id, parent], [scope, name]) = (ids, names);
    let resource =
        json!({"host.name": process.0, "process.pid": process.1, "service.name": process.0});
    let span = json!({
        "traceId": format!("{trace:032x}"), "spanId": format!("{id:016x}"),
        "parentSpanId": format!("{parent:016x}"), "name": name,
        "startTimeUnixNano": EPOCH + 1000 * time[0], "endTimeUnixNano": EPOCH + 1000 * time[1],
        "attributes": attributes(&fields), "events": fields["events"],
    });
    let scopes = json!([{"scope": {"name": scope}, "spans": [span]}]);
    let group = json!({"resource": {"attributes": attributes(&resource)}, "scopeSpans": scopes});
    format!("{}\n", json!({"resourceSpans": [group]}))
}

/// The fields of a kernel.
pub fn kernel(device: u64, context: u64, stream: u64, correlation: u64) -> Value {
    json!({
        "gpu.op": "kernel", "gpu.api": "cuda", "gpu.device.index": device, "gpu.context.id": context,
        "gpu.stream.id": stream, "gpu.correlation_id": correlation, "gpu.queue_delay_ns": 1000,
    })
}

/// A folder with these lines as `in.jsonl`.
pub fn folder_with(lines: impl IntoIterator<Item = String>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.jsonl"), String::from_iter(lines)).unwrap();
    folder
}

/// Forty requests, of which trace 30 has stalls that do not nest with its markers or each other.
pub fn stalled_requests(stack: &str) -> impl Iterator<Item = String> {
    (1..=40).flat_map(move |trace| {
        let (at, extra) = (trace * 100_000, if trace == 30 { 9000 } else { 0 });
        let here = |[id, parent]: [u64; 2], names, time: [u64; 2], fields| {
            line(("host", 7), [trace, id, parent], names, time.map(|us| at + us), fields)
        };
        let stall = |id, kind, time, mut fields: Value, thread: u32| {
            fields["thread.id"] = thread.into();
            here([id, 1], ["kernspan.host", kind], time, fields)
        };
        let gc = json!({"kernspan.stall.reason": "generation 2", "code.stacktrace": stack});
        let stalls = [
            stall(4, "gc", [500, 8500], gc, 5),
            stall(5, "gil", [7000, 9500], json!({"kernspan.stall.reason": "thread hog"}), 5),
            stall(6, "event_loop", [100, 300], json!({"kernspan.stall.reason": "parse"}), 0),
        ];
        let thread = json!({"thread.id": 5});
        let markers = [
            here([2, 1], ["app", "tokenize"], [0, 1000 + extra / 2], thread.clone()),
            here([3, 1], ["app", "forward"], [1000 + extra / 2, 2000 + extra], thread.clone()),
            here([1, 0], ["app", "request"], [0, 2000 + extra], thread),
        ];
        markers.into_iter().chain(stalls.into_iter().filter(move |_| extra > 0))
    })
}
