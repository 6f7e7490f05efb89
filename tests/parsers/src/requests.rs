//! Runs of requests that are alike, so that the analyses have a baseline and go on to look for causes.

use std::sync::Arc;

use kernspan_analysis::{Question, Style, explain};
use kernspan_model::{Attribute, Counts, Event, Link, Resource, Span, Value, keys, set_attribute};
use kernspan_probe::SpanContext;

use crate::consumers::{self, Batch, assert_is_text, replay};
use crate::dice::Dice;
use crate::files::{NOW, make_stall};

const ORDINARY: u64 = 24;
const LENGTH_NS: u64 = 1 << 24;

/// Each kind of span: its scope, its name, and the attributes that it always has or may have.
const KINDS: [(&str, &str, &str); 16] = [
    (
        "a::phases",
        "request",
        "gen_ai.usage.input_tokens gen_ai.usage.output_tokens kernspan.preemptions",
    ),
    ("a::phases", "queue", "kernspan.async kernspan.longest_gap_ns kernspan.longest_gap_offset_ns"),
    ("a::phases", "preempted", "kernspan.gpu_share_ns"),
    (
        "a::phases",
        "step",
        "kernspan.batch.members kernspan.batch.prefill_tokens kernspan.batch.turn_ns",
    ),
    ("a::op", "matmul", "kernspan.folded.spans kernspan.folded.gpu_time_ns kernspan.overhang_ns"),
    (
        keys::BATCH_SCOPE,
        "step",
        "kernspan.batch.steps kernspan.batch.members kernspan.batch.tokens kernspan.batch.mate_ns kernspan.batch.mate_tokens",
    ),
    (
        keys::GPU_SCOPE,
        "gemm",
        "gpu.op=kernel gpu.api=cuda gpu.device.uuid=a gpu.stream.id gpu.queue_delay_ns gpu.correlation_id",
    ),
    (
        keys::GPU_SCOPE,
        "copy H2D",
        "gpu.op=copy gpu.api=cuda gpu.device.uuid=a gpu.bytes gpu.queue_delay_ns",
    ),
    (
        keys::GPU_SCOPE,
        "step on GPU",
        "gpu.op=step gpu.api=cuda gpu.device.uuid=a gpu.launch_duration_ns gpu.queue_delay_ns",
    ),
    (
        keys::GPU_SCOPE,
        "nccl",
        "gpu.op=kernel gpu.api=cuda gpu.collective.communicator=c gpu.collective.operation=all_reduce gpu.collective.rank gpu.collective.size gpu.collective.sequence gpu.collective.wait_ns gpu.collective.late_ns gpu.collective.last_rank",
    ),
    (keys::API_SCOPE, "launch", "gpu.call=launch gpu.api=cuda gpu.correlation_id"),
    (keys::API_SCOPE, "wait", "gpu.call=wait gpu.api=cuda gpu.stream.id"),
    (keys::HOST_SCOPE, "", ""),
    (
        keys::WINDOW_SCOPE,
        keys::WINDOW,
        "kernspan.window.reason=slow kernspan.window.kernel=gemm kernspan.window.step=step kernspan.window.kernel_ns kernspan.window.typical_ns kernspan.window.slow_for_ns kernspan.window.stall_ns",
    ),
    (keys::COUNTER_SCOPE, "kernspan.gpu.clock", "gpu.device.uuid=a"),
    (keys::COUNTER_SCOPE, "kernspan.gpu.throttled", "gpu.device.uuid=a"),
];

/// The input gives the spans of an ordinary request, and then those of a slow one that follows many such.
/// Gives the kinds of the causes that `explain` finds.
pub fn requests(input: &[u8]) -> Vec<&'static str> {
    let mut dice = Dice(input);
    let resources = [1, 2].map(|pid| {
        Arc::new(Resource { attributes: vec![(keys::PROCESS_PID.into(), Value::Int(pid))] })
    });
    let ordinary = Vec::from_iter((0..dice.below(8) as u64).map(|at| span(&mut dice, 2 + at)));
    let mut slow = Vec::from_iter(ordinary.iter().cloned().map(|mut span| {
        span.end += (dice.below(4) as u64) * LENGTH_NS;
        span
    }));
    while !dice.is_empty() && slow.len() < 24 {
        slow.push(span(&mut dice, 2 + slow.len() as u64));
    }

    let mut batches = Vec::<Batch>::new();
    for number in 1..=ORDINARY + 1 {
        let (spans, length) = if number > ORDINARY { (&slow, 4) } else { (&ordinary, 1) };
        let root = Span { end: length * LENGTH_NS, ..bare(KINDS[0], 1) };
        for mut span in spans.iter().cloned().chain([root]) {
            let shift = |ns: &mut u64| *ns += NOW + 2 * number * LENGTH_NS;
            span.context = SpanContext::new(number.into(), span.context.span, true);
            [&mut span.start, &mut span.end].into_iter().for_each(shift);
            span.events.iter_mut().for_each(|event| shift(&mut event.time));
            batches.push((resources[span.thread as usize / 3].clone(), vec![Box::new(span)]));
        }
    }
    let mut counts = Counts::default();
    counts.exported += batches.len() as u64;
    consumers::check(&batches, &counts, input.len());
    let question =
        Question { trace: Some(format!("{:032x}", ORDINARY + 1)), ..Question::default() };
    let Ok(found) = explain(&question, &mut replay(&batches)) else { return Vec::new() };
    assert_is_text(&found.render(&Style { colour: false, ..Style::default() }));
    found.causes.iter().map(|cause| cause.kind.name()).collect()
}

fn bare((scope, name, _): (&'static str, &'static str, &str), id: u64) -> Span {
    let context = SpanContext::new(1, id, true);
    Span { context, scope: scope.into(), name: name.into(), thread: 1, ..Span::default() }
}

/// Its times count from its request's start.
fn span(dice: &mut Dice<'_>, id: u64) -> Span {
    let kind = dice.pick(&KINDS);
    let [start, length] = [0, 1].map(|_| u64::from(dice.byte()) * (LENGTH_NS >> 8));
    let (parent, thread) = (dice.pick(&[1, 1, 1, 0, 2, 3, id - 1]), dice.pick(&[1, 1, 2, 3]));
    let end = start + length * dice.pick(&[1, 3]);
    let mut span = Span { parent, thread, start, end, ..bare(kind, id) };
    for word in kind.2.split_whitespace() {
        let attribute = match word.split_once('=') {
            Some((key, text)) => Some((key.into(), Value::Text(text.into()))),
            None => (dice.below(4) > 0).then(|| number(dice, word)),
        };
        attribute.map(|it| set_attribute(&mut span.attributes, it));
    }
    if kind.0 == keys::HOST_SCOPE {
        make_stall(&mut span, dice);
        span.attributes.retain(|(key, _)| key != keys::THREAD_ID);
    }
    for _ in 0..dice.below(3) {
        if kind.0 == keys::COUNTER_SCOPE {
            let (time, attributes) =
                (start + dice.below(2) as u64 * length, vec![number(dice, "value")]);
            span.events.push(Event {
                name: "sample".into(),
                time,
                attributes,
                dropped_attributes: 0,
            });
        } else {
            let trace = 1 + dice.below(ORDINARY as usize + 2) as u128;
            let context = SpanContext::new(trace, 1 + dice.below(4) as u64, true);
            span.links
                .push(Link::because(dice.pick(&["member", "step", keys::CULPRIT_LINK]), context));
        }
    }
    span
}

fn number(dice: &mut Dice<'_>, key: &'static str) -> Attribute {
    (key.into(), Value::Int(dice.number(0) as i64))
}
