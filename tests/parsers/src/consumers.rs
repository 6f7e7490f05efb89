//! All that takes spans, as the commands and the engine use it.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use kernspan_analysis::{
    Diff, Events, Moment, Overview, Profiler, Question, Run, SlowRequests, Style, Visitor, Window,
    explain,
};
use kernspan_formats::read::TraceFile;
use kernspan_model::{Counts, Resource, Sink, Span, TailSampling, Urgency};
use kernspan_pipeline::{Adapter, Settings};
use kernspan_probe::setting::FOREVER;
use kernspan_processors::{SamplingPolicy, TailSampler};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};

pub type Batch = (Arc<Resource>, Vec<Box<Span>>);

const CONSUMERS: [fn(&[Batch], &Counts); 10] = [
    report,
    explanations,
    diff,
    keep_slow,
    |batches, counts| send(Settings::default(), batches, counts),
    |batches, counts| convert_and_read_back("out.otlp", batches, counts),
    |batches, counts| convert_and_read_back("out.jsonl", batches, counts),
    |batches, counts| drop(convert("out.pftrace", batches, counts)),
    |batches, counts| drop(convert("out.html", batches, counts)),
    |batches, _| Overview::read(&mut replay(batches), None).unwrap().shrink(0.001),
];

/// The fuzzer gets further with only the consumer that `choice` picks. Tests run them all.
#[allow(unexpected_cfgs)]
pub fn check(batches: &[Batch], counts: &Counts, choice: usize) {
    match cfg!(fuzzing) {
        true => CONSUMERS[choice % CONSUMERS.len()](batches, counts),
        false => CONSUMERS.iter().for_each(|consume| consume(batches, counts)),
    }
}

pub fn file_of(bytes: &[u8]) -> File {
    let mut file = kernspan_probe::os::memory_file(c"input", 0).unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn read(path: &Path) -> Result<(Vec<Batch>, Counts), String> {
    let mut batches = Vec::new();
    let keep = |resource: &_, spans: &mut [Box<Span>], _| {
        batches.push((Arc::clone(resource), spans.to_vec()))
    };
    let contents = TraceFile::open(path).and_then(|mut file| file.read(keep));
    Ok((batches, contents.map_err(|error| error.to_string())?.counts))
}

pub fn assert_is_text(text: &str) {
    assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
}

fn style(batches: &[Batch]) -> Style {
    Style { width: [120, 30, 1][batches.len() % 3], colour: false, ..Style::default() }
}

pub fn replay(batches: &[Batch]) -> impl FnMut(&mut Visitor<'_>) -> Result<(), String> {
    |visit| {
        batches.iter().for_each(|(resource, spans)| visit(resource, spans));
        Ok(())
    }
}

fn report(batches: &[Batch], counts: &Counts) {
    let (mut profiler, mut events) = (Profiler::new(Window::FILE), Events::new(true));
    for (resource, spans) in batches {
        profiler.add(resource, spans.iter().map(|span| &**span));
        events.add(resource, spans.iter().map(|span| &**span));
    }
    profiler.set_counts(counts);
    let (report, events) = (profiler.report(true), events.finish());
    assert_is_text(&format!("{}{events}{events:40}", report.render(&style(batches))));
    let slow = SlowRequests::read(&mut replay(batches)).unwrap();
    assert_is_text(&slow.render(&style(batches)));
    serde_json::to_string(&(report, slow, events)).unwrap();
}

fn explanations(batches: &[Batch], _: &Counts) {
    for range in [None, Some([Moment::Offset(1_000), Moment::Offset(1_000_000)])] {
        if let Ok(found) = explain(&Question { range, ..Question::default() }, &mut replay(batches))
        {
            assert_is_text(&found.render(&style(batches)));
        }
    }
}

fn diff(batches: &[Batch], _: &Counts) {
    let (first, second) = batches.split_at(batches.len() / 2);
    if let [Ok(a), Ok(b)] = [first, second].map(|half| Run::read(&mut replay(half))) {
        assert_is_text(&Diff::new(&a, &b).render(&style(batches), true));
    }
}

fn keep_slow(batches: &[Batch], _: &Counts) {
    let mut sampler = TailSampler::new(SamplingPolicy {
        slow_over: None,
        size_fields: kernspan_model::request::SizeFields::parse("value,thread.id").unwrap(),
        baseline: 0.0,
        detail_rate: Some(4),
        memory_bytes: 1 << 12,
    });
    let release = &mut |_: &_, _: &[_]| {};
    for (resource, spans) in batches {
        sampler.take(resource, spans, release);
        sampler.advance(
            &(),
            if spans[0].thread == 2 { Urgency::Flush } else { Urgency::Routine },
            release,
        );
    }
    sampler.advance(&(), Urgency::End, release);
}

fn feed(sink: &mut dyn Sink, batches: &[Batch], counts: &Counts) {
    batches.iter().for_each(|(resource, spans)| sink.export(resource, spans));
    sink.tick(counts, true);
    sink.shutdown(counts, Instant::now() + FOREVER);
}

#[derive(Debug)]
struct Nowhere;

impl SpanExporter for Nowhere {
    async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
        Ok(())
    }
}

/// Through the caps for receivers. With an exporter and no metrics, no endpoint is ever dialled.
pub fn send(mut settings: Settings, batches: &[Batch], counts: &Counts) {
    settings.adapters.push(Adapter::new(Nowhere));
    settings.variables.insert(0, ("KERNSPAN_TRACE_SPANS".into(), "100".into()));
    settings.variables.push(("KERNSPAN_METRICS".into(), "false".into()));
    let Ok(mut plan) = Settings { endpoint: None, ..settings }.plan() else { return };
    plan.files.clear();
    plan.open().unwrap().iter_mut().for_each(|it| feed(&mut *it.sink, batches, counts));
}

fn convert(name: &str, batches: &[Batch], counts: &Counts) -> File {
    let file = tempfile::tempfile().unwrap();
    let sink = Settings::default().open_conversion(name.as_ref(), file.try_clone().unwrap());
    let mut sink = sink.unwrap();
    feed(&mut *sink, batches, counts);
    assert_eq!(sink.status().lost, 0);
    file
}

fn convert_and_read_back(name: &str, batches: &[Batch], counts: &Counts) {
    let essence = |batches: &[Batch]| {
        let spans = batches.iter().flat_map(|(_, spans)| spans);
        let mut spans = Vec::from_iter(spans.map(|it| {
            let sizes = [
                it.attributes.len() + usize::from(it.thread != 0),
                it.events.len(),
                it.links.len(),
            ];
            let ids = (it.context.trace, it.context.span, it.parent);
            (
                ids,
                [&it.scope, &it.name].map(Clone::clone),
                it.start,
                it.end,
                sizes,
                it.error.clone(),
            )
        }));
        spans.sort();
        spans
    };
    let (again, _) = read(&path_of(&convert(name, batches, counts))).unwrap();
    assert_eq!(essence(&again), essence(batches));
}
