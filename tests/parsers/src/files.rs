//! Trace files, and the spans that one could hold.

use std::io::Write;
use std::sync::Arc;

use kernspan_model::{Attribute, Counts, Event, Link, Resource, Span, Text, Value, set_attribute};
use kernspan_probe::SpanContext;

use crate::consumers::{self, path_of, read};
use crate::dice::Dice;

/// Any file gives spans that every command can take, or an error that a terminal can show.
pub fn trace_file(input: &[u8]) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).unwrap();
    match read(&path_of(&file)) {
        Ok((batches, counts)) => consumers::check(&batches, &counts, input.len()),
        Err(message) => assert!(!message.contains(char::is_control), "{message:?}"),
    }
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
}

const NOW: u64 = 1_700_000_000_000_000_000;

fn span(dice: &mut Dice<'_>) -> Span {
    let known = |key: &'static str, value: &'static str| (key.into(), Value::Text(value.into()));
    let (scope, first) = match dice.below(8) {
        0 | 1 => ("kernspan.gpu".into(), Some(known("gpu.op", dice.pick(&["kernel", "copy"])))),
        2 => {
            ("kernspan.api".into(), Some(known("gpu.call", dice.pick(&["launch", "wait", "poll"]))))
        }
        3 | 4 => ("a::phases".into(), None),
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
