//! Trace files, and the spans that one could hold.

use std::sync::Arc;

use kernspan_formats::otlp::{MessageBuilder, Protobuf};
use kernspan_formats::read::{Input, Purpose, ReadError};
use kernspan_model::stall::{Stall, StallKind};
use kernspan_model::{
    Attribute, Counts, Event, Link, Resource, Span, Text, Value, keys, set_attribute,
};
use kernspan_probe::SpanContext;

use crate::consumers::{self, file_of, path_of, read};
use crate::dice::Dice;

/// Any file gives spans that every command can take, or an error that a terminal can show.
pub fn trace_file(input: &[u8]) {
    let file = file_of(input);
    match read(&path_of(&file)) {
        Ok((batches, counts)) => {
            consumers::check(&batches, &counts, input.len());
            check_corrections(input);
        }
        Err(message) => assert!(!message.contains(char::is_control), "{message:?}"),
    }
}

/// Every pass gives the same spans, and so does the file together with a copy of itself.
fn check_corrections(bytes: &[u8]) {
    let files = [0, 1].map(|_| file_of(bytes));
    let paths = files.each_ref().map(path_of);
    for purpose in [Purpose::Analysis, Purpose::Copy] {
        let [one, both] = [&paths[..1], &paths].map(|paths| {
            let mut input = Input::open(paths, purpose, |_| Box::new(drop)).unwrap();
            let passes = [0, 1].map(|_| input.run(corrected).unwrap());
            assert_eq!(passes[0], passes[1]);
            passes
        });
        assert_eq!(one, both);
    }
}

/// As text, since a NaN is not equal to itself.
fn corrected(input: &mut Input) -> Result<Vec<String>, ReadError> {
    let mut all = Vec::new();
    let counts =
        input.read(&mut |_, spans| all.extend(spans.iter().map(|it| format!("{it:?}"))))?;
    assert_eq!(counts.exported, all.len() as u64);
    Ok(all)
}

/// The same for spans that are well formed but make no sense, which bytes alone seldom reach.
pub fn spans(input: &[u8]) {
    let mut dice = Dice(input);
    let resources = [0, 1].map(|_| Arc::new(Resource { attributes: attributes(&mut dice) }));
    let (mut batches, mut counts) = (Vec::new(), Counts::default());
    while !dice.is_empty() {
        batches.push((Arc::clone(&resources[dice.below(2)]), vec![Box::new(span(&mut dice))]));
        counts.exported += 1;
    }
    consumers::check(&batches, &counts, input.len());

    let (mut dice, mut builder) = (Dice(input), MessageBuilder::<Protobuf>::default());
    while !dice.is_empty() {
        builder.push(&span_of_a_part(&mut dice));
    }
    check_corrections(&builder.finish(&resources[0], Vec::new()).bytes);
}

/// Like those of a split trace, but with parts and ancestors that may form cycles.
fn span_of_a_part(dice: &mut Dice<'_>) -> Span {
    let [context, link, origin] = [0; 3].map(|_| {
        SpanContext::new((dice.below(4) as u128) << 64 | 1, 1 + dice.below(6) as u64, true)
    });
    let origin = Value::Text(format!("{:032x}", origin.trace_id()).into());
    Span {
        context,
        parent: dice.below(7) as u64,
        name: dice
            .pick(&[keys::PART_ROOT, keys::PART_FORWARD_LINK, keys::PART_PLACEHOLDER, "a"])
            .into(),
        start: dice.number(NOW),
        end: dice.number(NOW),
        attributes: vec![(keys::TRACE_ORIGIN.into(), origin)],
        links: vec![Link { context: link, ..Link::default() }; dice.below(2)],
        ..Span::default()
    }
}

pub const NOW: u64 = 1_700_000_000_000_000_000;

fn span(dice: &mut Dice<'_>) -> Span {
    let known = |key: &'static str, value: &'static str| (key.into(), Value::Text(value.into()));
    let (scope, first) = match dice.below(8) {
        0 | 1 => ("kernspan.gpu".into(), Some(known("gpu.op", dice.pick(&["kernel", "copy"])))),
        2 => {
            ("kernspan.api".into(), Some(known("gpu.call", dice.pick(&["launch", "wait", "poll"]))))
        }
        3 | 4 => ("a::phases".into(), None),
        5 => (keys::HOST_SCOPE.into(), None),
        _ => (name(dice), None),
    };
    let [start, end] = [0, 1].map(|_| dice.number(NOW));
    let mut span = Span {
        context: context(dice),
        parent: dice.below(9) as u64,
        scope,
        name: name(dice),
        start,
        end: end.max(start),
        thread: dice.below(3) as u32,
        attributes: attributes(dice),
        ..Span::default()
    };
    if span.scope == keys::HOST_SCOPE {
        make_stall(&mut span, dice);
    }
    // The readers keep this one apart.
    span.attributes.retain(|(key, _)| key != "thread.id");
    first.into_iter().for_each(|it| _ = set_attribute(&mut span.attributes, it));
    for _ in 0..dice.below(3) {
        match dice.below(3) {
            0 => span.error = Some(name(dice)),
            1 => span.links.push(Link::because(dice.pick(&["member", "step"]), context(dice))),
            _ => {
                let (name, time, attributes) = (name(dice), dice.number(NOW), attributes(dice));
                span.events.push(Event { name, time, attributes, dropped_attributes: 0 });
            }
        }
    }
    span
}

pub fn make_stall(span: &mut Span, dice: &mut Dice<'_>) {
    let stall = Stall {
        count: dice.number(0),
        is_shared: dice.below(4) == 0,
        detail: name(dice),
        stack: name(dice),
        culprit: (dice.below(2) == 0).then(|| context(dice)),
        ..Stall::new(dice.pick(&StallKind::ALL), name(dice), dice.number(0))
    };
    let others = std::mem::take(&mut span.attributes);
    stall.write_on(span);
    others.into_iter().for_each(|it| _ = set_attribute(&mut span.attributes, it));
}

fn context(dice: &mut Dice<'_>) -> SpanContext {
    SpanContext::new(1 + dice.below(8) as u128, 1 + dice.below(8) as u64, true)
}

fn name(dice: &mut Dice<'_>) -> Text {
    String::from_utf8_lossy(dice.name()).into_owned().into()
}

fn attributes(dice: &mut Dice<'_>) -> Vec<Attribute> {
    let mut attributes = Vec::new();
    for _ in 0..dice.below(5) {
        let key = name(dice);
        let value = match dice.below(12) {
            0 => Value::Bool(true),
            1 => Value::Float(f64::from_bits(dice.number(f64::MAX.to_bits()))),
            2 | 3 => Value::Text(name(dice)),
            4 => Value::Triple([dice.number(0) as u32; 3]),
            5 => Value::List(vec![Value::Empty, Value::Bytes(dice.text().into())]),
            _ => Value::Int(dice.number(0) as i64),
        };
        set_attribute(&mut attributes, (key, value));
    }
    attributes
}
