//! OTLP protobuf, decoded straight into spans that are used again.

use std::io::{BufReader, Read};

use kernspan_model::{Attribute, Event, Link, Span, Text, Value};

use super::batch::{self, Batch, Loose, Names, owned};
use super::error::Stop;
use super::limits::{MAX_ITEMS, MAX_MESSAGE_BYTES, MAX_NESTING, TOO_DEEP, TOO_MANY};
use super::wire::Field::{Bytes, Fixed32, Fixed64, Varint};
use super::wire::{self, Fault, each_message, fault};

/// Reads requests that each follow their length.
pub(super) fn read_framed(input: impl Read, batch: &mut Batch<'_>) -> Result<(), Stop> {
    let (mut input, mut decoder) = (Input::new(input), Decoder::default());
    loop {
        let len = match *input.take(4)? {
            [] => return input.end(),
            [a, b, c, d] => u32::from_be_bytes([a, b, c, d]),
            _ => return Err(Stop::CutShort),
        };
        input.message(len.into(), |request, is_cut| {
            each_message(request, is_cut, 1, |it, is_cut| decoder.resource_spans(it, is_cut, batch))
        })?;
    }
}

/// Reads one request, a resource at a time, or answers of Tempo. That of its API v1 is laid out like
/// a request. That of v2 has such a message as field 1, and then metrics, a status and its reason.
pub(super) fn read_bare(input: impl Read, batch: &mut Batch<'_>) -> Result<(), Stop> {
    let (mut input, mut decoder) = (Input::new(input), Decoder::default());
    let (spans_before, mut may_be_v2, mut is_v2) = (batch.count(), false, false);
    let (mut is_partial, mut reason) = (false, "a part of the trace is missing".into());
    while let Some(&tag) = input.take(1)?.first() {
        // Fields 2 to 15, as numbers or with a length: a later Tempo may add some.
        let is_of_envelope = (0x10..0x80).contains(&tag) && matches!(tag & 7, 0 | 2);
        if tag != b'\n' && !(may_be_v2 && is_of_envelope) {
            return Err(invalid(input.offset - 1, "a resource's spans are expected"));
        }
        is_v2 |= tag != b'\n';
        let number = input.varint()?;
        if tag & 7 == 0 {
            is_partial |= tag == 0x18 && number == 1;
            continue;
        }
        input.message(number, |message, is_cut| {
            match tag {
                b'\n' if is_request(message, is_cut) => {
                    may_be_v2 = true;
                    each_message(message, is_cut, 1, |it, is_cut| {
                        decoder.resource_spans(it, is_cut, batch)
                    })?;
                }
                b'\n' => {
                    may_be_v2 = message.is_empty();
                    decoder.resource_spans(message, is_cut, batch)?;
                }
                0x22 => reason = owned(message),
                _ => {}
            }
            Ok(())
        })?;
    }
    input.end()?;
    match is_partial {
        true => Err(Stop::Partial(format!("the server said \"{reason:.200}\""))),
        false if is_v2 && batch.count() == spans_before => Err(Stop::EmptyAnswer),
        false => Ok(()),
    }
}

/// Whether it is a request rather than one resource's spans. In the one, field 1 has a message as
/// its field 2: a scope's spans. In the other, field 1 is a resource, whose field 2 is a number.
fn is_request(message: &[u8], is_cut: bool) -> bool {
    let mut has_scope = false;
    // The decoder will meet any fault again, and report it.
    let _ = each_message(message, is_cut, 1, |first, is_cut| {
        each_message(first, is_cut, 2, |_, _| {
            has_scope = true;
            Ok(())
        })
    });
    has_scope
}

fn invalid(offset: u64, cause: &str) -> Stop {
    Stop::Invalid(format!("not OTLP protobuf at byte {offset}: {cause}"))
}

struct Input<R> {
    reader: BufReader<R>,
    buffer: Vec<u8>,
    offset: u64,
    /// Whether the compressed stream around it is cut short.
    is_cut: bool,
}

impl<R: Read> Input<R> {
    fn new(reader: R) -> Self {
        Self { reader: BufReader::new(reader), buffer: Vec::new(), offset: 0, is_cut: false }
    }

    /// The next `len` bytes, or as many as there are.
    fn take(&mut self, len: u64) -> Result<&[u8], Stop> {
        self.buffer.clear();
        match self.reader.by_ref().take(len).read_to_end(&mut self.buffer).map_err(Stop::from) {
            Ok(_) => {}
            Err(Stop::CutShort) => self.is_cut = true,
            Err(invalid) => return Err(invalid),
        }
        self.offset += self.buffer.len() as u64;
        Ok(&self.buffer)
    }

    fn varint(&mut self) -> Result<u64, Stop> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.take(1)?.first().ok_or(Stop::CutShort)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Ok(value)
    }

    fn end(&self) -> Result<(), Stop> {
        if self.is_cut { Err(Stop::CutShort) } else { Ok(()) }
    }

    fn message(
        &mut self,
        len: u64,
        decode: impl FnOnce(&[u8], bool) -> Result<(), Fault>,
    ) -> Result<(), Stop> {
        let offset = self.offset;
        if len > MAX_MESSAGE_BYTES as u64 {
            let limit = MAX_MESSAGE_BYTES >> 20;
            let cause = format!("the message at byte {offset} has {len} bytes");
            return Err(Stop::Invalid(format!("{cause}, and the limit is {limit} MiB")));
        }
        let message = self.take(len)?;
        let is_cut = (message.len() as u64) < len;
        decode(message, is_cut).map_err(|Fault { address, cause }| {
            invalid(offset + address.saturating_sub(message.as_ptr().addr()) as u64, cause)
        })?;
        if is_cut { Err(Stop::CutShort) } else { Ok(()) }
    }
}

/// Runs the arm that matches each field of a message. Fields that none matches are unknown.
macro_rules! fields {
    ($message:expr, { $($pattern:pat => $arm:expr),+ $(,)? }) => {{
        let mut rest: &[u8] = $message;
        while !rest.is_empty() {
            match wire::next(&mut rest)? {
                $($pattern => $arm,)+
                _ => {}
            }
        }
    }};
}

#[derive(Default)]
struct Decoder {
    names: Names,
    /// Of the span or resource that is being decoded.
    items: usize,
}

impl Decoder {
    /// Fields may come in any order, so this and the next look for their first before the second.
    fn resource_spans(
        &mut self,
        message: &[u8],
        is_cut: bool,
        batch: &mut Batch<'_>,
    ) -> Result<(), Fault> {
        let mut attributes = Vec::new();
        self.items = 0;
        each_message(message, is_cut, 1, |resource, is_cut| {
            if !is_cut {
                fields!(resource, { (1, Bytes(pair)) => attributes.push(self.attribute(pair, 0)?) });
            }
            Ok(())
        })?;
        batch.set_resource(attributes);
        each_message(message, is_cut, 2, |it, is_cut| self.scope_spans(it, is_cut, batch))
    }

    fn scope_spans(
        &mut self,
        message: &[u8],
        is_cut: bool,
        batch: &mut Batch<'_>,
    ) -> Result<(), Fault> {
        let (mut name, mut version) = <(Text, Text)>::default();
        each_message(message, is_cut, 1, |scope, is_cut| {
            if !is_cut {
                fields!(scope, {
                    (1, Bytes(text)) => name = self.names.text(text),
                    (2, Bytes(text)) => version = self.names.text(text),
                });
            }
            Ok(())
        })?;
        each_message(message, is_cut, 2, |message, is_cut| {
            if !is_cut {
                let span = batch.place();
                span.scope.clone_from(&name);
                self.span(message, &version, span)?;
                batch.commit(self.items + message.len() / 64);
            }
            Ok(())
        })
    }

    #[inline]
    fn span(&mut self, message: &[u8], version: &Text, span: &mut Span) -> Result<(), Fault> {
        let mut loose = Loose::default();
        (loose.extras.kind, loose.extras.scope_version) = (0, version.clone());
        (span.parent, span.start, span.end, span.thread, self.items) = (0, 0, 0, 0, 0);
        (span.name, span.trace_state) = Default::default();
        span.attributes.clear();
        span.events.clear();
        span.links.clear();
        fields!(message, {
            (1, Bytes(bytes)) => loose.trace_id = u128::from_be_bytes(id(bytes)?),
            (2, Bytes(bytes)) => loose.span_id = u64::from_be_bytes(id(bytes)?),
            (3, Bytes(text)) => span.trace_state = text.into(),
            (4, Bytes(bytes)) => span.parent = u64::from_be_bytes(id(bytes)?),
            (5, Bytes(text)) => span.name = self.names.text(text),
            (6, Varint(kind)) => loose.extras.kind = kind as u8,
            (7, Fixed64(time)) => span.start = time,
            (8, Fixed64(time)) => span.end = time,
            (9, Bytes(pair)) => match thread_id(pair) {
                Some(thread) => span.thread = thread,
                None => {
                    let (key, value) = self.attribute(pair, 0)?;
                    batch::add_attribute(span, key, value);
                }
            },
            (10, Varint(count)) => loose.extras.dropped_attributes = count as u32,
            (11, Bytes(event)) => span.events.push(self.event(event)?),
            (12, Varint(count)) => loose.extras.dropped_events = count as u32,
            (13, Bytes(link)) => span.links.push(self.link(link)?),
            (14, Varint(count)) => loose.extras.dropped_links = count as u32,
            (15, Bytes(status)) => fields!(status, {
                (2, Bytes(text)) => loose.status_message = owned(text),
                (3, Varint(code)) => loose.status_code = code,
            }),
            (16, Fixed32(flags)) => loose.flags = flags,
        });
        loose.apply(span).map_err(|cause| fault(message, cause))
    }

    fn event(&mut self, message: &[u8]) -> Result<Event, Fault> {
        self.count_item(message)?;
        let mut event = Event::default();
        fields!(message, {
            (1, Fixed64(time)) => event.time = time,
            (2, Bytes(text)) => event.name = self.names.text(text),
            (3, Bytes(pair)) => event.attributes.push(self.rare_attribute(pair, 0)?),
            (4, Varint(count)) => event.dropped_attributes = count as u32,
        });
        Ok(event)
    }

    fn link(&mut self, message: &[u8]) -> Result<Link, Fault> {
        self.count_item(message)?;
        let (mut link, mut trace_id, mut span_id, mut flags) = (Link::default(), 0, 0, 0);
        fields!(message, {
            (1, Bytes(bytes)) => trace_id = u128::from_be_bytes(id(bytes)?),
            (2, Bytes(bytes)) => span_id = u64::from_be_bytes(id(bytes)?),
            (3, Bytes(text)) => link.trace_state = text.into(),
            (4, Bytes(pair)) => link.attributes.push(self.rare_attribute(pair, 0)?),
            (5, Varint(count)) => link.dropped_attributes = count as u32,
            (6, Fixed32(bits)) => flags = bits,
        });
        link.context = batch::context(trace_id, span_id, flags);
        Ok(link)
    }

    #[inline(always)]
    fn count_item(&mut self, at: &[u8]) -> Result<(), Fault> {
        self.items += 1;
        match self.items {
            0..=MAX_ITEMS => Ok(()),
            _ => Err(fault(at, TOO_MANY)),
        }
    }

    #[inline(always)]
    fn attribute(&mut self, pair: &[u8], depth: usize) -> Result<Attribute, Fault> {
        let (mut key, mut value) = (&pair[..0], &pair[..0]);
        fields!(pair, { (1, Bytes(text)) => key = text, (2, Bytes(any)) => value = any });
        // The texts that describe device work come from a small set.
        Ok((self.names.text(key), self.value(value, key.starts_with(b"gpu."), depth)?))
    }

    #[inline(never)]
    fn rare_attribute(&mut self, pair: &[u8], depth: usize) -> Result<Attribute, Fault> {
        self.attribute(pair, depth)
    }

    #[inline(always)]
    fn value(&mut self, any: &[u8], repeats: bool, depth: usize) -> Result<Value, Fault> {
        self.count_item(any)?;
        let mut value = Value::Empty;
        fields!(any, {
            (1, Bytes(text)) => {
                value = Value::Text(if repeats { self.names.text(text) } else { owned(text) })
            },
            (2, Varint(flag)) => value = Value::Bool(flag != 0),
            (3, Varint(number)) => value = Value::Int(number as i64),
            (4, Fixed64(bits)) => value = Value::Float(f64::from_bits(bits)),
            (5, Bytes(items)) => value = self.list(items, deeper(items, depth)?)?,
            (6, Bytes(pairs)) => value = self.map(pairs, deeper(pairs, depth)?)?,
            (7, Bytes(data)) => value = Value::Bytes(data.to_vec()),
        });
        Ok(value)
    }

    #[inline(never)]
    fn list(&mut self, message: &[u8], depth: usize) -> Result<Value, Fault> {
        if let Some(triple) = triple(message) {
            return Ok(Value::Triple(triple));
        }
        let mut items = Vec::new();
        fields!(message, { (1, Bytes(any)) => items.push(self.value(any, false, depth)?) });
        Ok(batch::list(items))
    }

    #[inline(never)]
    fn map(&mut self, message: &[u8], depth: usize) -> Result<Value, Fault> {
        let mut entries = Vec::new();
        fields!(message, { (1, Bytes(pair)) => entries.push(self.rare_attribute(pair, depth)?) });
        Ok(Value::Map(entries))
    }
}

fn deeper(at: &[u8], depth: usize) -> Result<usize, Fault> {
    match depth {
        0..MAX_NESTING => Ok(depth + 1),
        _ => Err(fault(at, TOO_DEEP)),
    }
}

/// Nearly every host span has this attribute, so its usual encoding is matched directly.
#[inline(always)]
fn thread_id(pair: &[u8]) -> Option<u32> {
    let [len, 0x18, digits @ ..] = pair.strip_prefix(b"\x0a\x09thread.id\x12")? else {
        return None;
    };
    let mut digits = Some(digits).filter(|it| usize::from(*len) == it.len() + 1)?;
    let id = u32::try_from(wire::varint(&mut digits).ok()?).ok()?;
    (id != 0 && digits.is_empty()).then_some(id)
}

/// Each kernel has two of these, which are read with no allocation.
fn triple(mut list: &[u8]) -> Option<[u32; 3]> {
    let mut item = || match wire::next(&mut list).ok()? {
        (1, Bytes([0x18, digits @ ..])) => {
            let mut digits = digits;
            u32::try_from(wire::varint(&mut digits).ok()?).ok().filter(|_| digits.is_empty())
        }
        _ => None,
    };
    let triple = [item()?, item()?, item()?];
    list.is_empty().then_some(triple)
}

/// An empty id is zero.
#[inline(always)]
fn id<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Fault> {
    match bytes.try_into() {
        Ok(id) => Ok(id),
        Err(_) if bytes.is_empty() => Ok([0; N]),
        Err(_) => Err(fault(bytes, "a trace id must have 16 bytes, and a span id 8")),
    }
}
