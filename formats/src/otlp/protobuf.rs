//! OTLP protobuf, written straight into the buffer. Going through generated structs costs twenty
//! times as much.

use std::ops::Range;

use kernspan_model::{Attribute, Event, Parentage, Resource, Span, Value, keys};

use super::message::{Format, Scope, flags};

/// The binary encoding.
pub struct Protobuf;

const fn varint_tag(field: u8) -> u8 {
    field << 3
}

const fn fixed64_tag(field: u8) -> u8 {
    field << 3 | 1
}

const fn bytes_tag(field: u8) -> u8 {
    field << 3 | 2
}

const fn fixed32_tag(field: u8) -> u8 {
    field << 3 | 5
}

/// Field 16 of a span, a fixed32.
const FLAGS_TAG: [u8; 2] = [0x85, 0x01];
/// The tag and the length before a span.
const SPAN_PREFIX: usize = 3;
/// OpenTelemetry's own exporters write it too.
const UNSET_STATUS: [u8; 2] = [bytes_tag(15), 0];
const STATUS_OK: u8 = 1;
const STATUS_ERROR: u8 = 2;

impl Format for Protobuf {
    #[inline(always)]
    fn span(list: &mut Vec<u8>, span: &Span) {
        let body = list.len() + SPAN_PREFIX;
        head(list, span);
        bytes(list, 5, span.name.as_bytes());
        if span.is_bare() && span.extras.is_none() && span.trace_state.is_empty() {
            list.extend_from_slice(&UNSET_STATUS);
        } else {
            tail(list, span);
        }
        let len = list.len() - body;
        if len < 1 << 14 {
            list[body - 2..body].copy_from_slice(&padded_varint::<2>(len as u32));
        } else {
            list.remove(body - 1);
            widen_length(list, body - 1, len);
        }
    }

    fn request<'a>(
        out: &mut Vec<u8>,
        resource: &Resource,
        scopes: impl Iterator<Item = (&'a Scope, &'a [u8])> + Clone,
    ) {
        // Lengths are worked out first here, so that the large lists are copied only once.
        let mut head = Vec::new();
        nested(&mut head, 1, |out| attribute_list(out, 1, &resource.attributes));
        let scope_len = |scope: &Scope, list: &[u8]| {
            let version = if scope.version.is_empty() { 0 } else { field_len(scope.version.len()) };
            field_len(field_len(scope.name.len()) + version) + list.len()
        };
        let scopes_len: usize =
            scopes.clone().map(|(scope, list)| field_len(scope_len(scope, list))).sum();
        length_prefix(out, 1, head.len() + scopes_len);
        out.extend_from_slice(&head);
        for (scope, list) in scopes {
            length_prefix(out, 2, scope_len(scope, list));
            nested(out, 1, |out| {
                bytes(out, 1, scope.name.as_bytes());
                text_if_any(out, 2, &scope.version);
            });
            out.extend_from_slice(list);
        }
    }
}

/// A varint may be longer than it need be. One of a fixed size keeps what follows it in its place.
#[inline(always)]
fn padded_varint<const N: usize>(value: u32) -> [u8; N] {
    let digit = |index: usize| {
        (value << index) & (0x7f << (8 * index)) | u32::from(index + 1 < N) << (8 * index + 7)
    };
    let word: u32 = (0..N).fold(0, |word, index| word | digit(index));
    std::array::from_fn(|index| word.to_le_bytes()[index])
}

/// The room for a span's length, and the fields of a fixed size: ids, kind, times, flags and thread.
#[inline(always)]
fn head(out: &mut Vec<u8>, span: &Span) {
    const PARENT: usize = 57;
    const THREAD: usize = 67;
    const TEMPLATE: [u8; 87] = {
        let mut head = [0; 87];
        head[0] = bytes_tag(2);
        (head[3], head[4]) = (bytes_tag(1), 16);
        (head[21], head[22]) = (bytes_tag(2), 8);
        (head[31], head[33], head[42]) = (varint_tag(6), fixed64_tag(7), fixed64_tag(8));
        [head[51], head[52]] = FLAGS_TAG;
        (head[PARENT], head[PARENT + 1]) = (bytes_tag(4), 8);
        // Field 9, with the key as field 1 and, inside field 2, an integer as field 3.
        head.split_at_mut(THREAD)
            .1
            .copy_from_slice(b"\x4a\x12\x0a\x09thread.id\x12\x05\x18\0\0\0\0");
        head
    };
    // It is filled in where it lies: a copy of bytes that have just been written would stall.
    let start = out.len();
    out.extend_from_slice(&TEMPLATE);
    let head = &mut out[start..][..TEMPLATE.len()];
    head[5..21].copy_from_slice(&span.context.trace_id().to_be_bytes());
    head[23..31].copy_from_slice(&span.context.span.to_be_bytes());
    head[32] = span.extras().kind & 0x7f;
    head[34..42].copy_from_slice(&span.start.to_le_bytes());
    head[43..51].copy_from_slice(&span.end.to_le_bytes());
    let is_remote = span.parentage == Parentage::Remote;
    head[53..PARENT].copy_from_slice(&flags(&span.context, is_remote).to_le_bytes());
    head[PARENT + 2..THREAD].copy_from_slice(&span.parent.to_be_bytes());
    head[THREAD + 16..].copy_from_slice(&padded_varint::<4>(span.thread));
    if !(1..1 << 28).contains(&span.thread) {
        out.truncate(start + THREAD);
        if span.thread != 0 {
            large_thread_id(out, span.thread);
        }
    }
    if span.parent == 0 {
        cut_out(out, start + PARENT..start + THREAD);
    }
}

#[cold]
fn large_thread_id(out: &mut Vec<u8>, thread: u32) {
    attribute_list(out, 9, &[(keys::THREAD_ID.into(), Value::Int(thread.into()))]);
}

#[inline(never)]
fn cut_out(out: &mut Vec<u8>, range: Range<usize>) {
    out.drain(range);
}

#[inline(never)]
fn tail(out: &mut Vec<u8>, span: &Span) {
    text_if_any(out, 3, &span.trace_state);
    attribute_list(out, 9, &span.attributes);
    if span.events.is_empty()
        && span.links.is_empty()
        && span.error.is_none()
        && span.extras.is_none()
    {
        out.extend_from_slice(&UNSET_STATUS);
    } else {
        rare_part(out, span);
    }
}

#[inline(never)]
fn rare_part(out: &mut Vec<u8>, span: &Span) {
    let extras = span.extras();
    count_if_any(out, 10, extras.dropped_attributes);
    for Event { name, time, attributes: list, dropped_attributes } in &span.events {
        nested(out, 11, |out| {
            out.push(fixed64_tag(1));
            out.extend_from_slice(&time.to_le_bytes());
            bytes(out, 2, name.as_bytes());
            attribute_list(out, 3, list);
            count_if_any(out, 4, *dropped_attributes);
        });
    }
    count_if_any(out, 12, extras.dropped_events);
    for link in &span.links {
        nested(out, 13, |out| {
            bytes(out, 1, &link.context.trace_id().to_be_bytes());
            bytes(out, 2, &link.context.span.to_be_bytes());
            text_if_any(out, 3, &link.trace_state);
            attribute_list(out, 4, &link.attributes);
            count_if_any(out, 5, link.dropped_attributes);
            out.push(fixed32_tag(6));
            out.extend_from_slice(&flags(&link.context, link.context.remote).to_le_bytes());
        });
    }
    count_if_any(out, 14, extras.dropped_links);
    nested(out, 15, |out| match &span.error {
        Some(message) => {
            bytes(out, 2, message.as_bytes());
            out.extend_from_slice(&[varint_tag(3), STATUS_ERROR]);
        }
        None if extras.is_ok => out.extend_from_slice(&[varint_tag(3), STATUS_OK]),
        None => {}
    });
}

fn text_if_any(out: &mut Vec<u8>, field: u8, text: &str) {
    if !text.is_empty() {
        bytes(out, field, text.as_bytes());
    }
}

fn count_if_any(out: &mut Vec<u8>, field: u8, count: u32) {
    if count > 0 {
        out.push(varint_tag(field));
        varint(out, count.into());
    }
}

#[inline(never)]
fn attribute_list(out: &mut Vec<u8>, field: u8, attributes: &[Attribute]) {
    for (key, value) in attributes {
        // Only text is often long, and its lengths are known beforehand.
        if let Value::Text(text) = value {
            let value_len = field_len(text.len());
            length_prefix(out, field, field_len(key.len()) + field_len(value_len));
            bytes(out, 1, key.as_bytes());
            length_prefix(out, 2, value_len);
            bytes(out, 1, text.as_bytes());
        } else {
            nested(out, field, |out| {
                bytes(out, 1, key.as_bytes());
                nested(out, 2, |out| any_value(out, value));
            });
        }
    }
}

#[inline(always)]
fn any_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Text(text) => bytes(out, 1, text.as_bytes()),
        Value::Bool(flag) => out.extend_from_slice(&[varint_tag(2), u8::from(*flag)]),
        Value::Int(number) => {
            out.push(varint_tag(3));
            varint(out, *number as u64);
        }
        Value::Float(number) => {
            out.push(fixed64_tag(4));
            out.extend_from_slice(&number.to_le_bytes());
        }
        Value::List(items) => list(out, items),
        Value::Map(entries) => nested(out, 6, |out| attribute_list(out, 1, entries)),
        Value::Bytes(data) => bytes(out, 7, data),
        Value::Empty => {}
        Value::Triple(numbers) => nested(out, 5, |out| {
            for number in numbers.map(u64::from) {
                out.extend_from_slice(&[bytes_tag(1), 1 + varint_len(number) as u8, varint_tag(3)]);
                varint(out, number);
            }
        }),
    }
}

/// Apart, so that the recursion does not keep [`any_value`] from being inlined.
#[inline(never)]
fn list(out: &mut Vec<u8>, items: &[Value]) {
    nested(out, 5, |out| items.iter().for_each(|item| nested(out, 1, |out| any_value(out, item))));
}

/// Leaves one byte for the length, and moves the body in the rarer case that it needs more.
#[inline(always)]
fn nested(out: &mut Vec<u8>, field: u8, body: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[bytes_tag(field), 0]);
    let start = out.len();
    body(out);
    let len = out.len() - start;
    out[start - 1] = len as u8;
    if len >= 0x80 {
        widen_length(out, start, len);
    }
}

/// Makes room for a length of several bytes, where one was reserved before `start`.
pub fn widen_length(out: &mut Vec<u8>, start: usize, len: usize) {
    let width = varint_len(len as u64);
    out.resize(out.len() + width - 1, 0);
    out.copy_within(start..start + len, start + width - 1);
    for (index, byte) in out[start - 1..][..width].iter_mut().enumerate() {
        *byte = (len >> (7 * index)) as u8 & 0x7f | if index + 1 < width { 0x80 } else { 0 };
    }
}

#[inline(always)]
fn bytes(out: &mut Vec<u8>, field: u8, bytes: &[u8]) {
    length_prefix(out, field, bytes.len());
    out.extend_from_slice(bytes);
}

#[inline(always)]
fn length_prefix(out: &mut Vec<u8>, field: u8, len: usize) {
    if len < 0x80 {
        out.extend_from_slice(&[bytes_tag(field), len as u8]);
    } else {
        out.push(bytes_tag(field));
        varint(out, len as u64);
    }
}

#[inline(always)]
fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
fn varint_len(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
fn field_len(body: usize) -> usize {
    if body < 0x80 { 2 + body } else { 1 + varint_len(body as u64) + body }
}
