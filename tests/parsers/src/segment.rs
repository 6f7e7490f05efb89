//! Shared memory, through the reader and the assembler.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use kernspan_engine::step_through;
use kernspan_model::{Counts, Resource, Sink, Span};
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::reader::FuzzWriter;

use crate::consumers::{self, Batch};
use crate::dice::Dice;

struct Collector(Sender<Batch>);

impl Sink for Collector {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.0.send((Arc::clone(resource), spans.to_vec())).unwrap();
    }

    fn shutdown(&mut self, _: &Counts, _: Instant) {}
}

/// Whatever a process writes, the engine ends, counts each span that it exports, and exports only
/// spans that OTLP allows.
pub fn segment(input: &[u8]) {
    let (mut writer, reader) = FuzzWriter::new().unwrap();
    let (seed, base) = (reader.seed(), monotonic_ns().saturating_sub(30_000_000_000));
    let (mut dice, mut thread, mut ids) = (Dice(input), 0, vec![0]);
    let write = || {
        while !dice.is_empty() {
            match dice.byte() {
                tag @ 0..0x80 => {
                    let [flags, a, b] = [16, 4, 8].map(|limit| dice.below(limit) as u64);
                    let tag = tag.checked_sub(1).map_or(0, |tag| tag % 18 + 1);
                    let head = u64::from(tag) | flags << 8 | a << 16 | b << 40;
                    let serial = writer.write(thread, [head, dice.number(base)]);
                    ids.extend(serial.map(|serial| seed.context(serial, None).span));
                }
                0x80..0xc0 => drop(writer.write(thread, [dice.number(base), dice.number(base)])),
                0xc0..0xd0 => drop(writer.write(thread, [dice.pick(&ids), dice.number(base)])),
                0xd0..0xe0 => {
                    let name = dice.name();
                    writer.add_name_word(name.len() as u64);
                    for part in name.chunks(8) {
                        let word = part.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
                        writer.add_name_word(word);
                    }
                }
                choice @ 0xe0..0xe8 => thread = choice.into(),
                0xe8..0xec => writer.next_chunk(thread, dice.number(base)),
                0xec..0xee => writer.end_thread(thread),
                0xee => writer.add_name_word(dice.number(base)),
                0xef..0xf8 => {
                    writer.overwrite(dice.below(256), dice.byte().into(), dice.number(base))
                }
                _ => return Some(base + (u64::from(dice.byte()) << 27)),
            }
        }
        None
    };
    let (sender, batches) = mpsc::channel();
    let counts = step_through(reader, Box::new(Collector(sender)), write);
    let batches = Vec::from_iter(batches);
    let spans = || batches.iter().flat_map(|(_, spans)| spans);
    assert_eq!(spans().count() as u64, counts.exported, "{counts}");
    for span in spans() {
        assert!(span.context.valid().is_some() && span.start <= span.end, "{span:?}");
    }
    consumers::check(&batches, &counts, input.len());
}
