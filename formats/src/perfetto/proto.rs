//! The few of Perfetto's messages that we write, by their field numbers.

use prost::encoding::encode_varint;

use crate::otlp::widen_length;

/// Protobuf's fields, for any field number.
pub(super) trait Fields {
    fn tag(&mut self, field: u32, wire_type: u32) -> &mut Self;
    fn number(&mut self, field: u32, value: u64) -> &mut Self;
    fn fixed(&mut self, field: u32, value: u64) -> &mut Self;
    fn text(&mut self, field: u32, text: &str) -> &mut Self;
    fn nested<R>(&mut self, field: u32, body: impl FnOnce(&mut Self) -> R) -> &mut Self;
}

impl Fields for Vec<u8> {
    #[inline]
    fn tag(&mut self, field: u32, wire_type: u32) -> &mut Self {
        encode_varint((field << 3 | wire_type).into(), self);
        self
    }

    #[inline]
    fn number(&mut self, field: u32, value: u64) -> &mut Self {
        encode_varint(value, self.tag(field, 0));
        self
    }

    #[inline]
    fn fixed(&mut self, field: u32, value: u64) -> &mut Self {
        self.tag(field, 1).extend_from_slice(&value.to_le_bytes());
        self
    }

    #[inline]
    fn text(&mut self, field: u32, text: &str) -> &mut Self {
        encode_varint(text.len() as u64, self.tag(field, 2));
        self.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    fn nested<R>(&mut self, field: u32, body: impl FnOnce(&mut Self) -> R) -> &mut Self {
        self.tag(field, 2).push(0);
        let start = self.len();
        body(self);
        let len = self.len() - start;
        self[start - 1] = len as u8;
        if len >= 0x80 {
            widen_length(self, start, len);
        }
        self
    }
}

macro_rules! numbers {
    ($($message:ident { $($name:ident = $number:literal),+ })+) => {$(
        pub(super) mod $message {
            $(pub const $name: u32 = $number;)+
        }
    )+};
}

numbers! {
    packet {
        TIMESTAMP = 8, SEQUENCE = 10, TRACK_EVENT = 11, INTERNED = 12, FLAGS = 13, GPU_EVENT = 53,
        TRACK = 60, GPU_INFO = 128
    }
    interned {
        CATEGORIES = 1, EVENT_NAMES = 2, ARGUMENT_NAMES = 3, CONTEXTS = 23, SPECIFICATIONS = 24,
        STRINGS = 29
    }
    event {
        CATEGORY = 3, ARGUMENT = 4, TYPE = 9, NAME = 10, TRACK = 11, INT_VALUE = 30,
        INLINE_NAME = 23, FLOAT_VALUE = 44, FLOW = 47, GPU_CORRELATION = 3000
    }
    argument {
        NAME_IID = 1, BOOL = 2, INT = 4, FLOAT = 5, TEXT = 6, NAME = 10, ENTRY = 11, ITEM = 12,
        TEXT_IID = 17
    }
    track { UUID = 1, NAME = 2, PROCESS = 3, THREAD = 4, PARENT = 5, COUNTER = 8 }
    gpu_event {
        ID = 1, DURATION = 2, CONTEXT = 5, EXTRA = 6, GPU = 11, QUEUE = 13, STAGE = 14, NAME = 17,
        LAUNCH = 21
    }
}

/// `TrackEvent.Type`.
#[derive(Clone, Copy)]
pub(super) enum EventType {
    Begin = 1,
    End = 2,
    Instant = 3,
    Counter = 4,
}

/// The packets of one sequence.
pub(super) struct Packets<'a> {
    pub out: &'a mut Vec<u8>,
    pub sequence: u32,
}

impl Packets<'_> {
    fn packet(&mut self, flags: u64, body: impl FnOnce(&mut Vec<u8>)) {
        self.out.nested(1, |out| {
            body(out.number(packet::SEQUENCE, self.sequence.into()).number(packet::FLAGS, flags))
        });
    }

    /// Clears what was interned, and interns anew.
    pub fn begin(&mut self, interned: &[u8]) {
        self.packet(1, |out| {
            out.nested(packet::INTERNED, |out| out.extend_from_slice(interned));
        });
    }

    /// A packet with one message, and with no time.
    pub fn describe(&mut self, field: u32, body: impl FnOnce(&mut Vec<u8>)) {
        self.packet(2, |out| {
            out.nested(field, body);
        });
    }

    #[inline]
    pub fn timed(&mut self, time: u64, field: u32, body: impl FnOnce(&mut Vec<u8>)) {
        self.packet(2, |out| {
            out.number(packet::TIMESTAMP, time).nested(field, body);
        });
    }

    #[inline]
    pub fn event(
        &mut self,
        time: u64,
        track: u64,
        kind: EventType,
        rest: impl FnOnce(&mut Vec<u8>),
    ) {
        self.timed(time, packet::TRACK_EVENT, |out| {
            rest(out.number(event::TYPE, kind as u64).number(event::TRACK, track))
        });
    }

    /// Describes a track beneath another.
    pub fn track(&mut self, uuid: u64, parent: u64, name: &str, rest: impl FnOnce(&mut Vec<u8>)) {
        self.describe(packet::TRACK, |out| {
            rest(
                out.number(track::UUID, uuid).number(track::PARENT, parent).text(track::NAME, name),
            )
        });
    }
}
