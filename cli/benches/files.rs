//! Measures the commands that read a file, beside decoding it with `opentelemetry-proto`.
//!
//! `cargo bench -p kernspan-cli`. docs/reference/performance.md has the method.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_analysis::{Profiler, RequestLog, Window};
use kernspan_formats::otlp::{MessageBuilder, Protobuf};
use kernspan_model::{Resource, Span, Value};
use kernspan_probe::SpanContext;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;

const SPANS: usize = 5_000_000;
const REQUESTS: usize = 3_000_000;
const ROUNDS: usize = 3;
const NAMES: [&str; 6] = ["matmul", "softmax", "layer_norm", "gelu", "add", "attention"];

fn random(number: u64) -> u64 {
    let mixed = (number ^ number >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ mixed >> 32
}

/// A root, 4 phases and 200 operators, each with a launch and a kernel if `has_device`. They are in
/// the engine's order, so that only the request's start and its ids need to change.
fn request(has_device: bool) -> Vec<Span> {
    let span = |[id, parent]: [u64; 2],
                scope: &'static str,
                name: &'static str,
                [start, end]: [u64; 2]| {
        let context = SpanContext::new(1, id, true);
        Span {
            context,
            parent,
            scope: scope.into(),
            name: name.into(),
            start,
            end,
            thread: 4242,
            ..Span::default()
        }
    };
    let (mut host, mut device) = (Vec::new(), Vec::new());
    for op in 0..200 {
        let (id, phase, at, name) = (10 + 3 * op, 2 + op / 50, 10_000 * op, NAMES[op as usize % 6]);
        host.push(span([id, phase], "bench::op", name, [at + 100, at + 6_000]));
        if op % 50 == 49 {
            host.push(span([phase, 1], "bench::phases", "decode", [at - 490_000, at + 9_000]));
        }
        let mut call =
            span([id + 1, id], "kernspan.api", "cudaLaunchKernel", [at + 500, at + 5_000]);
        let mut kernel = Span {
            thread: 0,
            ..span([id + 2, id], "kernspan.gpu", name, [at + 7_000, at + 14_000])
        };
        let text = |text: &'static str| Value::Text(text.into());
        call.attributes =
            vec![("gpu.correlation_id".into(), Value::Int(0)), ("gpu.call".into(), text("launch"))];
        let fields = [
            ("gpu.correlation_id", Value::Int(0)),
            ("gpu.op", text("kernel")),
            ("gpu.api", text("cuda")),
            ("gpu.device.index", Value::Int(0)),
            ("gpu.device.name", text("NVIDIA H200")),
            ("gpu.device.uuid", text("GPU-abababab-abab-abab-abab-abababababab")),
            ("gpu.context.id", Value::Int(1)),
            ("gpu.stream.id", Value::Int(7 + op as i64 % 2)),
            ("gpu.queue_delay_ns", Value::Int(4_250)),
            ("gpu.grid", Value::Triple([128, 1, 1])),
            ("gpu.block", Value::Triple([256, 1, 1])),
            ("gpu.kernel.registers", Value::Int(32)),
            ("gpu.kernel.shared_memory_bytes", Value::Int(0)),
            (
                "gpu.kernel.symbol",
                text("void kernels::elementwise<float, 4>(float*, float const*, int)"),
            ),
        ];
        kernel.attributes = fields.map(|(key, value)| (key.into(), value)).into();
        device.extend([call, kernel].into_iter().filter(|_| has_device));
    }
    host.push(span([1, 0], "bench::phases", "request", [0, 2_000_000]));
    [host, device].concat()
}

/// Gives `take` so many spans, a request at a time.
fn generate(count: usize, template: &[Span], mut take: impl FnMut(&[Span])) {
    let mut spans = template.to_vec();
    for number in 0..count.div_ceil(spans.len()) as u64 {
        let (start, stretch) =
            (1_700_000_000_000_000_000 + number * 3_000_000, 100 + random(number) % 30);
        let id = |id: u64| if id == 0 { 0 } else { random(number << 12 | id) };
        for (span, template) in spans.iter_mut().zip(template) {
            span.context =
                SpanContext::new(random(!number).into(), id(template.context.span), true);
            span.parent = id(template.parent);
            [span.start, span.end] =
                [template.start, template.end].map(|at| start + at * stretch / 100);
            if let Some((_, correlation)) = span.attributes.first_mut() {
                *correlation = (number * 200 + template.parent / 3).into();
            }
        }
        take(&spans[..spans.len().min(count - number as usize * spans.len())]);
    }
}

fn write(path: &Path, count: usize, template: &[Span]) {
    let (mut file, mut builder) =
        (File::create(path).unwrap(), MessageBuilder::<Protobuf>::default());
    let mut send = |builder: &mut MessageBuilder<Protobuf>| {
        let bytes = builder.finish(&Resource::default(), Vec::new()).bytes;
        file.write_all(&(bytes.len() as u32).to_be_bytes()).and(file.write_all(&bytes)).unwrap();
    };
    generate(count, template, |spans| {
        for span in spans {
            builder.push(span);
            if builder.has_reached(1 << 20, u64::MAX) {
                send(&mut builder);
            }
        }
    });
    send(&mut builder);
    file.sync_all().unwrap();
}

/// Gives its seconds, and its peak of resident memory in MiB.
fn run(folder: &Path, arguments: &[&str]) -> (f64, u64) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kernspan"));
    command.current_dir(folder).args(arguments).stdout(Stdio::null()).stderr(Stdio::null());
    let (began, mut child, mut peak_kib) = (Instant::now(), command.spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
        peak_kib = peak.map_or(peak_kib, |kib| kib.parse().unwrap());
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success(), "{arguments:?} failed");
    (began.elapsed().as_secs_f64(), peak_kib >> 10)
}

fn decode_with_prost(path: &Path) -> f64 {
    let (began, mut file, mut length) = (Instant::now(), File::open(path).unwrap(), [0; 4]);
    let mut bytes = Vec::new();
    while file.read_exact(&mut length).is_ok() {
        bytes.resize(u32::from_be_bytes(length) as usize, 0);
        file.read_exact(&mut bytes).unwrap();
        std::hint::black_box(ExportTraceServiceRequest::decode(&bytes[..]).unwrap());
    }
    began.elapsed().as_secs_f64()
}

/// What `add` costs an engine: nanoseconds for each span, and the longest stall in ms.
fn live_cost(has_device: bool, mut add: impl FnMut(&[Span])) -> (f64, f64) {
    let (mut total, mut longest) = (Duration::ZERO, Duration::ZERO);
    generate(4 * SPANS, &request(has_device), |spans| {
        let began = Instant::now();
        add(spans);
        (total, longest) = (total + began.elapsed(), longest.max(began.elapsed()));
    });
    (total.as_nanos() as f64 / (4 * SPANS) as f64, longest.as_secs_f64() * 1e3)
}

/// Pages go to the folder above, where `scripts/bench-page` finds them.
fn convert(folder: &Path, output: &str) {
    let (seconds, peak) = run(folder, &["convert", "large.otlp", output]);
    let megabytes = folder.join(output).metadata().unwrap().len() as f64 / 1e6;
    println!("  convert to {output}: {seconds:.2} s, {peak} MiB, {megabytes:.1} MB written");
}

fn explain_and_diff(folder: &Path) {
    for arguments in [&["explain", "large.otlp"][..], &["diff", "large.otlp", "large.otlp"]] {
        let (seconds, peak) = run(folder, arguments);
        println!("  {}: {seconds:.2} s, {peak} MiB", arguments[0]);
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (folder, large) = (folder.path(), folder.path().join("large.otlp"));
    for (title, has_device) in [("markers", false), ("markers, launches and kernels", true)] {
        write(&large, SPANS, &request(has_device));
        write(&folder.join("small.otlp"), SPANS / 10, &request(has_device));
        println!("{SPANS} {title}, {} MB", large.metadata().unwrap().len() / 1_000_000);
        let round =
            |_| (run(folder, &["report", "large.otlp"]), run(folder, &["report", "small.otlp"]).0);
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        let seconds = median(rounds.iter().map(|((large, _), _)| *large).collect());
        let growth = median(rounds.iter().map(|((large, _), small)| large / small).collect());
        let peak = rounds.iter().map(|((_, peak), _)| *peak).max().unwrap();
        println!(
            "  report: {seconds:.2} s (target 5), {peak} MiB (512), {growth:.1} times a tenth's (12)"
        );
        let peer = decode_with_prost(&large);
        println!(
            "  opentelemetry-proto, decoding only: {peer:.2} s, {:.1} times as long",
            peer / seconds
        );
        convert(folder, if has_device { "../kernels.html" } else { "../markers.html" });
        convert(folder, "out.pftrace");
        explain_and_diff(folder);
        let (mut profiler, resource) = (Profiler::new(Window::LIVE), Arc::default());
        let (ns, stall) = live_cost(has_device, |spans| profiler.add(&resource, spans));
        assert_eq!(profiler.report(false).spans, 4 * SPANS as u64);
        println!("  the launcher's report: {ns:.0} ns a span, and at most {stall:.0} ms at once");
        let mut requests = RequestLog::default();
        let (ns, stall) = live_cost(has_device, |spans| requests.add(&resource, spans));
        println!("  a running program's page: {ns:.0} ns more, and at most {stall:.0} ms at once");
    }
    let small_request = request(false).split_off(203);
    write(&large, REQUESTS * small_request.len(), &small_request);
    println!("{REQUESTS} requests of {} spans", small_request.len());
    convert(folder, "../requests.html");
    explain_and_diff(folder);
}
