//! OTLP protobuf, written straight into the buffer. Going through generated structs costs twenty
//! times as much.

use std::ops::Range;

use kernspan_model::{Attribute, Event, Parentage, Resource, Sibling, Span, Value, keys};

use super::message::{Format, Scope, flags, siblings_one_by_one};
use crate::protobuf::{BYTES, FIXED32, FIXED64, Fields, VARINT, varint_len, widen_length};

/// The binary encoding.
pub struct Protobuf;

/// For fields below 16.
const fn tag(field: u32, wire_type: u32) -> u8 {
    (field << 3 | wire_type) as u8
}

/// Field 16 of a span, a fixed32.
const FLAGS_TAG: [u8; 2] = [0x85, 0x01];
/// The tag and the length before a span.
const SPAN_PREFIX: usize = 3;
/// The length of what [`head`] writes for a span with a parent and a usual thread.
const HEAD: usize = 87;
/// OpenTelemetry's own exporters write it too.
const UNSET_STATUS: [u8; 2] = [tag(15, BYTES), 0];
const STATUS_OK: u64 = 1;
const STATUS_ERROR: u64 = 2;

impl Format for Protobuf {
    #[inline(always)]
    fn span(list: &mut Vec<u8>, span: &Span) {
        let body = list.len() + SPAN_PREFIX;
        head(list, span);
        list.text(5, &span.name);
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

    /// Each is a copy of the last, in which only what differs is written.
    fn siblings(list: &mut Vec<u8>, last: &mut Span, siblings: &[Sibling]) {
        const NAME: usize = HEAD + 2;
        if !has_usual_thread(last) || last.parent == 0 || siblings.is_empty() {
            return siblings_one_by_one::<Self>(list, last, siblings);
        }
        let mut template = [0; NAME];
        let last_start = list.len() - (NAME + last.name.len() + UNSET_STATUS.len());
        template.copy_from_slice(&list[last_start..][..NAME]);
        for Sibling { id, name, start, end } in siblings {
            let at = list.len();
            list.extend_from_slice(&template);
            let head = &mut list[at..][..NAME];
            let len = NAME - SPAN_PREFIX + name.len() + UNSET_STATUS.len();
            head[1..SPAN_PREFIX].copy_from_slice(&padded_varint::<2>(len as u32));
            write_id_and_times(head, *id, [*start, *end]);
            head[NAME - 1] = name.len() as u8;
            list.raw(name.as_bytes()).raw(&UNSET_STATUS);
        }
    }

    fn request<'a>(
        out: &mut Vec<u8>,
        resource: &Resource,
        scopes: impl Iterator<Item = (&'a Scope, usize)> + Clone,
        mut next_list: impl FnMut(&mut Vec<u8>),
    ) {
        // Lengths are worked out first here, so that the large lists need not be moved.
        let mut head = Vec::new();
        head.nested(1, |out| attribute_list::<1>(out, &resource.attributes));
        let scope_len = |scope: &Scope, list: usize| {
            let version = if scope.version.is_empty() { 0 } else { field_len(scope.version.len()) };
            field_len(field_len(scope.name.len()) + version) + list
        };
        let scopes_len: usize =
            scopes.clone().map(|(scope, list)| field_len(scope_len(scope, list))).sum();
        out.length(1, head.len() + scopes_len).raw(&head);
        for (scope, list) in scopes {
            out.length(2, scope_len(scope, list));
            out.nested(1, |out| text_if_any(out.text(1, &scope.name), 2, &scope.version));
            next_list(out);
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
    const TEMPLATE: [u8; HEAD] = {
        let mut head = [0; HEAD];
        head[0] = tag(2, BYTES);
        (head[3], head[4]) = (tag(1, BYTES), 16);
        (head[21], head[22]) = (tag(2, BYTES), 8);
        (head[31], head[33], head[42]) = (tag(6, VARINT), tag(7, FIXED64), tag(8, FIXED64));
        [head[51], head[52]] = FLAGS_TAG;
        (head[PARENT], head[PARENT + 1]) = (tag(4, BYTES), 8);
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
    write_id_and_times(head, span.context.span, [span.start, span.end]);
    head[32] = span.extras().kind & 0x7f;
    let is_remote = span.parentage == Parentage::Remote;
    head[53..PARENT].copy_from_slice(&flags(&span.context, is_remote).to_le_bytes());
    head[PARENT + 2..THREAD].copy_from_slice(&span.parent.to_be_bytes());
    head[THREAD + 16..].copy_from_slice(&padded_varint::<4>(span.thread));
    if !has_usual_thread(span) {
        out.truncate(start + THREAD);
        if span.thread != 0 {
            large_thread_id(out, span.thread);
        }
    }
    if span.parent == 0 {
        cut_out(out, start + PARENT..start + THREAD);
    }
}

#[inline(always)]
fn write_id_and_times(head: &mut [u8], id: u64, [start, end]: [u64; 2]) {
    head[23..31].copy_from_slice(&id.to_be_bytes());
    head[34..42].copy_from_slice(&start.to_le_bytes());
    head[43..51].copy_from_slice(&end.to_le_bytes());
}

/// Whether its id fits the head.
#[inline(always)]
fn has_usual_thread(span: &Span) -> bool {
    (1..1 << 28).contains(&span.thread)
}

#[cold]
fn large_thread_id(out: &mut Vec<u8>, thread: u32) {
    attribute_list::<9>(out, &[(keys::THREAD_ID.into(), Value::Int(thread.into()))]);
}

#[inline(never)]
fn cut_out(out: &mut Vec<u8>, range: Range<usize>) {
    out.drain(range);
}

#[inline(never)]
fn tail(out: &mut Vec<u8>, span: &Span) {
    text_if_any(out, 3, &span.trace_state);
    attribute_list::<9>(out, &span.attributes);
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
    for Event { name, time, attributes, dropped_attributes } in &span.events {
        out.nested(11, |out| {
            attribute_list::<3>(out.fixed(1, *time).text(2, name), attributes);
            count_if_any(out, 4, *dropped_attributes);
        });
    }
    count_if_any(out, 12, extras.dropped_events);
    for link in &span.links {
        out.nested(13, |out| {
            out.length(1, 16).raw(&link.context.trace_id().to_be_bytes());
            out.length(2, 8).raw(&link.context.span.to_be_bytes());
            text_if_any(out, 3, &link.trace_state);
            attribute_list::<4>(out, &link.attributes);
            count_if_any(out, 5, link.dropped_attributes);
            out.tag(6, FIXED32).raw(&flags(&link.context, link.context.remote).to_le_bytes());
        });
    }
    count_if_any(out, 14, extras.dropped_links);
    out.nested(15, |out| match &span.error {
        Some(message) => _ = out.text(2, message).number(3, STATUS_ERROR),
        None if extras.is_ok => _ = out.number(3, STATUS_OK),
        None => {}
    });
}

fn text_if_any(out: &mut Vec<u8>, field: u32, text: &str) {
    if !text.is_empty() {
        out.text(field, text);
    }
}

fn count_if_any(out: &mut Vec<u8>, field: u32, count: u32) {
    if count > 0 {
        out.number(field, count.into());
    }
}

#[inline(never)]
pub(super) fn attribute_list<const FIELD: u32>(out: &mut Vec<u8>, attributes: &[Attribute]) {
    for (key, value) in attributes {
        // Only text is often long, and its lengths are known beforehand.
        if let Value::Text(text) = value {
            let value_len = field_len(text.len());
            out.length(FIELD, field_len(key.len()) + field_len(value_len));
            out.text(1, key).length(2, value_len).text(1, text);
        } else {
            out.nested(FIELD, |out| _ = out.text(1, key).nested(2, |out| any_value(out, value)));
        }
    }
}

#[inline(always)]
fn any_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Text(text) => out.text(1, text),
        Value::Bool(flag) => out.raw(&[tag(2, VARINT), u8::from(*flag)]),
        Value::Int(number) => out.number(3, *number as u64),
        Value::Float(number) => out.fixed(4, number.to_bits()),
        Value::List(items) => out.nested(5, |out| list(out, items)),
        Value::Map(entries) => out.nested(6, |out| attribute_list::<1>(out, entries)),
        Value::Bytes(data) => out.length(7, data.len()).raw(data),
        Value::Empty => out,
        Value::Triple(numbers) => out.nested(5, |out| {
            for number in numbers.map(u64::from) {
                out.raw(&[tag(1, BYTES), 1 + varint_len(number) as u8, tag(3, VARINT)])
                    .varint(number);
            }
        }),
    };
}

/// Apart, so that the recursion does not keep [`any_value`] from being inlined.
#[inline(never)]
fn list(out: &mut Vec<u8>, items: &[Value]) {
    items.iter().for_each(|item| _ = out.nested(1, |out| any_value(out, item)));
}

#[inline(always)]
fn field_len(body: usize) -> usize {
    if body < 0x80 { 2 + body } else { 1 + varint_len(body as u64) + body }
}
